#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "data/dataset.h"
#include "support/scoped_variable.h"
#include "support/scratch.h"

namespace lockstep::testing {

using Ids = std::vector<int64_t>;

/// A recipe with the `bytes` tokenizer, file order, a cache of its own, and no Python.
class DataTest : public ::testing::Test {
 protected:
  DataTest() {
    recipe.data.tokenizer = "bytes";
    recipe.data.seq_length = 8;
    recipe.data.shuffle = false;
    recipe.data.pack = false;
  }

  Dataset open() { return open_dataset(recipe, needs, findings); }

  Dataset open(std::string_view name, std::string_view content) {
    recipe.data.train = {{scratch.write(name, content)}};
    return open();
  }

  std::string refusal() {
    return error_of([&] { open(); });
  }

  std::string refusal(std::string_view name, std::string_view content) {
    return error_of([&] { open(name, content); });
  }

  /// Each finding as "key code".
  std::vector<std::string> found() const {
    std::vector<std::string> names;
    for (const Finding& finding : findings.all()) {
      names.push_back(finding.origin.key + " " + finding.code);
    }
    return names;
  }

  Scratch scratch;
  ScopedVariable cache{"LOCKSTEP_CACHE", scratch / "cache"};
  ScopedVariable python{"LOCKSTEP_PYTHON", scratch / "no-python"};
  Recipe recipe;
  DataNeeds needs{.vocabulary = 256};
  Findings findings;
};

/// The targets of a pass, in order.
inline Ids targets_of(const Rows& rows) {
  Ids targets;
  for (int64_t index = 0; index < rows.size(); ++index) {
    for (const int64_t label : rows.at(index).labels) {
      if (label != kNoTarget) targets.push_back(label);
    }
  }
  return targets;
}

inline std::string as_text(const Ids& ids) { return {ids.begin(), ids.end()}; }

/// One line of JSON for each list of ids.
inline std::string id_lines(const std::vector<Ids>& rows) {
  std::string lines;
  for (const Ids& ids : rows) lines += fmt::format("{{\"input_ids\": {}}}\n", ids);
  return lines;
}

/// `count` rows of two tokens, which start with `first`, `first` + 1 and so on.
inline std::string numbered_lines(int64_t first, int64_t count) {
  std::vector<Ids> rows;
  for (int64_t id = first; id < first + count; ++id) rows.push_back({id, id});
  return id_lines(rows);
}

/// The first token of each of `count` rows.
inline Ids first_ids(const Rows& rows, int64_t first, int64_t count) {
  Ids ids;
  for (int64_t index = first; index < first + count; ++index) ids.push_back(rows.at(index).ids[0]);
  return ids;
}

}  // namespace lockstep::testing
