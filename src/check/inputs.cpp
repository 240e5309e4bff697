#include "check/inputs.h"

#include <fmt/format.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "data/dataset.h"
#include "formats/hub.h"
#include "formats/indexed_tokens.h"
#include "plan/batches.h"
#include "weights/folder.h"
#include "weights/model_source.h"

namespace lockstep {
namespace {

constexpr const char* kNotChecked = "not-checked";

bool has_weights(const Recipe& recipe) {
  try {
    return locate_model(recipe).kind != ModelSource::Kind::fresh;
  } catch (const InputError&) {
    if (!exists(Path(*recipe.model.from) / kConfigFile)) throw;
    return false;
  }
}

/// Why the source is not to be opened now, if it is not.
std::optional<std::string> reason_to_pass_over(const DataSource& source) {
  constexpr uintmax_t kMostBytesToTokenise = 50'000'000;
  const Path path = source.path;
  std::error_code unreachable;
  if (exists(idx_file(path), unreachable) || is_directory(path, unreachable)) return std::nullopt;
  if (!exists(path, unreachable)) return fmt::format("{} is not on this machine", source.path);
  const uintmax_t bytes = file_size(path, unreachable);
  if (path.extension() == ".bin" || path.extension() == ".idx" || bytes <= kMostBytesToTokenise) {
    return std::nullopt;
  }
  return fmt::format(
      "tokenising the {} of {} would take long; name the folder that `lockstep "
      "prepare text` makes of it",
      with_unit(static_cast<double>(bytes), "B"), source.path);
}

bool is_data_at_hand(const Recipe& recipe, Findings& findings) {
  bool is_at_hand = true;
  const auto pass_over = [&](std::string_view key, const std::string& reason) {
    findings.note(kNotChecked, recipe.origin(key),
                  "the data was not read, so its size and tokens are unchecked: " + reason);
    is_at_hand = false;
  };
  if (recipe.data.train.empty()) pass_over("data.train", "none is named, which `train` needs");
  for (const DataSource& source : recipe.data.train) {
    if (const auto reason = reason_to_pass_over(source)) pass_over("data.train", *reason);
  }
  for (const DataSource& source : recipe.data.eval.sources) {
    if (const auto reason = reason_to_pass_over(source)) pass_over("data.eval", *reason);
  }
  return is_at_hand;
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
  std::string reason;
  if (exists(Path(from))) {
    if (!is_directory(Path(from)) || has_weights(recipe)) return recipe;
    recipe.model.from = Path(from) / kConfigFile;
    reason = fmt::format("{} has only the model's config", from);
  } else if (recipe.model.config.has("model_type")) {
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

bool look_at_inputs(Task& task, const Recipe& recipe, Findings& findings) {
  try {
    task.open_weights();
  } catch (const InputError& error) {
    findings.error("model-weights", recipe.origin("model.from"), error.what());
  }
  if (!is_data_at_hand(recipe, findings)) return false;
  try {
    task.open_data(findings);
    return true;
  } catch (const InputError& error) {
    findings.error("bad-data", recipe.origin("data.train"), error.what());
    return false;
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
