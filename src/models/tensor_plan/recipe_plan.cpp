#include "models/tensor_plan/recipe_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "models/language_model.h"
#include "models/tensor_plan/placement.h"
#include "plan/tp_notation.h"
#include "weights/file_tensors.h"

namespace lockstep {
namespace {

/// A tensor in one of the spellings of its parameter.
struct SpeltTensor {
  TensorPlacement placed;
  size_t spelling = 0;
};

struct RecipeRule {
  std::string pattern;
  const tp::Style* style = nullptr;
  Origin origin;
};

/// Experts are placed alike, so the first stands for all.
std::vector<SpeltTensor> spelt_tensors(const Declarations& model, const NameMap& names) {
  std::vector<SpeltTensor> tensors;
  for (ParamId id = 0; std::cmp_less(id, model.params.size()); ++id) {
    NameRule rule = rule_of(model.params[id], names);
    for (const std::string& tied : rule.unwritten_copies) rule.spellings.push_back({tied});
    for (size_t spelling = 0; spelling < rule.spellings.size(); ++spelling) {
      std::vector<TensorPlacement> placed = placement_of(model, id, rule.spellings[spelling]);
      placed.resize(rule.spellings[spelling].size());
      for (TensorPlacement& tensor : placed) tensors.push_back({std::move(tensor), spelling});
    }
  }
  return tensors;
}

bool is_on_tensor_axis(const ParamSpec& spec) {
  return spec.mesh == MeshKind::dense && spec.split.along != Split::Along::nothing;
}

bool confirms(const tp::Style& style, const TensorPlacement& tensor, const ParamSpec& spec) {
  const tp::Style& declared = *tp::find_style(tensor.style);
  const bool is_table = spec.name == "embedding.weight" || spec.name == "head.weight";
  switch (style.cut) {
    case tp::Cut::nothing: return declared.cut == tp::Cut::nothing;
    case tp::Cut::module: return style.name == "moe_tp_experts" && spec.mesh == MeshKind::expert;
    case tp::Cut::experts: return declared.cut == tp::Cut::experts;
    case tp::Cut::vocabulary: return is_table;
    case tp::Cut::columns:
      if (is_table) return tensor.name.find("embed") == std::string::npos;
      break;
    case tp::Cut::rows:
      // The bias of a row split is added once, to the sum.
      if (tensor.name.ends_with(".bias") && declared.cut == tp::Cut::nothing) return true;
      break;
  }
  return style.cut == declared.cut && style.traffic == declared.traffic &&
         style.halves == declared.halves;
}

class RecipePlan {
 public:
  RecipePlan(const Recipe& recipe, const Declarations& model, const NameMap& names,
             Findings& findings)
      : model_(model), tensors_(spelt_tensors(model, names)), findings_(findings) {
    std::vector<std::string> patterns;
    std::vector<std::string> tensor_names;
    patterns.reserve(recipe.parallel.plan.size());
    tensor_names.reserve(tensors_.size());
    for (const auto& [pattern, style] : recipe.parallel.plan) patterns.push_back(pattern);
    for (const SpeltTensor& tensor : tensors_) tensor_names.push_back(tensor.placed.name);
    prefix_ = tp::base_prefix(patterns, tensor_names);
  }

  void apply(const RecipeRule& rule) {
    bool is_matched = false;
    for (const SpeltTensor& tensor : tensors_) {
      if (!reaches(rule, tensor.placed.name)) continue;
      is_matched = true;
      if (!apply_to(rule, tensor)) return;
    }
    if (!is_matched) report_unmatched(rule);
  }

  /// After the last rule.
  std::set<std::string> whole_blocks() {
    std::set<std::string> blocks;
    for (const auto& [block, rule] : replicating_rules_) {
      if (!is_consistent(block, rule)) break;
      blocks.insert(block);
    }
    return blocks;
  }

 private:
  /// A split names a tensor or its module; the other styles may name any module around it.
  bool reaches(const RecipeRule& rule, const std::string& name) const {
    const int beyond = tp::segments_beyond(rule.pattern, name, prefix_);
    const bool is_split = rule.style->cut != tp::Cut::nothing && rule.style->cut != tp::Cut::module;
    return beyond >= 0 && (beyond <= 1 || !is_split);
  }

  /// False after an error.
  bool apply_to(const RecipeRule& rule, const SpeltTensor& tensor) {
    const TensorPlacement& placed = tensor.placed;
    const ParamSpec& spec = model_.params[placed.param];
    const std::string block = block_of(spec);
    if (confirms(*rule.style, placed, spec)) {
      if (is_on_tensor_axis(spec)) confirming_rules_.try_emplace(block, rule);
      return true;
    }
    if (rule.style->name.starts_with("replicate") && is_on_tensor_axis(spec) && !block.empty()) {
      replicating_rules_.try_emplace(block, rule);
      replicated_.insert(placed.name);
      return true;
    }
    const std::string over = placed.axis.empty() ? "" : fmt::format(", over {}", placed.axis);
    findings_.error(
        "plan-contradiction", rule.origin,
        fmt::format("{} contradicts the placement of {} ({}{}), which is `{}`; a plan can only "
                    "confirm that, or `replicate` an attention block or a dense MLP",
                    rule.style->name, tp::generic_name(placed.name), placed.split, over,
                    placed.style));
    return false;
  }

  void report_unmatched(const RecipeRule& rule) {
    std::set<std::string> modules;
    for (const SpeltTensor& tensor : tensors_) {
      std::string name = tp::generic_name(tensor.placed.name);
      if (name.starts_with(prefix_) && !rule.pattern.starts_with(prefix_)) {
        name.erase(0, prefix_.size());
      }
      for (std::string_view part = name; !part.empty(); part = tp::parent_of(part)) {
        if (reaches({std::string(part), rule.style}, name)) modules.emplace(part);
      }
    }
    findings_.error("plan-unmatched", rule.origin,
                    fmt::format("'{}: {}' matches no tensor; `lockstep inspect MODEL` lists them, "
                                "and a split must name a tensor or its own module{}",
                                rule.pattern, rule.style->name,
                                did_you_mean(rule.pattern, {modules.begin(), modules.end()})));
  }

  /// A tensor of the block that no rule replicates, under any spelling of its parameter.
  std::optional<std::string> left_split(const std::string& block) const {
    std::map<ParamId, std::map<size_t, std::optional<std::string>>> missing;
    for (const auto& [placed, spelling] : tensors_) {
      const ParamSpec& spec = model_.params[placed.param];
      if (!is_on_tensor_axis(spec) || !is_within(spec.name, block)) continue;
      std::optional<std::string>& name = missing[placed.param][spelling];
      if (!replicated_.contains(placed.name)) name = placed.name;
    }
    for (const auto& [param, spellings] : missing) {
      const auto has_gap = [](const auto& spelling) { return spelling.second.has_value(); };
      if (std::ranges::all_of(spellings, has_gap)) return spellings.begin()->second;
    }
    return std::nullopt;
  }

  bool is_consistent(const std::string& block, const RecipeRule& rule) {
    if (const auto other = confirming_rules_.find(block); other != confirming_rules_.end()) {
      findings_.error("plan-contradiction", rule.origin,
                      fmt::format("keeps {} whole, but '{}: {}' splits it; remove one of the two",
                                  block, other->second.pattern, other->second.style->name));
      return false;
    }
    const std::optional<std::string> name = left_split(block);
    if (!name) return true;
    findings_.error("plan-contradiction", rule.origin,
                    fmt::format("keeps only a part of its block whole, and {} would stay split; "
                                "replicate the whole block, as in '{}: replicate'",
                                tp::generic_name(*name),
                                tp::generic_name(tp::parent_of(tp::parent_of(*name)))));
    return false;
  }

  const Declarations& model_;
  std::vector<SpeltTensor> tensors_;
  Findings& findings_;
  std::string prefix_;
  std::set<std::string> replicated_;                     ///< Names of tensors.
  std::map<std::string, RecipeRule> replicating_rules_;  ///< The first for each block.
  std::map<std::string, RecipeRule> confirming_rules_;
};

}  // namespace

void apply_recipe_plan(const Recipe& recipe, ModelDescription& model, Findings& findings) {
  if (recipe.parallel.plan.empty()) return;
  const LanguageModel declared(model.config, recipe);
  RecipePlan plan(recipe, declared.declarations(), model.names, findings);
  for (const auto& [pattern, style] : recipe.parallel.plan) {
    const RecipeRule rule{pattern, tp::find_style(style),
                          recipe.origin("parallel.plan." + pattern)};
    if (rule.style != nullptr) {
      plan.apply(rule);
    } else {
      findings.error("plan-style", rule.origin,
                     fmt::format("'{}' is no style; use replicate, colwise, rowwise or another of "
                                 "transformers'{}",
                                 style, did_you_mean(style, tp::style_names())));
    }
  }
  const std::set<std::string> whole = plan.whole_blocks();
  const auto mark = [&](LayerConfig& layer, const std::string& name) {
    layer.is_attention_whole = whole.contains(name + ".attention");
    layer.is_mlp_whole = whole.contains(name + ".mlp");
  };
  for (size_t layer = 0; layer < model.config.layers.size(); ++layer) {
    mark(model.config.layers[layer], fmt::format("layers.{}", layer));
  }
  if (model.config.mtp_layer) mark(*model.config.mtp_layer, "mtp.layer");
}

}  // namespace lockstep
