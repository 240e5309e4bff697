#include "engine/resume.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.h"
#include "engine/evaluation.h"
#include "engine/metrics_log.h"
#include "engine/output.h"
#include "plan/batches.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

constexpr const char* kTrainingData = "training_data";

/// Patterns for the keys that say how, where or for how long to train, and not what.
std::vector<std::string> harmless_keys(const Recipe& recipe) {
  std::vector<std::string> keys{"output",
                                "device",
                                "parallel.*",
                                "checkpoint.*",
                                "eval.*",
                                "profile.*",
                                "data.eval",
                                "train.recompute*",
                                "train.loss_chunks",
                                "optimizer.muon.*_gb",
                                "mlperf.*",
                                "flux.eval_timesteps",
                                "stream.*",
                                "serve.*"};
  if (recipe.schedule.type == ScheduleKind::constant &&
      recipe.schedule.warmup_ratio.value_or(0) == 0) {
    keys.insert(keys.end(), {"train.steps", "train.epochs"});
  }
  if (recipe.moe.balance_scope != BalanceScope::batch) keys.emplace_back("train.micro_batch");
  return keys;
}

struct Change {
  std::string key;
  Json before;
  Json now;
};

void list_changes(const Json& before, const Json& now, const std::string& key,
                  std::vector<Change>& changes) {
  if (before == now) return;
  if (!before.is_object() || !now.is_object()) return changes.push_back({key, before, now});
  Json either = before;
  either.update(now);
  for (const auto& [name, value] : either.items()) {
    list_changes(before.value(name, Json()), now.value(name, Json()),
                 key.empty() ? name : fmt::format("{}.{}", key, name), changes);
  }
}

}  // namespace

Json record_of_run(const Recipe& recipe, const Task& task) {
  const Json report = task.data_report();
  int64_t tokens = 0;
  for (const Json& source : report.is_object() ? report.value("train", Json()) : Json()) {
    if (source.is_object()) tokens += source.value("tokens", int64_t{0});
  }
  Json record = to_json(recipe);
  const int64_t rows = task.rows(Purpose::training);
  record[kTrainingData] = tokens > 0 ? fmt::format("{} rows with {} tokens", rows, tokens)
                                     : fmt::format("{} rows", rows);
  return record;
}

std::optional<Checkpoint> checkpoint_to_resume(const Recipe& recipe, const Groups& groups,
                                               Findings& findings) {
  std::optional<Checkpoint> own = newest_checkpoint(checkpoints_folder(recipe), groups, findings);
  if (own || !recipe.checkpoint.resume_from) return own;
  return open_verified(*recipe.checkpoint.resume_from, groups);
}

bool has_reached_target(const Recipe& recipe, const Checkpoint& checkpoint) {
  if (!recipe.eval.target_loss) return false;
  const std::optional<double> loss = logged_eval_loss(recipe.output, checkpoint.progress().step);
  return loss && reaches_target(recipe, *loss);
}

void check_resumed_run(const Recipe& recipe, const Task& task, const Checkpoint& checkpoint,
                       Findings& findings) {
  const Progress& done = checkpoint.progress();
  const bool is_finished =
      has_reached_target(recipe, checkpoint) ||
      schedule_batches(recipe.train, task.rows(Purpose::training), done).steps == done.step;
  const std::vector<std::string> harmless = harmless_keys(recipe);
  // A key that did not exist when the checkpoint was written had its default.
  Json trained_with = to_json(Recipe{});
  trained_with.update(checkpoint.recipe(), /*merge_objects=*/true);
  std::vector<Change> changes;
  list_changes(trained_with, record_of_run(recipe, task), "", changes);
  for (const auto& [key, before, now] : changes) {
    const auto matches = [&](const std::string& pattern) { return matches_glob(pattern, key); };
    if (std::ranges::any_of(harmless, matches)) continue;
    const bool is_error = is_finished || key.starts_with("model.config");
    findings.add(
        {is_error ? Severity::error : Severity::warning, "resume-differs",
         recipe.origin(key == kTrainingData ? "data.train" : key),
         fmt::format("is {}, but {} was trained with {}; to start afresh, choose another output",
                     now.dump(), checkpoint.path().string(), before.dump())});
  }
}

}  // namespace lockstep
