#include "optim/schedule.h"

#include <gmock/gmock.h>

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

Recipe with(const ScheduleSettings& schedule) {
  return {.optimizer = {.lr = 8}, .schedule = schedule};
}

void expect_rates(const ScheduleSettings& schedule, const std::vector<double>& expected) {
  std::vector<double> rates;
  for (int64_t step = 1; step <= std::ssize(expected); ++step) {
    rates.push_back(learning_rate(with(schedule), std::ssize(expected), step));
  }
  EXPECT_THAT(rates, ::testing::Pointwise(::testing::DoubleNear(1e-12), expected));
}

std::vector<std::string> codes_for(const ScheduleSettings& schedule, int64_t total_steps) {
  Findings findings;
  check_schedule(with(schedule), total_steps, findings);
  std::vector<std::string> codes;
  for (const Finding& finding : findings.all()) codes.push_back(finding.code);
  return codes;
}

TEST(Schedule, RisesThenFallsBetweenItsEnds) {
  using enum ScheduleKind;
  expect_rates({}, {8, 8});
  expect_rates({.warmup_steps = 2, .start_lr = 2}, {2, 5, 8, 8});
  expect_rates({.type = linear, .warmup_steps = 2, .end_lr = 4}, {0, 4, 8, 7, 6, 5});
  expect_rates({.type = cosine, .end_lr = 4}, {8, 7, 5});
  expect_rates({.type = polynomial, .power = 2}, {8, 4.5, 2, 0.5});
  expect_rates({.type = wsd, .warmup_ratio = 0.2, .decay_steps = 4}, {0, 8, 8, 8, 6, 4, 2});
  expect_rates({.type = wsd, .decay_steps = 0}, {8, 8, 8});
}

TEST(Schedule, WarmupRatioIsReadAsADecimal) {
  const Recipe recipe = with({.warmup_ratio = 0.29});
  EXPECT_LT(learning_rate(recipe, 100, 29), 8);
  EXPECT_EQ(learning_rate(recipe, 100, 30), 8);
}

TEST(Schedule, DecaysOverTheLastTenthOfAVeryLongRun) {
  const Recipe recipe = with({.type = ScheduleKind::wsd});
  EXPECT_EQ(learning_rate(recipe, 8'000'000'000, 7'200'000'001), 8);
  EXPECT_EQ(learning_rate(recipe, 8'000'000'000, 7'600'000'001), 4);
}

TEST(Schedule, ReportsWhatDoesNotFitTheRun) {
  const ScheduleSettings wsd{.type = ScheduleKind::wsd, .warmup_steps = 4, .decay_steps = 6};
  EXPECT_THAT(codes_for(wsd, 10), IsEmpty());
  EXPECT_THAT(codes_for(wsd, 9), ElementsAre("decay-too-long"));
  EXPECT_THAT(codes_for({.warmup_steps = 10}, 10), ElementsAre("warmup-too-long"));
  EXPECT_THAT(codes_for({.type = ScheduleKind::cosine, .end_lr = 9}, 10),
              ElementsAre("rate-above-peak"));
}

}  // namespace
}  // namespace lockstep
