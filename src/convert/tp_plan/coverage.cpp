#include "convert/tp_plan/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace lockstep::tp {
namespace {

struct Alias {
  std::string name;
  bool is_fused = false;
};

/// "x.experts.gate_up_proj" for "x.experts.3.w1.weight".
std::optional<std::string> fused_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> kFused{
      {"gate_proj", "gate_up_proj"}, {"up_proj", "gate_up_proj"}, {"down_proj", "down_proj"},
      {"w1", "gate_up_proj"},        {"w3", "gate_up_proj"},      {"w2", "down_proj"}};
  const std::string_view module = parent_of(name);
  const std::string_view expert = parent_of(module);
  const auto fused = kFused.find(leaf_of(module));
  if (fused == kFused.end() || !is_number(leaf_of(expert)) ||
      leaf_of(parent_of(expert)) != "experts") {
    return std::nullopt;
  }
  return fmt::format("{}.{}", parent_of(expert), fused->second);
}

/// The files' name first.
std::vector<Alias> aliases_of(const std::string& name) {
  constexpr std::string_view kOldBlock = ".block_sparse_moe.";
  std::vector<Alias> aliases{{name}};
  if (const size_t at = name.find(kOldBlock); at != std::string::npos) {
    aliases.push_back({std::string(name).replace(at, kOldBlock.size(), ".mlp.")});
  }
  const size_t unfused = aliases.size();
  for (size_t index = 0; index < unfused; ++index) {
    if (auto fused = fused_name(aliases[index].name)) aliases.push_back({std::move(*fused), true});
  }
  return aliases;
}

std::string module_of(std::string_view name, std::string_view prefix) {
  if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  const std::string_view leaf = leaf_of(name);
  const bool has_module = name != leaf && (leaf.starts_with("weight") || leaf == "bias");
  return std::string(has_module ? parent_of(name) : name);
}

bool has_tensor(const ModelShapes& model, const std::string& name) {
  return std::ranges::count(model.tensors, name, &NamedShape::name) > 0;
}

/// What a model's class adds to the plan of its config.
void add_implied_rules(const ModelShapes& model, const WrittenPlan& plan, Coverage& coverage) {
  const auto add = [&](const std::string& pattern, const char* style) {
    const WrittenRule rule{pattern, style, {pattern, {plan.file}}};
    coverage.rules.push_back({rule, find_style(style), /*is_implied=*/true});
  };
  const auto is_head = [](const NamedShape& tensor) {
    return leaf_of(parent_of(tensor.name)) == "lm_head";
  };
  const auto head = std::ranges::find_if(model.tensors, is_head);
  const bool has_head = head != model.tensors.end();
  if (has_head) add(std::string(parent_of(head->name)), "colwise_gather_output");

  const Node* tied = config_value(model, plan, "tie_word_embeddings");
  const bool is_tied = tied != nullptr ? tied->scalar == true : !has_head;
  if (is_tied && has_tensor(model, coverage.prefix + "embed_tokens.weight")) {
    add("embed_tokens", "embedding_rowwise");
  }
}

class Lookup {
 public:
  Lookup(const Coverage& coverage, bool has_model_prefix) : coverage_(coverage) {
    for (const Rule& rule : coverage.rules) {
      std::string_view pattern = rule.written.pattern;
      // A whole model's plan, on the tensors of its base model.
      if (!has_model_prefix && pattern.starts_with("model.")) pattern.remove_prefix(6);
      patterns_.push_back(pattern);
    }
  }

  Kind kind_of(const NamedShape& tensor) const {
    Kind kind{.name = generic_name(tensor.name), .shape = tensor.shape};
    kind.module = module_of(kind.name, coverage_.prefix);
    std::set<size_t> enclosing;
    std::optional<std::tuple<bool, size_t, int>> best;
    const std::vector<Alias> aliases = aliases_of(tensor.name);
    for (size_t alias = 0; alias < aliases.size(); ++alias) {
      for (size_t index = 0; index < patterns_.size(); ++index) {
        const Rule& rule = coverage_.rules[index];
        const int beyond = segments_beyond(patterns_[index], aliases[alias].name, coverage_.prefix);
        if (beyond < 0) continue;
        const Cut cut = rule.style != nullptr ? rule.style->cut : Cut::module;
        const std::tuple precedence(rule.is_implied, alias, beyond);
        if (cut == Cut::module || (cut == Cut::nothing && beyond > 1)) {
          enclosing.insert(index);
        } else if (beyond <= 1 && (!best || precedence < *best)) {
          best = precedence;
          kind.rule = index;
          kind.fused_experts = aliases[alias].is_fused ? std::optional<int64_t>(0) : std::nullopt;
        }
      }
    }
    kind.enclosing_rules.assign(enclosing.begin(), enclosing.end());
    return kind;
  }

 private:
  const Coverage& coverage_;
  std::vector<std::string_view> patterns_;
};

void group_tensors(const ModelShapes& model, Coverage& coverage) {
  const auto is_in_model = [](const NamedShape& tensor) {
    return tensor.name.starts_with("model.");
  };
  const Lookup lookup(coverage, std::ranges::any_of(model.tensors, is_in_model));
  std::map<std::tuple<std::string, Shape, std::optional<size_t>>, Kind> kinds;
  std::map<std::string, std::set<std::string_view>> expert_numbers;
  for (const NamedShape& tensor : model.tensors) {
    const Kind own = lookup.kind_of(tensor);
    ++kinds.try_emplace({own.name, own.shape, own.rule}, own).first->second.count;
    if (own.rule) ++coverage.rules[*own.rule].tensors;
    for (const size_t rule : own.enclosing_rules) ++coverage.rules[rule].tensors;
    if (own.fused_experts) {
      expert_numbers[own.name].insert(leaf_of(parent_of(parent_of(tensor.name))));
    }
  }
  for (auto& [key, kind] : kinds) {
    if (kind.fused_experts) kind.fused_experts = std::ssize(expert_numbers[kind.name]);
    coverage.elements += kind.elements();
    coverage.kinds.push_back(std::move(kind));
  }
}

}  // namespace

int64_t Kind::elements() const {
  return std::accumulate(shape.begin(), shape.end(), count, std::multiplies<>());
}

double Coverage::share_of(int64_t part) const {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(1, elements));
}

const Style* Coverage::style_of(const Kind& kind) const {
  return kind.rule ? rules[*kind.rule].style : nullptr;
}

bool Coverage::is_split(const Kind& kind) const {
  const Style* style = style_of(kind);
  if (style == nullptr || style->cut == Cut::nothing || kind.shape.empty()) return false;
  return style->cut != Cut::rows || kind.is_matrix() || !kind.is_bias();
}

Origin Coverage::origin_of(const Kind& kind) const {
  return kind.rule ? rules[*kind.rule].written.origin : Origin{kind.module, {plan_file}};
}

Coverage cover(const ModelShapes& model, const WrittenPlan& plan) {
  Coverage coverage{.plan_file = plan.file};
  std::vector<std::string> patterns;
  for (const WrittenRule& rule : plan.rules) {
    coverage.rules.push_back({rule, find_style(rule.style)});
    patterns.push_back(rule.pattern);
  }
  std::vector<std::string> names;
  for (const NamedShape& tensor : model.tensors) {
    for (Alias& alias : aliases_of(tensor.name)) names.push_back(std::move(alias.name));
  }
  coverage.prefix = base_prefix(patterns, names);
  add_implied_rules(model, plan, coverage);
  group_tensors(model, coverage);
  return coverage;
}

const Node* config_value(const ModelShapes& model, const WrittenPlan& plan, std::string_view key) {
  for (const Node* config : {&model.config, &plan.config}) {
    if (const Node* value = config->find_value(join_keys("text_config", key))) return value;
    if (const Node* value = config->find_value(key)) return value;
  }
  return nullptr;
}

}  // namespace lockstep::tp
