#include "check/trace.h"

#include <deque>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "check/excerpt.h"
#include "engine/executor.h"
#include "ops/shape_only.h"

namespace lockstep {
namespace {

/// Cuts a step into phases.
class PhaseMeter final : public Observer {
 public:
  PhaseMeter(Trainer& trainer, const ops::StandIn& stand_in, RankTrace& trace)
      : trainer_(trainer), stand_in_(stand_in), trace_(trace), start_(reading()) {}

  void before_action(const Action& action) override { next({.action = action}); }
  void after_program() override { next({.name = "summing the gradients"}); }
  void on_gradients(int64_t /*step*/, const ParamStore& /*store*/) override {
    next({.name = "the update"});
  }
  void finish() { next({}); }

 private:
  struct Reading {
    int64_t live_bytes;
    int64_t gradient_bytes;
    double flops;
    int64_t events;
  };

  Reading reading() const {
    return {trainer_.memory().live_bytes(), trainer_.store().gradient_bytes(), stand_in_.flops(),
            std::ssize(trace_.recording.events)};
  }

  void next(Phase following) {
    const Reading end = reading();
    current_.rise = trainer_.memory().peak_bytes() - start_.live_bytes;
    current_.change = end.live_bytes - start_.live_bytes;
    current_.gradient_change = end.gradient_bytes - start_.gradient_bytes;
    current_.flops = end.flops - start_.flops;
    current_.events = {start_.events, end.events};
    trace_.phases.push_back(std::exchange(current_, std::move(following)));
    start_ = end;
    trainer_.memory().reset_peak();
  }

  Trainer& trainer_;
  const ops::StandIn& stand_in_;
  RankTrace& trace_;
  Reading start_;
  Phase current_{.name = "counting the batch"};
};

/// Builds a long trace out of the phases of a short one.
class Replay {
 public:
  explicit Replay(const RankTrace& source)
      : source_(source),
        trace_{source.rank, source.state, {}, {.groups = source.recording.groups}} {}

  void append(const Phase& recorded, const std::optional<Action>& action) {
    Phase phase = recorded;
    phase.action = action;
    std::vector<Recording::Event>& events = trace_.recording.events;
    phase.events.begin = std::ssize(events);
    for (int64_t index = recorded.events.begin; index < recorded.events.end; ++index) {
      const Recording::Event event = source_.recording.events[index];
      SharedCall call = source_.recording.calls[event.call];
      if (!call->is_collective()) call = relabelled(*call, *recorded.action, *action);
      const bool starts = event.kind == Recording::Event::Kind::start;
      events.push_back({event.kind, starts ? start(call) : oldest_unfinished(*call)});
    }
    phase.events.end = std::ssize(events);
    trace_.phases.push_back(std::move(phase));
  }

  RankTrace take() { return std::move(trace_); }

 private:
  using SharedCall = std::shared_ptr<const RecordedCall>;

  static SharedCall relabelled(RecordedCall call, const Action& from, const Action& to) {
    const size_t name_length = call.label.size() - transfer_label("", from.passes.front()).size();
    call.label = transfer_label(call.label.substr(0, name_length), to.passes.front());
    return std::make_shared<const RecordedCall>(std::move(call));
  }

  std::deque<int>& unfinished_like(const RecordedCall& call) {
    return unfinished_[{call.group, call.kind, call.label}];
  }

  int start(const SharedCall& call) {
    const auto number = static_cast<int>(trace_.recording.calls.size());
    trace_.recording.calls.push_back(call);
    unfinished_like(*call).push_back(number);
    return number;
  }

  int oldest_unfinished(const RecordedCall& call) {
    std::deque<int>& candidates = unfinished_like(call);
    if (candidates.empty()) {
      throw Error("rank {} waits for {}, which it has not started", trace_.rank, to_string(call));
    }
    const int number = candidates.front();
    candidates.pop_front();
    return number;
  }

  const RankTrace& source_;
  RankTrace trace_;
  std::map<std::tuple<int, Operation::Kind, std::string>, std::deque<int>> unfinished_;
};

}  // namespace

std::string to_string(const Phase& phase) {
  return phase.action ? to_string(*phase.action) : std::string(phase.name);
}

c10::DeviceType assumed_device(const Recipe& recipe) {
  return recipe.device == DeviceChoice::cuda ? c10::kCUDA : c10::kCPU;
}

RankTrace trace_every_action(const TraceRequest& request) {
  const Mesh& mesh = request.task.plan().mesh;
  Recipe recipe = request.recipe;
  recipe.train = {.global_batch = count_micro_batches(request.script.program) *
                                  recipe.train.micro_batch * mesh.size(Axis::data),
                  .micro_batch = recipe.train.micro_batch};

  RankTrace trace{.rank = request.rank};
  {
    const ops::StandIn stand_in(assumed_device(recipe));
    const auto world = make_recording_world(request.rank, mesh.size(Axis::world), trace.recording);
    const auto intercepted = request.intercept ? request.intercept(*world) : nullptr;
    Trainer trainer(request.task, recipe, intercepted ? *intercepted : *world);
    trace.state = trainer.state_bytes();
    PhaseMeter meter(trainer, stand_in, trace);
    trainer.step(request.script, {&meter});
    meter.finish();
  }
  return trace;
}

RankTrace trace_step(const TraceRequest& request) {
  const Program& program = request.script.program;
  const Excerpt excerpt = excerpt_of(program, request.task.plan().accumulation);
  if (excerpt.micro_batches == count_micro_batches(program)) return trace_every_action(request);

  TraceRequest shortened = request;
  shortened.script.program = excerpt.program;
  const RankTrace source = trace_every_action(shortened);
  Replay replay(source);
  replay.append(source.phases.front(), std::nullopt);
  for (size_t index = 0; index < program.size(); ++index) {
    replay.append(source.phases[1 + excerpt.counterparts[index]], program[index]);
  }
  for (size_t index = 1 + excerpt.program.size(); index < source.phases.size(); ++index) {
    replay.append(source.phases[index], std::nullopt);
  }
  return replay.take();
}

}  // namespace lockstep
