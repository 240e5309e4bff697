#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/finding.h"
#include "data/rows.h"
#include "recipe/recipe.h"

namespace lockstep {

/// What the data must fit.
struct DataNeeds {
  int64_t vocabulary = 0;
  /// Has the model's own tokenizer files, if the model came with any.
  std::optional<Path> model_folder;
};

struct Dataset {
  std::shared_ptr<const Rows> train;  ///< Null when `data.train` is empty.
  std::shared_ptr<const Rows> eval;   ///< Null when there is none. Never shuffled.
  /// Has the files of the tokenizer that `data.tokenizer` names, for the export to carry.
  std::optional<Path> tokenizer_folder;
  /// What was counted: samples, tokens, targets, and dropped and truncated rows, for each source.
  Json report;
};

/// Data that cannot be used, and the setting that named it.
struct DataError : InputError {
  DataError(Origin setting, std::string fault);

  Origin origin;
  std::string cause;
};

/// Opens the recipe's data, first tokenising whatever is not in the cache. Of several processes
/// that call it at once, one does that work, under a lock. Data that cannot be used is an
/// InputError; dropped rows, and settings without effect, become findings.
Dataset open_dataset(const Recipe& recipe, const DataNeeds& needs, Findings& findings);

/// The rows in one pass over the training data, if the recipe fixes that whatever the files hold.
std::optional<int64_t> rows_fixed_by(const Recipe& recipe);

}  // namespace lockstep
