#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "convert/tp_plan/inputs.h"
#include "plan/tp_notation.h"

namespace lockstep::tp {

struct Rule {
  WrittenRule written;
  const Style* style = nullptr;  ///< Null for an unknown one.
  bool is_implied = false;       ///< transformers adds it to every plan.
  int64_t tensors = 0;           ///< That it governs; for a style of modules, that they hold.
};

/// The tensors that differ only in their numbers, and have one shape and one rule.
struct Kind {
  std::string name;  ///< As the files have it, with `*` for numbers.
  /// Its module without the base prefix, or the tensor itself if it has no module of its own.
  std::string module;
  Shape shape;
  int64_t count = 0;
  std::optional<size_t> rule;
  /// The experts that the rule sees in one fused tensor, if the files keep them apart.
  std::optional<int64_t> fused_experts;
  std::vector<size_t> enclosing_rules;  ///< Those on modules around it.

  int64_t elements() const;
  bool is_matrix() const { return shape.size() >= 2; }
  bool is_bias() const { return name.ends_with("bias"); }
  bool is_table() const { return leaf_of(module).find("embed") != std::string_view::npos; }
  /// A parameter that lies in a module with others, as fused experts do.
  bool is_bare() const { return leaf_of(name) == leaf_of(module); }
  std::string_view block() const { return parent_of(module); }
};

/// Which rule of a plan governs which tensor of a model.
struct Coverage {
  std::string plan_file;
  std::string prefix;
  std::vector<Rule> rules;
  std::vector<Kind> kinds;
  int64_t elements = 0;

  /// Of all the elements.
  double share_of(int64_t part) const;
  /// Null without a rule.
  const Style* style_of(const Kind& kind) const;
  bool is_split(const Kind& kind) const;
  /// Of the kind's rule; without one, its module in the plan's file.
  Origin origin_of(const Kind& kind) const;
};

/// Looks each tensor up as transformers does: its own name, then its module's. Where the files'
/// name has no rule, it tries the name that the tensor has in memory.
Coverage cover(const ModelShapes& model, const WrittenPlan& plan);

/// A key of the model's config or the plan's, or of their `text_config`; else null.
const Node* config_value(const ModelShapes& model, const WrittenPlan& plan, std::string_view key);

}  // namespace lockstep::tp
