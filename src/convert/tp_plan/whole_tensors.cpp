#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string>

#include "base/text.h"
#include "convert/tp_plan/checks.h"

namespace lockstep::tp {
namespace {

// A kind of matrix is large from either of these on.
constexpr double kLargeShare = 0.01;
constexpr int64_t kLargeElements = 1'000'000'000;

bool is_token_table(std::string_view module) {
  const std::string_view leaf = leaf_of(module);
  return module.find('*') == std::string_view::npos &&
         (leaf.find("embed") != std::string_view::npos || leaf == "wte" || leaf == "shared");
}

/// Every rank needs all of a router's scores, and all of a latent for its norm.
bool is_needed_whole(std::string_view module) {
  const std::string_view leaf = leaf_of(module);
  return leaf == "gate" || leaf == "router" || leaf.starts_with("q_a_proj") ||
         leaf.starts_with("kv_a_proj");
}

bool is_kept_whole_by_rule(const Coverage& coverage, const Kind& kind) {
  return kind.rule || std::ranges::any_of(kind.enclosing_rules, [&](size_t rule) {
           const Style* style = coverage.rules[rule].style;
           return style != nullptr && style->cut == Cut::nothing;
         });
}

void report_whole(const Coverage& coverage, const Kind& kind, const std::string& size,
                  Findings& findings) {
  const Origin origin = coverage.origin_of(kind);
  if (is_kept_whole_by_rule(coverage, kind)) {
    findings.note("tensor-replicated", origin,
                  fmt::format("{} is whole on every rank, as the plan says", size));
  } else if (is_needed_whole(kind.module)) {
    findings.note("tensor-replicated", origin,
                  fmt::format("{} is whole on every rank, which all need its whole output", size));
  } else if (is_token_table(kind.module)) {
    findings.warning(
        "embedding-unsharded", origin,
        fmt::format("{} is whole on every rank; `embedding_rowwise` would split it", size));
  } else {
    findings.error("tensor-unsharded", origin,
                   fmt::format("no rule splits {}, so every rank holds it whole; add one, or say "
                               "`replicate` if that is meant",
                               size));
  }
}

}  // namespace

void check_whole_tensors(const Coverage& coverage, Findings& findings) {
  // Layers may differ in width, and still make one kind.
  std::map<std::string, int64_t> whole_elements;
  for (const Kind& kind : coverage.kinds) {
    if (kind.is_matrix() && !coverage.is_split(kind)) whole_elements[kind.name] += kind.elements();
  }
  for (const Kind& kind : coverage.kinds) {
    if (coverage.is_split(kind) || !whole_elements.contains(kind.name)) continue;
    const int64_t elements = whole_elements.at(kind.name);
    const double share = coverage.share_of(elements);
    if (share < kLargeShare && elements < kLargeElements) continue;
    const std::string size = fmt::format("{} ({} weights, {:.1f}% of the model)", kind.name,
                                         with_commas(elements), 100 * share);
    report_whole(coverage, kind, size, findings);
  }
}

}  // namespace lockstep::tp
