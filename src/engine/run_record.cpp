#include "engine/run_record.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "recipe/resolved.h"
#include "weights/folder.h"

namespace lockstep {
namespace {

constexpr const char* kTrainingData = "training_data";
constexpr const char* kTrainingChecksum = "training_checksum";
constexpr const char* kWholeChecksum = "training_whole_checksum";
constexpr const char* kEvalChecksum = "eval_checksum";

/// Patterns for the keys that say how, where or for how long to train, and not what; and
/// for the record's own, which are compared apart.
std::vector<std::string> harmless_keys(const Recipe& recipe) {
  std::vector<std::string> keys{"training_*",
                                "base_*",
                                kEvalChecksum,
                                "output",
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

/// A key that did not exist when the checkpoint was written had its default.
Json record_in(const Checkpoint& checkpoint) {
  Json record = to_json(Recipe{});
  record.update(checkpoint.recipe(), /*merge_objects=*/true);
  return record;
}

/// A model's own config.json may have been edited, or be another model's.
void list_config_changes(const Task& task, const Checkpoint& checkpoint,
                         std::vector<Change>& changes) {
  constexpr std::array kDescriptions{"*._*", "*_version", "*dtype", "*.use_cache"};
  const Path file = checkpoint.path() / kConfigFile;
  const Json before = Json::parse(read_json_text(file), nullptr, /*allow_exceptions=*/false);
  if (!before.is_object()) throw InputError("{} is not a JSON object", file.string());
  std::vector<Change> found;
  list_changes(before, task.model_files().config, "model.config", found);
  for (Change& change : found) {
    const std::string& key = change.key;
    change.is_of_content = true;
    const auto matches = [&](const char* pattern) { return matches_glob(pattern, key); };
    if (std::ranges::none_of(kDescriptions, matches)) changes.push_back(std::move(change));
  }
}

/// The first of these fields that both records have, and in which they differ.
std::optional<Change> change_of_content(const Json& before, const Json& now, std::string key,
                                        std::initializer_list<const char*> fields) {
  for (const char* field : fields) {
    if (!before.contains(field) || !now.contains(field) || before[field] == now[field]) continue;
    return Change{std::move(key), before[field], now[field], /*is_of_content=*/true};
  }
  return std::nullopt;
}

/// Whether the records differ in no more than where their training data lies.
bool has_data_moved(const Json& before, const Json& now) {
  const auto weights_in = [](const Json& record) {
    Json weights = Json::array();
    for (const Json& source : record.at("data").at("train")) {
      weights.push_back(source.is_object() ? source.value("weight", Json()) : Json());
    }
    return weights;
  };
  return now.contains(kWholeChecksum) &&
         before.value(kWholeChecksum, Json()) == now[kWholeChecksum] &&
         before.value(kTrainingChecksum, Json()) == now.value(kTrainingChecksum, Json()) &&
         weights_in(before) == weights_in(now);
}

std::vector<Json> sources_in(const Json& data_report, const char* use) {
  std::vector<Json> sources;
  for (const Json& source : data_report.is_object() ? data_report.value(use, Json()) : Json()) {
    if (source.is_object()) sources.push_back(source);
  }
  return sources;
}

}  // namespace

std::string joined_checksums(const Json& data_report, const char* use, const char* field) {
  std::string joined;
  for (const Json& source : sources_in(data_report, use)) joined += source.value(field, "");
  return joined;
}

Json record_of_run(const Recipe& recipe, const Task& task) {
  const Json report = task.data_report();
  int64_t tokens = 0;
  for (const Json& source : sources_in(report, "train"))
    tokens += source.value("tokens", int64_t{0});
  Json record = to_json(recipe);
  const int64_t rows = task.rows(Purpose::training);
  record[kTrainingData] = tokens > 0 ? fmt::format("{} rows with {} tokens", rows, tokens)
                                     : fmt::format("{} rows", rows);
  const auto add_checksum = [&](const std::string& field, const char* what,
                                const std::string& parts) {
    if (parts.empty()) return;
    record[field] = fmt::format("{} with the checksum {}", what, as_hex(checksum(parts)));
  };
  const char* data = recipe.task == TaskKind::flux ? "samples" : "tokens";
  add_checksum(kTrainingChecksum, data, joined_checksums(report, "train", "checksum"));
  add_checksum(kWholeChecksum, data, joined_checksums(report, "train", "whole_checksum"));
  add_checksum(kEvalChecksum, data,
               joined_checksums(report, "eval", "checksum") +
                   joined_checksums(report, "eval", "whole_checksum"));
  for (const auto& [part, digest] : task.model_files().base_digests) {
    add_checksum("base_" + part, "weights", digest);
  }
  return record;
}

std::vector<Change> changes_of_mathematics(const Recipe& recipe, const Task& task,
                                           const Checkpoint& checkpoint) {
  Json before = record_in(checkpoint);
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
  if (reads_dump || has_read_dump || has_data_moved(before, now)) {
    harmless.emplace_back("data.train");
  }
  if (!reads_dump || !has_read_dump) harmless.emplace_back("draft.dump");
  std::erase_if(changes, [&](const Change& change) {
    return std::ranges::any_of(
        harmless, [&](const std::string& pattern) { return matches_glob(pattern, change.key); });
  });
  // Where the counts differ, they say more than a checksum.
  const std::array of_content{
      change_of_content(before, now, "data.train",
                        {kTrainingData, kTrainingChecksum, kWholeChecksum}),
      change_of_content(before, now, "model.from", {"base_ends", "base_all"})};
  for (const std::optional<Change>& change : of_content) {
    if (change) changes.push_back(*change);
  }
  return changes;
}

std::vector<Change> changes_of_evaluation(const Recipe& recipe, const Task& task,
                                          const Checkpoint& checkpoint) {
  Json before = record_in(checkpoint);
  Json now = record_of_run(recipe, task);
  std::vector<Change> changes;
  if (const auto change = change_of_content(before, now, "data.eval", {kEvalChecksum})) {
    changes.push_back(*change);
  } else if (!before.contains(kEvalChecksum) || !now.contains(kEvalChecksum)) {
    list_changes(before["data"]["eval"], now["data"]["eval"], "data.eval", changes);
  }
  list_changes(before["eval"]["samples"], now["eval"]["samples"], "eval.samples", changes);
  return changes;
}

}  // namespace lockstep
