#include "engine/run.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "engine/first_rank.h"
#include "engine/metrics_log.h"
#include "engine/mlperf_log.h"
#include "engine/output.h"
#include "engine/profiler.h"
#include "engine/refusal.h"
#include "engine/resume.h"
#include "engine/run_record.h"
#include "engine/saver.h"
#include "engine/stop_signals.h"
#include "engine/summary.h"
#include "engine/timed_start.h"
#include "engine/trainer.h"
#include "parallel/consensus.h"
#include "weights/export.h"
#include "weights/shared_folder.h"

namespace lockstep {
namespace {

Descriptor take_output(const Recipe& recipe, const Groups& groups, Console& console) {
  Descriptor claim;
  on_first_rank(groups, [&] {
    Findings findings;
    std::filesystem::create_directories(recipe.output);
    claim = claim_output(recipe, findings);
    console.report(findings);
    remove_partial_files(recipe.output);
  });
  require_shared_folder(recipe.output, groups);
  return claim;
}

/// Returns the model's files, with the dtypes and carried tensors that the run first started from.
ModelFiles start_or_resume(const Task& task, const Recipe& recipe, Trainer& trainer,
                           Console& console, Changes changes) {
  Findings findings;
  const std::optional<Checkpoint> checkpoint =
      checkpoint_to_resume(recipe, trainer.groups(), findings);
  if (checkpoint) check_resumed_run(recipe, task, *checkpoint, findings, changes);
  console.report(findings);
  on_first_rank(trainer.groups(), [&] { findings.throw_if_errors<Refusal>(); });
  ModelFiles files = task.model_files();
  if (checkpoint) {
    console.say(fmt::format("resuming from {}", checkpoint->path().string()));
    const bool is_reached = trainer.groups().rank() == 0 && has_reached_target(recipe, *checkpoint);
    const bool all_stop = holds_on_any_rank(trainer.groups(), is_reached, "target");
    trainer.resume(*checkpoint, all_stop ? Target::reached : Target::open);
    files.dtypes = checkpoint->dtypes();
    files.carried = checkpoint->carried();
    // The task may have been made from a checkpoint, in place of a base model that is gone.
    if (files.adapter && recipe.model.from) {
      files.adapter->config["base_model_name_or_path"] = *recipe.model.from;
    }
  } else {
    trainer.start();
  }
  hold_own_share(files.carried, trainer.groups().along(Axis::world));
  return files;
}

std::string describe_run(const Task& task, const Recipe& recipe, const Trainer& trainer) {
  const Plan& plan = task.plan();
  return fmt::format("training {} parameters on {} ({}): {} steps of {} × {}",
                     with_commas(plan.model.trained_elements()), trainer.groups().device().str(),
                     to_string(plan.mesh.layout()), with_commas(trainer.total_steps()),
                     recipe.train.global_batch, task.describe_row());
}

void warn_of_lost_lines(const Recipe& recipe, const MetricsLog& log, const Progress& progress,
                        Console& console) {
  if (log.totals().rows >= progress.rows) return;
  Findings findings;
  findings.warning("metrics-incomplete", {.place = {(recipe.output / kMetricsFile).string()}},
                   fmt::format("lines up to step {} are missing, and {} will not count them",
                               progress.step, kSummaryFile));
  console.report(findings);
}

/// `observers` hear of everything first.
Ending train_and_export(const Task& task, const Recipe& recipe, const ModelFiles& files,
                        Trainer& trainer, Console& console, Observers observers) {
  console.say(describe_run(task, recipe, trainer));
  console.expect_steps(trainer.total_steps());
  const CheckpointContext context{task.plan(), trainer.groups(), files,
                                  record_of_run(recipe, task)};

  Profiler profiler(recipe, trainer.groups(), trainer.total_steps());
  Saver saver(recipe, trainer, context);
  observers.insert(observers.end(), {&profiler, &console, &saver});
  std::optional<OutputWatch> watch;
  std::optional<MetricsLog> log;
  if (trainer.groups().rank() == 0) {
    observers.push_back(&watch.emplace(recipe.output));
    observers.push_back(&log.emplace(recipe.output, trainer.progress().step));
    if (!recipe.checkpoint.resume_from)
      warn_of_lost_lines(recipe, *log, trainer.progress(), console);
    std::filesystem::remove(recipe.output / kSummaryFile);
    write_resolved_recipe(recipe);
  }

  trainer.train_to(trainer.total_steps(), observers);
  const std::optional<Path> checkpoint = saver.finish();
  profiler.finish();
  if (trainer.is_stopped()) {
    console.say(fmt::format("stopped by {} after step {} of {}; the same command resumes from {}",
                            describe_signal(trainer.stop_signal()), trainer.progress().step,
                            trainer.total_steps(), checkpoint->string()));
    trainer.groups().barrier("stop of the run");
    return {.signal = trainer.stop_signal()};
  }
  if (trainer.target() == Target::reached) {
    console.say(fmt::format("step {} reached eval.target_loss, which is {}",
                            trainer.progress().step, *recipe.eval.target_loss));
  }
  if (const auto kept = export_model(export_folder(recipe), context, trainer.store(), checkpoint)) {
    console.say(
        fmt::format("the earlier export had other files too, and is kept as {}", kept->string()));
  }
  if (log) note_exported_step(recipe, trainer.progress().step);

  const int64_t owned_elements = count_owned_elements(task.plan(), trainer);
  const int64_t state_bytes =
      largest_over_ranks(trainer.state_bytes().total(), trainer.groups(), "state bytes");
  if (log) {
    Json summary = summarise(recipe, task, trainer, log->totals(), owned_elements);
    summary["state_bytes"] = state_bytes;
    write_atomically(recipe.output / kSummaryFile, json_text(summary, 2) + "\n");
  }
  console.say(fmt::format("finished; the model is in {}", export_folder(recipe).string()));
  trainer.groups().barrier("end of the run");
  return {};
}

}  // namespace

Ending run_training(const Task& task, const Recipe& recipe, World& world, Console& console,
                    Changes changes) {
  Trainer trainer(task, recipe, world);
  const Descriptor claim = take_output(recipe, trainer.groups(), console);
  const ModelFiles files = start_or_resume(task, recipe, trainer, console, changes);
  // Until here a signal ends the process, and nothing is lost.
  const StopSignals signals(world.rank());
  return train_and_export(task, recipe, files, trainer, console, {});
}

void run_timed(const Task& task, const Recipe& recipe, const TimedRun& timed, World& world,
               Console& console) {
  const Groups groups(task.plan(), world);
  const Descriptor claim = take_output(recipe, groups, console);
  const bool are_caches_clear =
      timed.disclosures.clear_caches && drop_page_caches(timed.cache_control, groups, console);
  std::optional<MlperfLog> log;
  on_first_rank(groups,
                [&] { log.emplace(task, recipe, timed.disclosures, are_caches_clear, console); });

  warm_up(task, recipe, world);
  Trainer trainer(task, recipe, world);
  trainer.start();
  ModelFiles files = task.model_files();
  hold_own_share(files.carried, groups.along(Axis::world));
  trainer.groups().barrier("end of initialisation");
  on_first_rank(groups, [&] { log->start_clock(); });

  timed.open_data(console);
  trainer.reschedule();
  if (log) log->start_training();
  train_and_export(task, recipe, files, trainer, console, log ? Observers{&*log} : Observers{});
}

}  // namespace lockstep
