#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "check/compare.h"
#include "check/trace.h"
#include "engine/task.h"

namespace lockstep {

struct RehearsalReport {
  Layout layout;
  int64_t steps = 0;
  int64_t resumed_after = 0;
  Replacements replacements;
  std::optional<std::string> breakdown;  ///< Why the ranks did not finish, if they did not.
  Comparison comparison;
  int64_t settled_ties = 0;

  bool passed() const { return !breakdown && !comparison.first_failure(); }
};

/// A miniature of a run, which trains on thread ranks under its layout and on one rank.
class Rehearsal {
 public:
  /// `task` is the true one, which need not have opened its weights or data.
  Rehearsal(const Task& task, const Recipe& recipe, Scale scale);

  /// `say` hears of each stage of the work as it starts.
  RehearsalReport run(const std::function<void(std::string_view)>& say,
                      const Intercept& intercept = nullptr) const;

 private:
  Layout layout_;
  Replacements replacements_;
  Recipe recipe_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<Task> reference_task_;
};

std::string to_string(const RehearsalReport& report);
Json to_json(const RehearsalReport& report);

}  // namespace lockstep
