#include "engine/profiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_set>

#include "base/error.h"

namespace lockstep {

namespace kineto = torch::autograd::profiler;

void check_profile(const Recipe& recipe, int ranks, int64_t total_steps, Findings& findings) {
  const ProfileSettings& profile = recipe.profile;
  if (!profile.enabled) return;
  std::vector<int64_t> absent;
  std::ranges::copy_if(profile.ranks.value_or(std::vector<int64_t>{}), std::back_inserter(absent),
                       [&](int64_t rank) { return rank >= ranks; });
  if (!absent.empty()) {
    findings.warning("profile-past-end", recipe.origin("profile.ranks"),
                     fmt::format("the ranks are 0-{}, so there will be no trace for {}", ranks - 1,
                                 fmt::join(absent, ", ")));
  }
  if (profile.last_step > total_steps) {
    findings.warning("profile-past-end", recipe.origin("profile.last_step"),
                     fmt::format("the run ends at step {}, so step {} will not be traced",
                                 total_steps, profile.last_step));
  }
}

Profiler::Profiler(const Recipe& recipe, const Groups& groups, int64_t total_steps)
    : settings_(recipe.profile),
      trace_(Path(settings_.output.value_or(recipe.output / "profile")) /
             fmt::format("rank_{}", groups.rank()) / "trace.json"),
      is_chosen_(settings_.enabled &&
                 (!settings_.ranks || std::ranges::count(*settings_.ranks, groups.rank()) > 0)),
      is_on_gpu_(groups.device().is_cuda()),
      last_step_(std::min(settings_.last_step, total_steps)) {
  if (!is_chosen_) return;
  // A path that cannot be written should fail now, not after the steps before the trace.
  std::error_code failure;
  std::filesystem::create_directories(trace_.parent_path(), failure);
  if (failure) {
    throw Error("{}", to_string(Finding{.code = "unwritable",
                                        .origin = recipe.origin("profile.output"),
                                        .message = fmt::format("cannot make {}: {}; choose another",
                                                               trace_.parent_path().string(),
                                                               failure.message())}));
  }
}

// A process that exits while LibTorch's profiler records crashes.
Profiler::~Profiler() {
  if (is_recording_) kineto::disableProfiler();
}

void Profiler::before_step(int64_t step) {
  if (!is_chosen_ || is_recording_ || step < settings_.first_step || step > last_step_) return;
  const kineto::ProfilerConfig config(kineto::ProfilerState::KINETO, /*report_input_shapes=*/false,
                                      settings_.memory);
  std::set<kineto::ActivityType> activities{kineto::ActivityType::CPU};
  if (is_on_gpu_) activities.insert(kineto::ActivityType::CUDA);
  // Actions and collectives are user scopes. No scope at all means every scope.
  std::unordered_set<at::RecordScope> scopes;
  if (!settings_.operators) scopes.insert(at::RecordScope::USER_SCOPE);
  kineto::prepareProfiler(config, activities);
  kineto::enableProfiler(config, activities, scopes);
  is_recording_ = true;
}

void Profiler::on_step(const StepReport& report) {
  if (report.progress.step >= last_step_) finish();
}

void Profiler::finish() {
  if (!is_recording_) return;
  is_recording_ = false;
  std::filesystem::remove(trace_);
  kineto::disableProfiler()->save(trace_);
  if (!exists(trace_)) throw Error("the profiler could not write {}", trace_.string());
}

}  // namespace lockstep
