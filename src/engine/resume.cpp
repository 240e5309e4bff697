#include "engine/resume.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "engine/evaluation.h"
#include "engine/metrics_log.h"
#include "engine/output.h"
#include "plan/batches.h"
#include "recipe/resolved.h"
#include "weights/folder.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

constexpr const char* kTrainingData = "training_data";
constexpr const char* kTrainingChecksum = "training_checksum";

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
                                "serve.*",
                                "draft.states",
                                "draft.dump_final_state",
                                "draft.capture_layers",
                                "draft.export_rope_scaling*"};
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

/// A model's own config.json may have been edited, or be another model's.
void list_config_changes(const Task& task, const Checkpoint& checkpoint,
                         std::vector<Change>& changes) {
  const Path file = checkpoint.path() / kConfigFile;
  const Json before = Json::parse(read_json_text(file), nullptr, /*allow_exceptions=*/false);
  if (!before.is_object()) throw InputError("{} is not a JSON object", file.string());
  const Json& now = task.model_files().config;
  for (const auto& [name, value] : before.items()) {
    const bool describes_files =
        name.starts_with('_') || name.ends_with("_version") || name.ends_with("dtype");
    if (describes_files || !now.contains(name)) continue;
    list_changes(value, now[name], "model.config." + name, changes);
  }
}

std::vector<Change> changes_of_mathematics(const Recipe& recipe, const Task& task,
                                           const Checkpoint& checkpoint) {
  // A key that did not exist when the checkpoint was written had its default.
  Json before = to_json(Recipe{});
  before.update(checkpoint.recipe(), /*merge_objects=*/true);
  Json now = record_of_run(recipe, task);
  std::vector<Change> changes;
  list_changes(before, now, "", changes);
  if (recipe.task != TaskKind::dflash && before["model"]["config"] == now["model"]["config"]) {
    list_config_changes(task, checkpoint, changes);
  }
  std::vector<std::string> harmless = harmless_keys(recipe);
  // A dump holds its own samples, whose number and length are compared all the same.
  const bool reads_dump = recipe.draft.states == StateSupply::offline;
  const bool has_read_dump = before["draft"]["states"] == "offline";
  if (reads_dump || has_read_dump) harmless.emplace_back("data.train");
  if (!reads_dump || !has_read_dump) harmless.emplace_back("draft.dump");
  // Not all data has a checksum, and where the counts differ they say more.
  const bool has_checksums = before.contains(kTrainingChecksum) && now.contains(kTrainingChecksum);
  if (!has_checksums || before[kTrainingData] != now[kTrainingData]) {
    harmless.emplace_back(kTrainingChecksum);
  }
  std::erase_if(changes, [&](const Change& change) {
    return std::ranges::any_of(
        harmless, [&](const std::string& pattern) { return matches_glob(pattern, change.key); });
  });
  return changes;
}

/// Whether the initial weights, which a resumed run does not read, only lie elsewhere now. If they
/// are still in their old place as well, the new ones may be another model.
bool is_move(const Recipe& recipe, const Change& change) {
  const bool names_initial_weights =
      change.key == "lora.from" ||
      change.key == (recipe.task == TaskKind::dflash ? "draft.from" : "model.from");
  if (!names_initial_weights || !change.before.is_string() || !change.now.is_string()) return false;
  const Path before = change.before.get<std::string>();
  const Path now = change.now.get<std::string>();
  std::error_code unreachable;
  return exists(now, unreachable) &&
         (!exists(before, unreachable) || equivalent(before, now, unreachable));
}

bool is_extension(const Change& change) {
  if (change.key != "train.steps" && change.key != "train.epochs") return false;
  return change.before.is_number() && change.now.is_number() && change.now > change.before;
}

bool has_all_files(const Path& path) {
  try {
    return std::ranges::none_of(read_manifest(path).files, [&](const SavedFile& file) {
      const bool is_large = file.name.ends_with(".safetensors");
      return (is_large ? size_fault(path, file) : content_fault(path, file)).has_value();
    });
  } catch (const UnknownVersion&) {
    throw;
  } catch (const InputError&) {
    return false;  // Whoever goes on to verify the checkpoints reports it.
  }
}

}  // namespace

Json record_of_run(const Recipe& recipe, const Task& task) {
  const Json report = task.data_report();
  int64_t tokens = 0;
  std::string checksums;
  for (const Json& source : report.is_object() ? report.value("train", Json()) : Json()) {
    if (!source.is_object()) continue;
    tokens += source.value("tokens", int64_t{0});
    checksums += source.value("checksum", "");
  }
  Json record = to_json(recipe);
  const int64_t rows = task.rows(Purpose::training);
  record[kTrainingData] = tokens > 0 ? fmt::format("{} rows with {} tokens", rows, tokens)
                                     : fmt::format("{} rows", rows);
  if (!checksums.empty()) {
    record[kTrainingChecksum] = "tokens with the checksum " + as_hex(checksum(checksums));
  }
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
                       Findings& findings, Changes changes) {
  const Progress& done = checkpoint.progress();
  const bool is_finished =
      has_reached_target(recipe, checkpoint) ||
      schedule_batches(recipe.train, task.rows(Purpose::training), done).steps == done.step;
  for (const Change& change : changes_of_mathematics(recipe, task, checkpoint)) {
    const bool is_of_data = change.key == kTrainingData || change.key == kTrainingChecksum;
    const auto report = [&](Severity severity, std::string_view consequence) {
      findings.add(
          {severity, "resume-differs", recipe.origin(is_of_data ? "data.train" : change.key),
           fmt::format("is {}, but {} was trained with {}; {}", json_text(change.now),
                       checkpoint.path().string(), json_text(change.before), consequence)});
    };
    if (is_move(recipe, change)) {
      report(Severity::note, "the run goes on with the checkpoint's weights");
    } else if (is_finished || change.key.starts_with("model.config")) {
      report(Severity::error, "to start afresh, choose another output");
    } else if (is_extension(change)) {
      report(Severity::warning, "the learning rate follows the longer schedule from here");
    } else if (changes == Changes::accepted) {
      report(Severity::warning, "the run goes on with the new value");
    } else {
      report(Severity::error,
             "to go on with the new value, add --accept-changes (in a job, accept_changes: true); "
             "to start afresh, choose another output");
    }
  }
}

std::optional<Path> newest_plausible_checkpoint(const Recipe& recipe) {
  const Path folder = checkpoints_folder(recipe);
  for (const int64_t step : saved_steps(folder)) {
    if (has_all_files(step_folder(folder, step))) return step_folder(folder, step);
  }
  return std::nullopt;
}

std::optional<Recipe> without_lost_model(Recipe recipe) {
  // A draft reads its target at every start.
  if (recipe.task == TaskKind::dflash || !recipe.model.from) return std::nullopt;
  std::error_code unreachable;
  if (exists(Path(*recipe.model.from), unreachable)) return std::nullopt;
  const std::optional<Path> checkpoint = newest_plausible_checkpoint(recipe);
  if (!checkpoint) return std::nullopt;
  // Another name may be a slip of the hand.
  const Json::json_pointer key("/model/from");
  if (Checkpoint(*checkpoint).recipe().value(key, Json()) != *recipe.model.from) {
    return std::nullopt;
  }
  recipe.model.from = checkpoint->string();
  return recipe;
}

}  // namespace lockstep
