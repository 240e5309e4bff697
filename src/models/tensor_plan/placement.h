#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/declarations.h"
#include "weights/name_map.h"

namespace lockstep {

/// Where the declarations put one tensor of a model's files.
struct TensorPlacement {
  std::string name;
  Shape shape;
  ParamId param = 0;
  std::string_view style;  ///< The nearest in transformers' notation.
  std::string split;       ///< In words, such as "outputs, by 32 query heads".
  std::string_view axis;   ///< The recipe's key for the ranks that share it; empty if it is whole.
};

/// The tensors of one spelling of a parameter.
std::vector<TensorPlacement> placement_of(const Declarations& model, ParamId id,
                                          const std::vector<std::string>& spelling);

/// Every tensor, by its published name.
std::vector<TensorPlacement> placement_of(const Declarations& model, const NameMap& names);

/// "layers.3.attention" or "layers.3.mlp" for a parameter of that block; else nothing.
std::string block_of(const ParamSpec& spec);

}  // namespace lockstep
