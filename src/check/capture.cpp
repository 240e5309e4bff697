#include "check/capture.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/files.h"
#include "comm/threads.h"
#include "engine/trainer.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

at::Tensor region(const at::Tensor& matrix, const Box& box) {
  return matrix.slice(0, box.rows.begin, box.rows.end).slice(1, box.columns.begin, box.columns.end);
}

bool have_same_bits(const at::Tensor& one, const at::Tensor& other) {
  return std::memcmp(one.contiguous().const_data_ptr(), other.contiguous().const_data_ptr(),
                     one.nbytes()) == 0;
}

/// What the ranks fill together. Its tensors are made beforehand, so no rank is charged for them.
struct SharedCapture {
  explicit SharedCapture(const Plan& plan) {
    for (const ParamSpec& spec : plan.model.params) {
      const at::Tensor zeros =
          at::zeros({spec.rows(), spec.columns()}, dtype_of(spec, Precision::fp32));
      capture.weights.push_back(zeros);
      capture.first_updates.push_back(zeros.clone());
      capture.first_gradients.push_back(spec.kind == ParamKind::trained ? zeros.clone()
                                                                        : at::Tensor());
    }
  }

  Capture capture;
  std::mutex mutex;
};

/// Owned boxes never overlap, so ranks write them without a lock.
class Recorder final : public Observer {
 public:
  Recorder(SharedCapture& shared, const Trainer& trainer)
      : capture_(shared.capture), mutex_(shared.mutex), trainer_(trainer) {}

  void on_routing(const RoutingChoice& choice) override {
    const at::Tensor tokens = choice.batch.numbers(Tokens::local);
    const at::Tensor is_real = choice.batch.is_real(Tokens::local);
    const std::lock_guard lock(mutex_);
    for (int64_t index = 0; index < tokens.numel(); ++index) {
      if (is_real.const_data_ptr<int64_t>()[index] == 0) continue;
      RoutingRecord record{row_of<float>(choice.scores, index),
                           row_of<int64_t>(choice.experts, index)};
      std::ranges::sort(record.experts);
      const int64_t token = tokens.const_data_ptr<int64_t>()[index];
      capture_.routing[{trainer_.progress().step + 1, choice.name, token}] = std::move(record);
    }
  }

  void on_gradients(int64_t step, const ParamStore& /*store*/) override {
    if (step != 1) return;
    for_each_box([&](const Shard& shard, const HeldBox& held) {
      if (!held.is_owned) return;
      region(capture_.first_updates[shard.id], held.box).sub_(rows_of(shard.value, held));
      if (!shard.grad.defined()) return;
      region(capture_.first_gradients[shard.id], held.box).copy_(rows_of(shard.grad, held));
    });
  }

  void on_step(const StepReport& report) override {
    for_each_box([&](const Shard& shard, const HeldBox& held) {
      if (!held.is_owned) return;
      const at::Tensor value = rows_of(shard.value, held);
      region(capture_.weights[shard.id], held.box).copy_(value);
      if (report.progress.step == 1) region(capture_.first_updates[shard.id], held.box).add_(value);
    });
    trainer_.groups().barrier("weights recorded");
    for_each_box([&](const Shard& shard, const HeldBox& held) {
      const at::Tensor owners = region(capture_.weights[shard.id], held.box);
      if (held.is_owned || have_same_bits(owners, rows_of(shard.value, held))) return;
      const std::lock_guard lock(mutex_);
      capture_.drifted.insert(shard.id);
    });
    if (trainer_.groups().rank() == 0) capture_.steps.push_back(report);
  }

  void on_evaluation(const EvalReport& report) override {
    if (trainer_.groups().rank() == 0) capture_.evaluations.push_back(report);
  }

 private:
  template <typename Element>
  static std::vector<Element> row_of(const at::Tensor& matrix, int64_t row) {
    const Element* first = matrix.const_data_ptr<Element>() + (row * matrix.size(1));
    return {first, first + matrix.size(1)};
  }

  void for_each_box(const std::function<void(const Shard&, const HeldBox&)>& visit) const {
    for (const Shard& shard : trainer_.store().shards()) {
      for (const HeldBox& held : shard.holding.boxes) visit(shard, held);
    }
  }

  Capture& capture_;
  std::mutex& mutex_;
  const Trainer& trainer_;
};

void save(const Leg& leg, const Trainer& trainer, const Path& folder) {
  CheckpointWriter writer(
      folder, {}, {leg.task.plan(), trainer.groups(), leg.task.model_files(), to_json(leg.recipe)});
  writer.save(trainer.progress(), trainer.state());
  writer.finish();
}

}  // namespace

Capture capture_run(const std::vector<Leg>& legs) {
  SharedCapture shared(legs.front().task.plan());
  const TemporaryFolder checkpoints;
  std::optional<Checkpoint> checkpoint;
  for (const Leg& leg : legs) {
    const bool is_last = &leg == &legs.back();
    run_on_threads(leg.task.plan().mesh.size(Axis::world), [&](World& world) {
      const std::unique_ptr<World> intercepted = leg.intercept ? leg.intercept(world) : nullptr;
      Trainer trainer(leg.task, leg.recipe, intercepted ? *intercepted : world);
      checkpoint ? trainer.resume(*checkpoint) : trainer.start();
      Recorder recorder(shared, trainer);
      trainer.train_to(leg.last_step.value_or(trainer.total_steps()), {&recorder});
      if (!is_last) save(leg, trainer, checkpoints.path());
    });
    if (const std::optional<Path> saved = newest_checkpoint_path(checkpoints.path())) {
      checkpoint.emplace(*saved);
    }
  }
  return std::move(shared.capture);
}

}  // namespace lockstep
