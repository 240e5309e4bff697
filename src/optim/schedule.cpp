#include "optim/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

/// How many steps are finished when the rate begins to fall.
int64_t decay_start(const ScheduleSettings& schedule, int64_t total_steps) {
  const int64_t warmup = warmup_steps(schedule, total_steps);
  if (schedule.type != ScheduleKind::wsd) return warmup;
  return std::max(warmup, total_steps - schedule.decay_steps.value_or(total_steps / 10));
}

double fraction(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(1, whole));
}

/// The share of the decay that is still to come, from 1 at `progress` 0 to 0 at `progress` 1.
double remaining_share(const ScheduleSettings& schedule, double progress) {
  switch (schedule.type) {
    case ScheduleKind::constant: return 1;
    case ScheduleKind::linear:
    case ScheduleKind::wsd: return 1 - progress;
    case ScheduleKind::cosine: return (1 + std::cos(std::numbers::pi * progress)) / 2;
    case ScheduleKind::polynomial: return std::pow(1 - progress, schedule.power);
  }
  return 1;
}

void check_below_peak(const Recipe& recipe, std::string_view key, double rate, Findings& findings) {
  if (rate <= recipe.optimizer.lr) return;
  findings.warning("rate-above-peak", recipe.origin(key),
                   fmt::format("{} is above the peak learning rate, {}; lower it, or raise "
                               "optimizer.lr",
                               rate, recipe.optimizer.lr));
}

}  // namespace

int64_t warmup_steps(const ScheduleSettings& schedule, int64_t total_steps) {
  if (!schedule.warmup_ratio) return schedule.warmup_steps;
  // In binary, 0.29 × 100 falls just short of 29.
  constexpr double kRoundingAllowance = 1 + 1e-15;
  const double steps = *schedule.warmup_ratio * static_cast<double>(total_steps);
  return static_cast<int64_t>(steps * kRoundingAllowance);
}

double learning_rate(const Recipe& recipe, int64_t total_steps, int64_t step) {
  const ScheduleSettings& schedule = recipe.schedule;
  const double peak = recipe.optimizer.lr;
  const int64_t finished = step - 1;
  const int64_t warmup = warmup_steps(schedule, total_steps);
  if (finished < warmup) return std::lerp(schedule.start_lr, peak, fraction(finished, warmup));
  const int64_t start = decay_start(schedule, total_steps);
  const double progress = std::clamp(fraction(finished - start, total_steps - start), 0.0, 1.0);
  return std::lerp(schedule.end_lr, peak, remaining_share(schedule, progress));
}

void check_schedule(const Recipe& recipe, int64_t total_steps, Findings& findings) {
  const ScheduleSettings& schedule = recipe.schedule;
  const int64_t warmup = warmup_steps(schedule, total_steps);
  if (warmup >= total_steps) {
    findings.warning(
        "warmup-too-long",
        recipe.origin(schedule.warmup_ratio ? "schedule.warmup_ratio" : "schedule.warmup_steps"),
        fmt::format("a run of {} steps ends within its {} steps of warm-up, and never reaches the "
                    "peak learning rate; shorten the warm-up or train for longer",
                    total_steps, warmup));
  }
  const int64_t room = std::max<int64_t>(0, total_steps - warmup);
  if (schedule.type == ScheduleKind::wsd && schedule.decay_steps.value_or(0) > room) {
    findings.error("decay-too-long", recipe.origin("schedule.decay_steps"),
                   fmt::format("{} steps of decay and {} of warm-up do not fit a run of {}; use at "
                               "most {}, or train for longer",
                               schedule.decay_steps.value_or(0), warmup, total_steps, room));
  }
  if (warmup > 0) check_below_peak(recipe, "schedule.start_lr", schedule.start_lr, findings);
  if (schedule.type != ScheduleKind::constant) {
    check_below_peak(recipe, "schedule.end_lr", schedule.end_lr, findings);
  }
}

}  // namespace lockstep
