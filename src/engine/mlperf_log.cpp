#include "engine/mlperf_log.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "engine/evaluation.h"
#include "optim/schedule.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

constexpr std::string_view kAborted = "aborted";

/// A result may have cost hours of a cluster.
Path vacated(const Path& log, Console& console) {
  if (!is_regular_file(symlink_status(log)) || file_size(log) == 0) return log;
  for (int number = 1;; ++number) {
    const Path aside = fmt::format("{}.{}", log.string(), number);
    if (exists(aside)) continue;
    publish(log, aside);
    console.say(fmt::format("the earlier {} is now {}", log.string(), aside.string()));
    return log;
  }
}

Json counts_at(const Progress& progress) {
  return {{"samples_count", progress.samples}, {"step", progress.step}};
}

}  // namespace

MlperfLog::MlperfLog(const Task& task, const Recipe& recipe, const Disclosures& disclosures,
                     bool are_caches_clear, Console& console)
    : task_(task),
      recipe_(recipe),
      is_open_division_(disclosures.division == "open"),
      writer_(vacated(disclosures.log, console)),
      last_words_([this] { stop_clock(kAborted); }) {
  write("cache_clear", are_caches_clear);
  write("init_start", nullptr);
  write_identity(disclosures);
  write_hyperparameters();
  if (!recipe.train.epochs) write_schedule();
}

MlperfLog::~MlperfLog() {
  try {
    stop_clock(kAborted);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: %s\n", error.what());
  }
}

void MlperfLog::write(std::string_view key, const Json& value, const Json& metadata,
                      std::source_location caller) {
  const std::lock_guard lock(mutex_);
  if (clock_ != Clock::stopped) writer_.write(key, value, metadata, caller);
}

void MlperfLog::write_identity(const Disclosures& disclosures) {
  write("submission_benchmark", mlperf::kBenchmark);
  write("submission_org", disclosures.org);
  write("submission_division", disclosures.division);
  write("submission_platform", disclosures.platform);
  if (const char* status = std::getenv("MLLOG_SUBMISSION_STATUS"))
    write("submission_status", status);
  write("config_filename", disclosures.config_filename);
  write("lowest_numerical_precision_in_linear", disclosures.precisions[0]);
  write("lowest_numerical_precision_in_attn", disclosures.precisions[1]);
  write("lowest_numerical_precision_in_comm", disclosures.precisions[2]);
  write("seed", recipe_.seed);
}

void MlperfLog::write_hyperparameters() {
  const Layout& layout = task_.plan().mesh.layout();
  const TrainSettings& train = recipe_.train;
  write("tensor_parallelism", layout.tensor);
  write("pipeline_parallelism", layout.pipeline);
  write("context_parallelism", layout.context);
  write("expert_parallelism", layout.expert);
  write("global_batch_size", train.global_batch);
  write("micro_batch_size", train.micro_batch);
  write("gradient_accumulation_steps", train.global_batch / (train.micro_batch * layout.data));

  const OptimizerSettings& optimizer = recipe_.optimizer;
  write("opt_name", to_json(recipe_)["optimizer"]["type"]);
  write("opt_base_learning_rate", optimizer.lr);
  write("opt_adamw_beta_1", optimizer.betas[0]);
  write("opt_adamw_beta_2", optimizer.betas[1]);
  write("opt_adamw_epsilon", optimizer.eps);
  write("opt_adamw_weight_decay", optimizer.weight_decay);
  write("opt_gradient_clip_norm", train.clip_norm);
  if (recipe_.eval.target_loss) write("target_accuracy", *recipe_.eval.target_loss);
}

BatchSchedule MlperfLog::schedule() const {
  return schedule_batches(recipe_.train, task_.rows(Purpose::training));
}

void MlperfLog::write_schedule() {
  const EvalSettings& eval = recipe_.eval;
  const int64_t by_steps =
      eval.every > 0 ? eval.every * recipe_.train.global_batch : schedule().rows;
  write("evaluation_frequency", eval.every_samples.value_or(by_steps));
  write("opt_learning_rate_warmup_steps", warmup_steps(recipe_.schedule, schedule().steps));
}

void MlperfLog::start_clock() {
  const std::lock_guard lock(mutex_);
  writer_.write("init_stop");
  writer_.write("run_start");
  clock_ = Clock::running;
}

void MlperfLog::start_training() {
  write("train_samples", task_.rows(Purpose::training));
  write("eval_samples", rows_to_evaluate(task_, recipe_));
  if (recipe_.train.epochs) write_schedule();
  write("block_start", nullptr, counts_at({}));
}

void MlperfLog::on_step(const StepReport& report) {
  const std::lock_guard lock(mutex_);
  progress_ = report.progress;
}

void MlperfLog::before_evaluation(const Progress& progress) {
  write("block_stop", nullptr, counts_at(progress));
  write("eval_start", nullptr, counts_at(progress));
}

void MlperfLog::on_evaluation(const EvalReport& report) {
  Json counted = counts_at(progress_);
  counted["eval_samples"] = report.counts.samples;
  write("eval_accuracy", report.loss, counted);
  if (is_open_division_) write("averaged_validation_loss", report.loss, counted);
  write("eval_stop", nullptr, counts_at(progress_));
  if (report.reaches_target) return stop_clock("success");
  if (report.step == schedule().steps) return stop_clock(kAborted);
  write("block_start", nullptr, counts_at(progress_));
}

void MlperfLog::stop_clock(std::string_view status) {
  const std::lock_guard lock(mutex_);
  if (clock_ != Clock::running) return;
  clock_ = Clock::stopped;
  Json metadata = counts_at(progress_);
  metadata["status"] = status;
  writer_.write("run_stop", nullptr, metadata);
}

}  // namespace lockstep
