#include "check/capture.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "base/checksum.h"
#include "base/files.h"
#include "check/compare.h"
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
  SharedCapture(const Plan& plan, const Capture* guiding) : guide(guiding) {
    for (const ParamSpec& spec : plan.model.params) {
      const at::Tensor zeros =
          at::zeros({spec.rows(), spec.columns()}, dtype_of(spec, Precision::fp32));
      capture.weights.push_back(zeros);
      capture.initial_weights.push_back(zeros.clone());
      capture.first_updates.push_back(zeros.clone());
      capture.first_gradients.push_back(spec.kind == ParamKind::trained ? zeros.clone()
                                                                        : at::Tensor());
    }
  }

  const Capture* guide;
  Capture capture;
  std::mutex mutex;
};

/// Owned boxes never overlap, so ranks write them without a lock.
class Recorder final : public Observer {
 public:
  Recorder(SharedCapture& shared, const Trainer& trainer)
      : guide_(shared.guide), capture_(shared.capture), mutex_(shared.mutex), trainer_(trainer) {}

  void on_routing(const RoutingChoice& choice) override {
    const at::Tensor tokens = choice.batch.numbers(Tokens::local);
    const at::Tensor is_real = choice.batch.is_real(Tokens::local);
    for (int64_t index = 0; index < tokens.numel(); ++index) {
      if (is_real.const_data_ptr<int64_t>()[index] == 0) continue;
      RoutingRecord record{row_of<float>(choice.scores, index),
                           row_of<int64_t>(choice.experts, index)};
      std::ranges::sort(record.experts);
      const int64_t token = tokens.const_data_ptr<int64_t>()[index];
      RoutingKey key{trainer_.progress().step + 1, choice.name, token};
      if (guide_ != nullptr) {
        settle_tie(key, record, choice.experts[index]);
      } else {
        const std::lock_guard lock(mutex_);
        capture_.routing[std::move(key)] = std::move(record);
      }
    }
  }

  void on_gradients(int64_t step, const ParamStore& /*store*/) override {
    if (step != 1) return;
    for_each_box([&](const Shard& shard, const HeldBox& held) {
      if (!held.is_owned) return;
      region(capture_.initial_weights[shard.id], held.box).copy_(rows_of(shard.value, held));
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

  void settle_tie(const RoutingKey& key, const RoutingRecord& own, const at::Tensor& chosen) {
    const auto guided = guide_->routing.find(key);
    if (guided == guide_->routing.end() || !is_near_tie(guided->second, own)) return;
    std::ranges::copy(guided->second.experts, chosen.data_ptr<int64_t>());
    const std::lock_guard lock(mutex_);
    capture_.settled_ties.insert(key);
  }

  void for_each_box(const std::function<void(const Shard&, const HeldBox&)>& visit) const {
    for (const Shard& shard : trainer_.store().shards()) {
      for (const HeldBox& held : shard.holding.boxes) visit(shard, held);
    }
  }

  const Capture* guide_;
  Capture& capture_;
  std::mutex& mutex_;
  const Trainer& trainer_;
};

void save(const Leg& leg, const Trainer& trainer, const Path& folder) {
  CheckpointWriter writer(
      folder, {.async = leg.recipe.checkpoint.async},
      {leg.task.plan(), trainer.groups(), leg.task.model_files(), to_json(leg.recipe)});
  writer.save(trainer.progress(), trainer.state());
  writer.finish();
}

/// The checksum of each of a rank's weights and optimizer slots.
using Fingerprints = std::map<std::pair<ParamId, std::string>, uint64_t>;

Fingerprints fingerprints_of(const Trainer& trainer) {
  Fingerprints fingerprints;
  for (const auto& [shard, slot, tensor] : trainer.state()) {
    const auto* bytes = static_cast<const std::byte*>(tensor.const_data_ptr());
    fingerprints[{shard->id, slot}] = checksum(std::span(bytes, tensor.nbytes()));
  }
  return fingerprints;
}

void note_changes(const Fingerprints& saved, const Trainer& resumed, SharedCapture& shared) {
  for (const auto& [tensor, fingerprint] : fingerprints_of(resumed)) {
    if (saved.at(tensor) == fingerprint) continue;
    const std::lock_guard lock(shared.mutex);
    shared.capture.changed_by_resume.insert(tensor);
  }
}

}  // namespace

bool is_near_tie(const RoutingRecord& one, const RoutingRecord& other) {
  const auto is_close = [](float first, float second) {
    return first == second || std::abs(first - second) < tolerance::kTieMargin;
  };
  // Different choices from the very same scores are a fault, not rounding.
  return one.experts != other.experts && one.scores != other.scores &&
         std::ranges::equal(one.scores, other.scores, is_close);
}

Capture capture_run(const std::vector<Leg>& legs, const Capture* guide) {
  SharedCapture shared(legs.front().task.plan(), guide);
  const TemporaryFolder checkpoints;
  std::optional<Checkpoint> checkpoint;
  std::vector<Fingerprints> saved;
  for (const Leg& leg : legs) {
    const bool is_last = &leg == &legs.back();
    const bool continues_layout = checkpoint && &leg.task == &std::prev(&leg)->task;
    saved.resize(leg.task.plan().mesh.size(Axis::world));
    run_on_threads(static_cast<int>(saved.size()), [&](World& world) {
      const std::unique_ptr<World> intercepted = leg.intercept ? leg.intercept(world) : nullptr;
      Trainer trainer(leg.task, leg.recipe, intercepted ? *intercepted : world);
      checkpoint ? trainer.resume(*checkpoint) : trainer.start();
      if (continues_layout) note_changes(saved[world.rank()], trainer, shared);
      Recorder recorder(shared, trainer);
      trainer.train_to(leg.last_step.value_or(trainer.total_steps()), {&recorder});
      if (is_last) return;
      save(leg, trainer, checkpoints.path());
      saved[world.rank()] = fingerprints_of(trainer);
    });
    if (const std::optional<Path> newest = newest_checkpoint_path(checkpoints.path())) {
      checkpoint.emplace(*newest);
    }
  }
  return std::move(shared.capture);
}

}  // namespace lockstep
