#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <string>

#include "base/text.h"
#include "convert/tp_plan/checks.h"

namespace lockstep::tp {
namespace {

/// Names that transformers' models give to their modules, so that they are no slips of the pen.
bool is_common_word(std::string_view word) {
  static const Segments kWords = segments_of(
      "*.model.layers.embed_tokens.lm_head.self_attn.linear_attn.cross_attn.mlp.feed_forward."
      "block_sparse_moe.experts.shared_expert.shared_experts.shared_mlp.gate.router.router_gate."
      "q_proj.k_proj.v_proj.o_proj.g_proj.qkv_proj.out_proj.q_a_proj.q_b_proj.kv_b_proj."
      "kv_a_proj_with_mqa.q_norm.k_norm.v_norm.sinks.gate_proj.up_proj.down_proj.gate_up_proj."
      "gate_up_proj_bias.down_proj_bias.w1.w2.w3.fc1.fc2.in_proj_qkvz.in_proj_ba.in_proj_qkv."
      "in_proj_z.in_proj_a.in_proj_b.up_embed.down_embed.compressor.indexer.scorer.weights_proj."
      "identity_expert.input_layernorm.post_attention_layernorm.norm");
  return std::ranges::count(kWords, word) > 0;
}

/// Latent attention has either `q_proj`, or `q_a_proj` and `q_b_proj`.
bool is_query_variant(std::string_view word) {
  return word == "q_proj" || word == "q_a_proj" || word == "q_b_proj";
}

bool is_near_word(std::string_view written, std::string_view real) {
  if (written.find('*') != std::string_view::npos) {
    return matches_glob(std::string(written), std::string(real));
  }
  if (is_common_word(written) && is_common_word(real)) {
    return std::string(written) + "s" == real || written == std::string(real) + "s";
  }
  return !did_you_mean(written, {std::string(real)}).empty();
}

/// Whether `longer` is `shorter` with segments added before its last. The projections of experts
/// have the names of a dense MLP's, so a segment for experts does not count.
bool has_extra_segments(const Segments& longer, const Segments& shorter) {
  if (longer.size() <= shorter.size() || longer.back() != shorter.back()) return false;
  size_t next = 0;
  for (const std::string_view segment : longer) {
    if (next < shorter.size() && segment == shorter[next]) {
      ++next;
    } else if (segment.find("expert") != std::string_view::npos || segment.starts_with("shared")) {
      return false;
    }
  }
  return next == shorter.size();
}

bool is_near_name(const Segments& written, const Segments& real) {
  if (written.size() != real.size()) {
    return has_extra_segments(written, real) || has_extra_segments(real, written);
  }
  const auto [ours, theirs] = std::ranges::mismatch(written, real);
  if (ours == written.end() || !std::equal(ours + 1, written.end(), theirs + 1)) return false;
  const bool is_leaf = ours + 1 == written.end();
  return !is_leaf || is_near_word(*ours, *theirs);
}

/// The reasons why one rule may match nothing.
class DeadRule {
 public:
  DeadRule(const Coverage& coverage, const Rule& rule)
      : coverage_(coverage), rule_(rule), pattern_(generic_name(rule.written.pattern)) {
    if (pattern_.starts_with(coverage.prefix)) pattern_.erase(0, coverage.prefix.size());
  }

  void report(Findings& findings) const {
    const Origin& origin = rule_.written.origin;
    if (const std::optional<std::string> slip = find_slip()) {
      findings.error("rule-misspelt", origin, "matches nothing: " + *slip);
    } else if (const std::optional<std::string> word = unknown_word()) {
      // A module without tensors cannot be seen in a list of them.
      const bool may_be_unseen = rule_.style->cut == Cut::module;
      findings.add({may_be_unseen ? Severity::warning : Severity::error, "rule-unmatched", origin,
                    fmt::format("matches nothing, and no tensor's name has '{}' in it; correct the "
                                "rule or remove it{}",
                                *word, did_you_mean(*word, words()))});
    } else if (has_split_sibling() && !is_optional()) {
      findings.warning("rule-unmatched", origin,
                       fmt::format("matches nothing, although its neighbours do: this model's {} "
                                   "has no {}; remove it, unless another config has one",
                                   parent_of(pattern_), leaf_of(pattern_)));
    } else {
      findings.note("rule-unused", origin,
                    "matches nothing: it is for a variant or a kind of layer that this config "
                    "does not have");
    }
  }

 private:
  std::optional<std::string> find_slip() const {
    const Segments written = segments_of(pattern_);
    if (written.empty()) return "the pattern is empty";
    for (const Kind& kind : coverage_.kinds) {
      if (kind.module == pattern_) return explain_shadowed(kind);
      if (kind.is_bare() && pattern_ == kind.module + ".weight") {
        return fmt::format("{} is a bare parameter; leave out '.weight'", kind.module);
      }
      if (kind.rule || (!kind.is_matrix() && rule_.style->cut != Cut::nothing)) continue;
      if (is_within(kind.module, pattern_)) {
        return fmt::format("it names a module that only holds others; did you mean '{}'?",
                           kind.module);
      }
      if (is_for_separate_experts(kind)) {
        return fmt::format("this model's experts are fused; name '{}' and its neighbours",
                           kind.module);
      }
    }
    return find_near_name(written);
  }

  std::string explain_shadowed(const Kind& kind) const {
    if (!kind.rule || generic_name(rule_.written.pattern) != rule_.written.pattern) {
      return fmt::format("no {} has that number; did you mean '{}'?", leaf_of(pattern_), pattern_);
    }
    return fmt::format("'{}' takes all its tensors; remove one of the two",
                       coverage_.rules[*kind.rule].written.pattern);
  }

  bool is_for_separate_experts(const Kind& kind) const {
    return kind.shape.size() == 3 && leaf_of(kind.block()) == "experts" &&
           parent_of(pattern_).ends_with("experts.*");
  }

  std::optional<std::string> find_near_name(const Segments& written) const {
    std::vector<std::string> near;
    for (const Kind& kind : coverage_.kinds) {
      const bool is_for_module = rule_.style->cut == Cut::module;
      if (is_for_module ? !kind.enclosing_rules.empty() : kind.rule.has_value()) continue;
      const std::string_view name = is_for_module ? kind.block() : kind.module;
      if (!name.empty() && is_near_name(written, segments_of(name))) near.emplace_back(name);
    }
    if (near.empty()) return std::nullopt;
    const std::string nearest = did_you_mean(pattern_, near);
    const auto is_odd_wildcard = [](std::string_view word) {
      return word != "*" && word.find('*') != std::string_view::npos;
    };
    return (std::ranges::any_of(written, is_odd_wildcard)
                ? "`*` stands only for a whole segment that is a number"
                : "a tensor of a like name has no rule") +
           (nearest.empty() ? fmt::format("; did you mean '{}'?", near.front()) : nearest);
  }

  std::vector<std::string> words() const {
    std::set<std::string> found;
    for (const Kind& kind : coverage_.kinds) {
      for (const std::string_view word : segments_of(kind.name)) found.emplace(word);
    }
    return {found.begin(), found.end()};
  }

  std::optional<std::string> unknown_word() const {
    const std::vector<std::string> known = words();
    for (const std::string_view word : segments_of(pattern_)) {
      if (!is_common_word(word) && std::ranges::count(known, word) == 0) return std::string(word);
    }
    return std::nullopt;
  }

  bool has_split_sibling() const {
    return std::ranges::any_of(coverage_.kinds, [&](const Kind& kind) {
      return coverage_.is_split(kind) && kind.block() == parent_of(pattern_);
    });
  }

  /// A part that a setting of the config adds to a block or swaps for another.
  bool is_optional() const {
    const std::string_view leaf = leaf_of(pattern_);
    const bool is_split = rule_.style->cut != Cut::nothing && rule_.style->cut != Cut::module;
    return !is_split || parent_of(pattern_).empty() || is_query_variant(leaf) ||
           leaf.ends_with("bias") || leaf == "sinks";
  }

  const Coverage& coverage_;
  const Rule& rule_;
  std::string pattern_;  ///< Generic, and without the base prefix.
};

/// transformers turns numbers into `*` before it looks a name up, but skips every second of a run.
void check_numbers(const WrittenRule& rule, Findings& findings) {
  const Segments segments = segments_of(rule.pattern);
  bool is_replaced = false;
  for (size_t index = 1; index < segments.size(); ++index) {
    const bool is_wildcard = segments[index] == "*";
    is_replaced = (is_wildcard || is_number(segments[index])) && !is_replaced;
    if (is_replaced && !is_wildcard) {
      return findings.error(
          "rule-numbered", rule.origin,
          fmt::format("transformers puts `*` for numbers before it looks a name up, so it never "
                      "applies this rule; write '{}'",
                      generic_name(rule.pattern)));
    }
    if (is_wildcard && !is_replaced) {
      return findings.warning("rule-consecutive-wildcards", rule.origin,
                              "transformers 5.17 puts `*` for only the first of two numbers in a "
                              "row, so it skips this rule; write one for each second number");
    }
  }
}

}  // namespace

void check_rules(const Coverage& coverage, Findings& findings) {
  for (const Rule& rule : coverage.rules) {
    if (rule.is_implied) continue;
    const WrittenRule& written = rule.written;
    if (rule.style == nullptr) {
      const std::string nearest = did_you_mean(written.style, style_names());
      findings.error("unknown-style", written.origin,
                     fmt::format("'{}' is no style of transformers{}", written.style,
                                 nearest.empty() ? "; use colwise, rowwise or another" : nearest));
    } else if (rule.tensors == 0) {
      DeadRule(coverage, rule).report(findings);
    } else {
      check_numbers(written, findings);
    }
  }
}

}  // namespace lockstep::tp
