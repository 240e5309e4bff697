#include "cli/preflight.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "check/check.h"
#include "dialects/bare_config.h"
#include "dialects/primus/loader.h"
#include "dialects/read.h"
#include "engine/mlperf_mode.h"
#include "mlperf/budget.h"

namespace lockstep {
namespace {

std::optional<double> bytes_in_unit(std::string unit) {
  std::erase(unit, ' ');
  unit = lower_case(unit);
  if (unit == "b") return 1;
  constexpr std::string_view kPrefixes = "kmgt";
  const size_t prefix = unit.empty() ? std::string::npos : kPrefixes.find(unit.front());
  if (prefix == std::string::npos) return std::nullopt;
  const std::string rest = unit.substr(1);
  if (rest.empty() || rest == "b") return std::pow(1000, prefix + 1);
  if (rest == "i" || rest == "ib") return std::pow(1024, prefix + 1);
  return std::nullopt;
}

}  // namespace

SizedRecipe read_for_preflight(const RecipeFlags& flags, Findings& findings) {
  Recipe recipe = read_recipe(flags.recipe, flags.overrides, findings);
  mlperf::check_step_budget(recipe, findings);
  foresee_timed_run(recipe, findings);
  primus::compare_with_energon(recipe, flags.overrides, flags.ranks, findings);
  const int ranks = flags.ranks.value_or(least_ranks(recipe));
  return {with_batch_for(ranks, std::move(recipe)), ranks};
}

int64_t parse_memory(const std::string& text) {
  constexpr double kMostBytes = 1e18;
  // Smaller bare numbers are more likely gigabytes than bytes.
  constexpr double kLeastBareBytes = 1e4;
  double amount = 0;
  const char* end = text.data() + text.size();
  const auto [rest, fault] = std::from_chars(text.data(), end, amount);
  const bool is_bare = rest == end && amount >= kLeastBareBytes;
  const double bytes = amount * (is_bare ? 1 : bytes_in_unit({rest, end}).value_or(0));
  if (fault == std::errc() && bytes >= 1 && bytes <= kMostBytes) return std::llround(bytes);
  throw InputError("--memory: '{}' is not a size; give one such as 80GB, 94GiB or 512MB", text);
}

}  // namespace lockstep
