#include "engine/executor.h"

#include <ATen/record_function.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "engine/resumable.h"
#include "engine/unit_run.h"

namespace lockstep {
namespace {

constexpr int kSender = 0;
constexpr int kReceiver = 1;

class Executor {
 public:
  Executor(Purpose purpose, const Plan& plan, const Groups& groups, ParamStore& store,
           const MicroBatchSource& source)
      : purpose_(purpose), plan_(plan), groups_(groups), store_(store), source_(source) {}

  Tally run(const Program& program, const Observers& observers) {
    for (const Action& action : program) {
      for (Observer* observer : observers) observer->before_action(action);
      RECORD_USER_SCOPE(to_string(action));
      const Pass& pass = action.passes.front();
      switch (action.kind) {
        case Action::Kind::start_send: start_send(pass); break;
        case Action::Kind::start_receive: start_receive(pass); break;
        case Action::Kind::finish_receive: finish(receives_, pass); break;
        case Action::Kind::finish_send: finish(sends_, pass); break;
        case Action::Kind::compute: compute(action.passes); break;
      }
    }
    return std::move(tally_);
  }

 private:
  using Transfers = std::map<Pass, std::vector<Handle>>;

  /// A micro-batch that some pass on this stage has yet to finish with.
  struct InFlight {
    std::unique_ptr<MicroBatch> batch;
    int passes_left = 0;
    std::map<int, std::vector<UnitRun>> runs_of_chunk;
  };

  InFlight& in_flight(int micro_batch) {
    const auto [entry, is_new] = in_flight_.try_emplace(micro_batch);
    if (is_new) {
      entry->second.batch = source_(micro_batch);
      entry->second.passes_left = plan_.pipeline.chunks * (purpose_ == Purpose::training ? 2 : 1);
    }
    return entry->second;
  }

  std::vector<UnitId> units_of(const Pass& pass) const {
    return plan_.units_of(groups_.stage(), pass.chunk);
  }

  void start_send(const Pass& pass) {
    const auto output = outputs_.extract(pass);
    for (const auto& [name, tensor] : output.mapped()) {
      const std::string label = transfer_label(name, pass);
      sends_[pass].push_back(
          groups_.outgoing(pass.direction).send(tensor.contiguous(), kReceiver, label));
    }
  }

  void start_receive(const Pass& pass) {
    const std::vector<UnitId> units = units_of(pass);
    const UnitId after_cut =
        pass.direction == Direction::forward ? units.front() : units.back() + 1;
    inputs_[pass] = in_flight(pass.micro_batch).batch->empty_input(after_cut);
    for (const auto& [name, tensor] : inputs_[pass]) {
      const std::string label = transfer_label(name, pass);
      receives_[pass].push_back(groups_.incoming(pass.direction).receive(tensor, kSender, label));
    }
  }

  static void finish(Transfers& transfers, const Pass& pass) {
    for (Handle& transfer : transfers.at(pass)) transfer.wait();
    transfers.erase(pass);
  }

  /// Several passes take turns: each computes while the others' exchanges travel.
  void compute(const std::vector<Pass>& passes) {
    std::vector<Resumable> work;
    work.reserve(passes.size());
    for (const Pass& pass : passes) work.push_back(run_pass(pass));
    for (bool is_busy = true; is_busy;) {
      is_busy = false;
      for (Resumable& pass : work) is_busy |= pass.resume();
    }
  }

  /// The chunk's units in the order in which the pass visits them.
  std::vector<UnitRun*> visits_of(const Pass& pass) {
    InFlight& flight = in_flight(pass.micro_batch);
    std::vector<UnitRun>& runs = flight.runs_of_chunk[pass.chunk];
    if (pass.direction == Direction::forward) {
      for (const UnitId unit : units_of(pass)) {
        runs.emplace_back(plan_, unit, purpose_, *flight.batch, tally_);
      }
    }
    std::vector<UnitRun*> visits;
    visits.reserve(runs.size());
    for (UnitRun& run : runs) visits.push_back(&run);
    if (pass.direction == Direction::backward) std::ranges::reverse(visits);
    return visits;
  }

  Resumable run_pass(Pass pass) {
    const std::vector<UnitRun*> visits = visits_of(pass);
    const auto request = [&](size_t index) {
      if (index < visits.size() && visits[index]->needs_weights(pass.direction)) {
        store_.request(visits[index]->unit());
      }
    };
    Bundle bundle = std::move(inputs_[pass]);
    inputs_.erase(pass);
    request(0);
    for (size_t index = 0; index < visits.size(); ++index) {
      request(index + 1);
      Resumable work = visit(*visits[index], pass.direction, bundle);
      while (work.resume()) co_await kPause;
    }
    if (!bundle.empty()) outputs_[pass] = std::move(bundle);
    if (--in_flight(pass.micro_batch).passes_left == 0) in_flight_.erase(pass.micro_batch);
  }

  Resumable visit(UnitRun& run, Direction direction, Bundle& bundle) {
    const bool is_backward = direction == Direction::backward;
    if (run.needs_weights(direction)) store_.await(run.unit());
    if (is_backward) store_.begin_backward(run.unit());
    Resumable work = is_backward ? run.backward(bundle) : run.forward(bundle);
    while (work.resume()) co_await kPause;
    if (run.needs_weights(direction)) store_.release(run.unit());
    if (is_backward) store_.end_backward(run.unit());
  }

  Purpose purpose_;
  const Plan& plan_;
  const Groups& groups_;
  ParamStore& store_;
  const MicroBatchSource& source_;

  Tally tally_;
  std::map<int, InFlight> in_flight_;
  std::map<Pass, Bundle> inputs_;
  std::map<Pass, Bundle> outputs_;
  Transfers receives_;
  Transfers sends_;
};

}  // namespace

Tally execute(const Program& program, Purpose purpose, const Plan& plan, const Groups& groups,
              ParamStore& store, const MicroBatchSource& source, const Observers& observers) {
  return Executor(purpose, plan, groups, store, source).run(program, observers);
}

std::string transfer_label(std::string_view tensor, const Pass& pass) {
  return fmt::format("{} of micro-batch {}", tensor, pass.micro_batch);
}

}  // namespace lockstep
