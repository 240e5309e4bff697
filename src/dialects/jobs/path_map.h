#pragma once

#include <string>
#include <vector>

#include "base/finding.h"
#include "dialects/jobs/job.h"

namespace lockstep::jobs {

/// Rewrites the beginnings of paths: whole components, once, by the longest rule that applies.
class PathMap {
 public:
  PathMap() = default;

  /// From the command line's FROM=TO. Throws InputError.
  explicit PathMap(const std::vector<std::string>& rules);

  /// Adds a rule, unless there is one for `from`.
  void add_default(const std::string& from, const std::string& to);

  void rewrite(std::string& path);
  std::string rewritten(std::string path);

  /// Rewrites every path of the task and its recipe.
  void rewrite(JobTask& task);

  /// Warns of the user's rules that no path has matched.
  void report_unused(Findings& findings) const;

 private:
  struct Rule {
    std::string from;  ///< Without a trailing slash, as is `to`.
    std::string to;
    bool awaits_use = false;
  };

  void rewrite(std::optional<std::string>& path);
  void rewrite(Recipe& recipe);

  std::vector<Rule> rules_;
};

}  // namespace lockstep::jobs
