#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "base/text.h"
#include "convert/tp_plan/checks.h"

namespace lockstep::tp {
namespace {

/// A count that the degree must divide.
struct Divided {
  const Kind* kind = nullptr;
  int64_t count = 0;
  std::string what;
};

Divided divided_axis(const Kind& kind, const Style& style) {
  const Shape& shape = kind.shape;
  if (style.cut == Cut::experts) return {&kind, kind.fused_experts.value_or(shape[0]), "experts"};
  if (style.cut == Cut::vocabulary || (kind.is_table() && style.cut == Cut::rows)) {
    return {&kind, shape[0], "tokens"};
  }
  const bool is_last = style.cut == Cut::rows || kind.is_table() || !kind.is_matrix();
  const int64_t size = shape[shape.size() - (is_last ? 1 : 2)];
  const std::string what = style.cut == Cut::rows ? "inputs" : "outputs";
  // The files' tensor is one half of the fused one that the rule names.
  if (style.halves == 1 || kind.fused_experts) return {&kind, size, what};
  return {&kind, size % 2 == 0 ? size / 2 : 1, what + " in each packed half"};
}

/// From a norm over one head, in the same block.
std::optional<int64_t> heads_by_norm(const Coverage& coverage, const Kind& kind) {
  for (const Kind& norm : coverage.kinds) {
    if (norm.block() != kind.block() || leaf_of(norm.module) != "q_norm" || norm.is_matrix() ||
        norm.shape.empty()) {
      continue;
    }
    const int64_t width = norm.shape[0];
    const auto is_as_wide = [&](const Kind& query) {
      return leaf_of(query.module) == "q_proj" && query.is_matrix() && query.shape[0] == width;
    };
    if (width > 0 && kind.shape[0] % width == 0 &&
        std::ranges::none_of(coverage.kinds, is_as_wide)) {
      return kind.shape[0] / width;
    }
  }
  return std::nullopt;
}

/// A split whose output stays split must not cut through a head.
void add_heads(const Coverage& coverage, const Kind& kind, const HeadCounts& heads,
               std::vector<Divided>& counts, Findings& findings) {
  const std::string_view leaf = leaf_of(kind.module);
  const bool is_query = leaf == "q_proj" || leaf == "q_b_proj" || leaf == "kv_b_proj";
  const bool is_key_value = leaf == "k_proj" || leaf == "v_proj";
  if ((!is_query && !is_key_value) || !kind.name.ends_with(".weight")) return;
  std::optional<int64_t> count = is_query || !heads.key_value ? heads.query : heads.key_value;
  if (!count || kind.shape[0] % *count != 0) count = heads_by_norm(coverage, kind);
  if (count) {
    counts.push_back({&kind, *count, is_query ? "query heads" : "key/value heads"});
  } else {
    findings.note("heads-unknown", {.place = {coverage.plan_file}},
                  "the number of attention heads is unknown, so a degree that divides the shapes "
                  "may still cut a head; put the model's config.json beside its weights, or the "
                  "plan into that file");
  }
}

std::vector<Divided> divided_counts(const Coverage& coverage, const HeadCounts& heads,
                                    Findings& findings) {
  std::vector<Divided> counts;
  for (const Kind& kind : coverage.kinds) {
    if (!coverage.is_split(kind)) continue;
    const Style& style = *coverage.style_of(kind);
    if (style.cut == Cut::columns && style.traffic == Traffic::split) {
      add_heads(coverage, kind, heads, counts, findings);
    }
    counts.push_back(divided_axis(kind, style));
  }
  return counts;
}

std::vector<int64_t> dividing_degrees(const std::vector<Divided>& counts) {
  constexpr int64_t kLargestWorthListing = 128;
  std::vector<int64_t> degrees;
  for (int64_t degree = 2; degree <= kLargestWorthListing && !counts.empty(); ++degree) {
    const auto divides = [&](const Divided& divided) { return divided.count % degree == 0; };
    if (std::ranges::all_of(counts, divides)) degrees.push_back(degree);
  }
  return degrees;
}

}  // namespace

std::vector<int64_t> check_division(const Coverage& coverage, const HeadCounts& heads,
                                    std::optional<int64_t> degree, Findings& findings) {
  const std::vector<Divided> counts = divided_counts(coverage, heads, findings);
  std::vector<int64_t> degrees = dividing_degrees(counts);
  if (!degree && !degrees.empty()) return degrees;

  const int64_t ranks = degree.value_or(2);
  const std::string way_out = degrees.empty()
                                  ? "no degree above 1 suits this plan, so leave it whole or pad it"
                                  : fmt::format("use one of {}", fmt::join(degrees, ", "));
  std::vector<std::string_view> reported;
  for (const auto& [kind, count, what] : counts) {
    if (count % ranks == 0 || std::ranges::count(reported, kind->module) > 0) continue;
    reported.emplace_back(kind->module);
    findings.error("shape-indivisible", coverage.origin_of(*kind),
                   fmt::format("cannot spread the {} {} of {} {} over {} ranks; {}",
                               with_commas(count), what, kind->name, kind->shape, ranks, way_out));
  }
  return degrees;
}

}  // namespace lockstep::tp
