#include "engine/timed_start.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "engine/trainer.h"
#include "parallel/consensus.h"

namespace lockstep {

bool drop_page_caches(const Path& control, const Groups& groups, Console& console) {
  const Descriptor file(open(control.c_str(), O_WRONLY | O_CLOEXEC));
  // The kernel keeps the pages that are yet to be written.
  if (file.number() >= 0) sync();
  const bool is_dropped = file.number() >= 0 && write(file.number(), "3", 1) == 1;
  const auto fault = static_cast<int>(largest_over_ranks(is_dropped ? 0 : errno, groups, "caches"));
  if (fault == 0) return true;
  console.say(fmt::format("warning: cannot write {} ({}), so cache_clear is logged as false",
                          control.string(), std::generic_category().message(fault)));
  return false;
}

void warm_up(const Task& task, const Recipe& recipe, World& world) {
  if (recipe.mlperf.warmup_steps == 0) return;
  Recipe practice = recipe;
  practice.train.steps = recipe.mlperf.warmup_steps;
  practice.train.epochs.reset();
  // Batches without data must not be able to make it diverge.
  practice.optimizer.lr = 0;
  practice.schedule = {};
  Trainer trainer(task, practice, world);
  trainer.start();
  const StepScript script{.program = programs_of(task.plan(), recipe)[trainer.groups().stage()],
                          .is_shape_only = true};
  while (!trainer.is_finished()) trainer.step(script, {});
}

}  // namespace lockstep
