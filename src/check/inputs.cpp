#include "check/inputs.h"

#include <fmt/format.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "data/dataset.h"
#include "dialects/primus/translate.h"
#include "engine/output.h"
#include "engine/resume.h"
#include "formats/hub.h"
#include "models/flux/folder.h"
#include "plan/batches.h"
#include "recipe/sources.h"
#include "weights/folder.h"
#include "weights/model_source.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

constexpr const char* kNotChecked = "not-checked";

/// Of its text, JSON and Parquet files.
uintmax_t bytes_to_tokenise(const std::vector<Path>& paths) {
  uintmax_t bytes = 0;
  for (const Path& path : paths) {
    std::error_code unreachable;
    if (format_of(path) && is_regular_file(path, unreachable)) bytes += file_size(path);
  }
  return bytes;
}

/// Why the source is not to be opened now, if it is not.
std::optional<std::string> reason_to_pass_over(const DataSource& source) {
  constexpr uintmax_t kMostBytesToTokenise = 50'000'000;
  if (!is_present(source.path)) return fmt::format("{} is not on this machine", source.path);
  const bool is_several = is_pattern(source.path) || is_directory(Path(source.path));
  const uintmax_t bytes =
      bytes_to_tokenise(is_several ? paths_named_by(source.path) : std::vector<Path>{source.path});
  if (bytes <= kMostBytesToTokenise) return std::nullopt;
  return fmt::format(
      "tokenising the {} of {} would take long; name the folder that `lockstep "
      "prepare text` makes of it",
      with_unit(static_cast<double>(bytes), "B"), source.path);
}

void pass_over_data(const Origin& origin, const std::string& reason, Findings& findings) {
  findings.note(kNotChecked, origin,
                "the data was not read, so its size and tokens are unchecked: " + reason);
}

bool are_at_hand(const std::vector<DataSource>& sources, const Origin& origin, Findings& findings) {
  bool is_at_hand = true;
  for (const DataSource& source : sources) {
    const std::optional<std::string> reason = reason_to_pass_over(source);
    if (reason) pass_over_data(origin, *reason, findings);
    is_at_hand &= !reason;
  }
  return is_at_hand;
}

bool is_training_data_at_hand(const Recipe& recipe, Findings& findings) {
  if (trains_on_dump(recipe)) {
    // A dump names its target by the weights, which a config alone does not have.
    const bool has_weights = recipe.model.from && !recipe.model.from->ends_with(".json");
    if (has_weights || !recipe.is_set("model.from")) {
      return are_at_hand({{.path = *recipe.draft.dump}}, recipe.origin("draft.dump"), findings);
    }
    pass_over_data(recipe.origin("draft.dump"), "it takes the target's weights", findings);
    return false;
  }
  const Origin origin = recipe.origin("data.train");
  if (!recipe.data.train.empty()) return are_at_hand(recipe.data.train, origin, findings);
  pass_over_data(origin, "none is named, which `train` needs", findings);
  return false;
}

/// A Megatron sample order may itself go through its corpus many times.
int64_t distinct_rows(const Task& task, const Recipe& recipe) {
  const int64_t rows = task.rows(Purpose::training);
  if (!recipe.data.megatron.samples) return rows;
  int64_t tokens = 0;
  const Json report = task.data_report();
  for (const Json& source : report.at("train")) tokens += source.value("tokens", int64_t{0});
  return std::clamp<int64_t>(tokens / recipe.data.seq_length, 1, rows);
}

}  // namespace

Recipe without_absent_weights(Recipe recipe, Findings& findings) {
  if (!recipe.model.from) return recipe;
  const std::string from = *recipe.model.from;
  const bool is_flux = recipe.task == TaskKind::flux;
  std::string reason;
  if (exists(Path(from))) {
    const Path config = (is_flux ? flux::transformer_folder(from) : Path(from)) / kConfigFile;
    const auto find = is_flux ? flux::find_transformer : find_weights;
    if (!is_directory(Path(from)) || find(from) || !exists(config)) return recipe;
    recipe.model.from = config;
    reason = fmt::format("{} has a config, and no weights that Lockstep reads", from);
  } else if (is_flux || recipe.model.config.has("model_type")) {
    recipe.model.from.reset();
    reason = fmt::format("{} is not on this machine, so the recipe's own config is used", from);
  } else {
    recipe.model.from = fetch_config_from_hub(from) / kConfigFile;
    reason = fmt::format("only the config and the tokenizer of {} were fetched", from);
  }
  findings.note(kNotChecked, recipe.origin("model.from"),
                "the weights were not read, so their names and shapes are unchecked: " + reason);
  return recipe;
}

Recipe without_absent_evaluation(Recipe recipe, Findings& findings) {
  if (are_at_hand(recipe.data.eval.sources, recipe.origin("data.eval"), findings)) return recipe;
  recipe.data.eval = {};
  recipe.eval = {};
  return recipe;
}

bool look_at_inputs(Task& task, const Recipe& recipe, Findings& findings) {
  try {
    task.open_weights(findings);
  } catch (const InputError& error) {
    findings.error("model-weights", recipe.origin("model.from"), error.what());
  }
  const Origin origin = recipe.origin("data.train");
  const bool is_at_hand = primus::skips_training(recipe)
                              ? !recipe.data.eval.sources.empty()
                              : is_training_data_at_hand(recipe, findings);
  if (!is_at_hand) return false;
  try {
    task.open_data(findings);
    return true;
  } catch (const DataError& error) {
    findings.error("bad-data", error.origin, error.cause);
  } catch (const InputError& error) {
    findings.error("bad-data", origin, error.what());
  }
  return false;
}

void look_at_checkpoint(const Task& task, const Recipe& recipe, Findings& findings,
                        Changes changes) {
  std::optional<Path> path = newest_checkpoint_path(checkpoints_folder(recipe));
  const std::optional<std::string>& elsewhere = recipe.checkpoint.resume_from;
  if (!path && !elsewhere) return;
  const Origin origin = recipe.origin(path ? "output" : "checkpoint.resume_from");
  const auto pass_over = [&](const std::string& reason) {
    findings.note(kNotChecked, origin, "the run resumes, and that is unchecked: " + reason);
  };
  if (!path) path = find_checkpoint(*elsewhere);
  if (!path) return pass_over(fmt::format("{} has no checkpoint on this machine", *elsewhere));
  if (task.rows(Purpose::training) == 0) return pass_over("it takes the data");
  try {
    check_resumed_run(recipe, task, Checkpoint(*path), findings, changes);
  } catch (const InputError& error) {
    findings.warning("damaged-checkpoint", origin, error.what());
  }
}

std::optional<DataUse> data_use(const Task& task, const Recipe& recipe) {
  const bool is_open = task.rows(Purpose::training) > 0;
  const std::optional<int64_t> rows =
      is_open ? task.rows(Purpose::training) : rows_fixed_by(recipe);
  if (!rows) return std::nullopt;
  const BatchSchedule schedule = schedule_batches(recipe.train, *rows);
  const int64_t distinct = is_open ? distinct_rows(task, recipe) : *rows;
  return DataUse{schedule.steps, distinct,
                 static_cast<double>(schedule.rows) / static_cast<double>(distinct)};
}

}  // namespace lockstep
