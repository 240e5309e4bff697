#pragma once

#include "base/files.h"
#include "base/finding.h"
#include "engine/observer.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Warns of profiled ranks and steps that the run will not have.
void check_profile(const Recipe& recipe, int ranks, int64_t total_steps, Findings& findings);

/// Writes `rank_N/trace.json`, a Chrome trace of the chosen steps, if this rank is chosen.
/// LibTorch has one profiler a process, so thread ranks cannot use it.
class Profiler final : public Observer {
 public:
  Profiler(const Recipe& recipe, const Groups& groups, int64_t total_steps);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler() override;

  /// Writes what has been traced, if the run ends before the last step to trace.
  void finish();

  void before_step(int64_t step) override;
  void on_step(const StepReport& report) override;

 private:
  const ProfileSettings& settings_;
  Path trace_;
  bool is_chosen_;
  bool is_on_gpu_;
  int64_t last_step_;
  bool is_recording_ = false;
};

}  // namespace lockstep
