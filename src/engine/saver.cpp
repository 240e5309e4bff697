#include "engine/saver.h"

#include <utility>

#include "engine/non_finite.h"
#include "engine/output.h"
#include "engine/replicas.h"
#include "weights/step_folders.h"

namespace lockstep {

Saver::Saver(const Recipe& recipe, const Trainer& trainer, CheckpointContext context)
    : folder_(checkpoints_folder(recipe)),
      settings_(recipe.checkpoint),
      trainer_(trainer),
      context_(std::move(context)),
      writer_(folder_, settings_, context_) {}

void Saver::after_step(const Progress& progress) {
  constexpr int64_t kCompareEvery = 200;
  const bool is_due =
      settings_.every > 0 && (progress.step % settings_.every == 0 || trainer_.is_finished());
  if (is_due || trainer_.is_finished() || trainer_.is_stopped() ||
      progress.step % kCompareEvery == 0) {
    require_finite_weights(context_.plan, trainer_.groups(), trainer_.store(), progress.step);
    require_equal_replicas(context_.plan, trainer_.groups(), trainer_.store(), progress.step);
  }
  if (trainer_.is_stopped()) {
    save_for_resuming();
  } else if (is_due) {
    writer_.save(progress, trainer_.state());
  } else {
    writer_.poll();
  }
}

/// Whatever the recipe says of saving: a run that is stopped must be able to go on.
void Saver::save_for_resuming() {
  writer_.finish();
  CheckpointSettings whole = settings_;
  whole.async = false;
  whole.save_optimizer = true;
  CheckpointWriter(folder_, whole, context_).save(trainer_.progress(), trainer_.state());
}

std::optional<Path> Saver::finish() {
  writer_.finish();
  if (writer_.saved() == 0 && !trainer_.is_stopped()) return std::nullopt;
  return step_folder(folder_, trainer_.progress().step);
}

}  // namespace lockstep
