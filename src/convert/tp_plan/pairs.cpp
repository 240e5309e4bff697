#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

#include "convert/tp_plan/checks.h"

namespace lockstep::tp {
namespace {

/// Projections whose outputs meet channel by channel, or head by head.
bool are_companions(std::string_view one, std::string_view other) {
  static const std::array kSets{
      Segments{"q_proj", "k_proj", "v_proj"}, Segments{"query", "key", "value"},
      Segments{"q_b_proj", "kv_b_proj"},      Segments{"q_proj", "kv_b_proj"},
      Segments{"gate_proj", "up_proj"},       Segments{"w1", "w3"}};
  return one != other && std::ranges::any_of(kSets, [&](const Segments& set) {
           return std::ranges::count(set, one) > 0 && std::ranges::count(set, other) > 0;
         });
}

/// Whether the norm is named after the projection, as q_a_layernorm is after q_a_proj.
bool is_named_after(std::string_view norm, std::string_view projection) {
  std::string stem(norm.substr(0, std::min(norm.find("layer"), norm.find("norm"))));
  if (stem == "query_" || stem == "key_") stem.erase(1, stem.size() - 2);
  return !stem.empty() && projection.starts_with(stem + "proj");
}

class Pairs {
 public:
  Pairs(const Coverage& coverage, Findings& findings) : coverage_(coverage), findings_(findings) {}

  void check(const Kind& kind) const {
    if (!is_weight(kind) || !coverage_.is_split(kind)) return;
    check_sum(kind);
    if (passes_split(kind, Cut::rows)) check_row_split(kind);
    if (!passes_split(kind, Cut::columns)) return;
    check_column_split(kind);
    check_packing(kind);
    for (const Kind& other : coverage_.kinds) {
      if (other.block() != kind.block() || other.is_bias()) continue;
      if (leaf_of(other.module).find("norm") != std::string_view::npos) check_norm(kind, other);
      if (is_weight(other)) check_companion(kind, other);
    }
  }

 private:
  static bool is_weight(const Kind& kind) {
    return kind.is_matrix() && !kind.is_bias() && (kind.is_bare() || kind.name.ends_with("weight"));
  }

  bool passes_split(const Kind& kind, Cut cut) const {
    const Style* style = coverage_.style_of(kind);
    return style != nullptr && style->cut == cut && style->traffic == Traffic::split &&
           is_weight(kind);
  }

  bool block_has(std::string_view block, Cut cut) const {
    return std::ranges::any_of(coverage_.kinds, [&](const Kind& kind) {
      return kind.block() == block && passes_split(kind, cut);
    });
  }

  /// Some models keep the second projection in a module of its own, inside the block or beside it.
  bool feeds(const Kind& column, const Kind& row) const {
    if (column.block() == row.block()) return true;
    const bool is_output = leaf_of(row.block()).starts_with("output");
    if (!is_output && block_has(row.block(), Cut::columns)) return false;
    const bool is_beside = is_output && parent_of(row.block()) == parent_of(column.block());
    const bool is_inside = parent_of(row.block()) == column.block() &&
                           leaf_of(row.block()).find("expert") == std::string_view::npos;
    return is_beside || is_inside;
  }

  bool is_summed(const Kind& kind) const {
    return std::ranges::any_of(kind.enclosing_rules, [&](size_t rule) {
      const Style* style = coverage_.rules[rule].style;
      return style != nullptr && style->traffic == Traffic::sums_output;
    });
  }

  void check_column_split(const Kind& column) const {
    const auto is_partner = [&](const Kind& other) {
      if (passes_split(other, Cut::rows)) return feeds(column, other);
      // Split heads may also end in a sum over them, as an indexer's scores do.
      return passes_split(other, Cut::columns) && is_within(other.module, column.block()) &&
             std::ranges::any_of(other.enclosing_rules, [&](size_t rule) {
               return coverage_.rules[rule].written.style == "all_reduce";
             });
    };
    if (is_token_output(column) || std::ranges::any_of(coverage_.kinds, is_partner)) return;
    findings_.error("column-split-unpaired", coverage_.origin_of(column),
                    fmt::format("the output of {} stays split, but no row split in its block takes "
                                "it; make the next projection `rowwise`, or this one "
                                "`colwise_gather_output`",
                                column.module));
  }

  /// Split logits may go to a loss that expects them.
  static bool is_token_output(const Kind& kind) { return leaf_of(kind.module) == "lm_head"; }

  void check_row_split(const Kind& row) const {
    const auto is_partner = [&](const Kind& other) {
      return passes_split(other, Cut::columns) && feeds(other, row);
    };
    if (row.is_table() || std::ranges::any_of(coverage_.kinds, is_partner)) return;
    findings_.error("row-split-unpaired", coverage_.origin_of(row),
                    fmt::format("{} expects a split input, but no column split in its block makes "
                                "one; make the projection before it `colwise`, or this one "
                                "`rowwise_split_input`",
                                row.module));
  }

  // A rule on a bare parameter has no module to put its collective around.
  void check_sum(const Kind& kind) const {
    const Style& style = *coverage_.style_of(kind);
    const bool has_collective = !style.is_local && !kind.is_bare() && !kind.fused_experts;
    const bool makes_addends = style.cut == Cut::rows || style.cut == Cut::experts;
    if (has_collective || !makes_addends || is_summed(kind)) return;
    findings_.error("sum-missing", coverage_.origin_of(kind),
                    "each rank computes a part of the output, and nothing sums them; give the "
                    "module around it `moe_tp_experts` or `all_reduce`");
  }

  void check_packing(const Kind& column) const {
    const Rule& rule = coverage_.rules[*column.rule];
    if (rule.style->halves == 2 || leaf_of(rule.written.pattern) != "gate_up_proj") return;
    findings_.warning("packed-split", rule.written.origin,
                      "if the gate's rows come before the up projection's, a plain split gives "
                      "some ranks only gates; use `packed_colwise`");
  }

  void check_companion(const Kind& column, const Kind& other) const {
    if (!are_companions(leaf_of(column.module), leaf_of(other.module))) return;
    const Style* style = coverage_.style_of(other);
    if (passes_split(other, Cut::columns) || (style != nullptr && style->cut == Cut::nothing)) {
      return;
    }
    findings_.error("companion-unsplit", coverage_.origin_of(other),
                    fmt::format("{} gives a whole output, which meets split ones in its block; "
                                "make it `colwise` too",
                                other.module));
  }

  void check_norm(const Kind& column, const Kind& norm) const {
    const std::string_view name = leaf_of(norm.module);
    const int64_t width = norm.elements() / norm.count;
    const int64_t outputs = column.shape[column.shape.size() - 2];
    const bool is_its_own = is_named_after(name, leaf_of(column.module));
    const bool is_latent = is_its_own && name.find("_a_") != std::string_view::npos;
    // A norm as wide as the projection's input may well come before it.
    const bool follows =
        is_its_own || outputs != column.shape.back() || name.find("sub") != std::string_view::npos;
    if (is_latent || (follows && width == outputs)) {
      findings_.error("norm-after-split", coverage_.origin_of(column),
                      fmt::format("{} needs all outputs of {}, but each rank would have a part; "
                                  "use `colwise_gather_output`, or leave the projection whole",
                                  norm.module, column.module));
    } else if (is_its_own && !norm.rule) {
      findings_.warning(
          "norm-gradient", coverage_.origin_of(norm),
          fmt::format("each rank applies {} to its own heads, and in training nothing "
                      "sums its gradient; use `replicated_with_grad_allreduce`",
                      norm.module));
    }
  }

  const Coverage& coverage_;
  Findings& findings_;
};

}  // namespace

void check_pairs(const Coverage& coverage, Findings& findings) {
  const Pairs pairs(coverage, findings);
  for (const Kind& kind : coverage.kinds) pairs.check(kind);
}

}  // namespace lockstep::tp
