#pragma once

#include <cstdint>
#include <string>

#include "plan/range.h"

namespace lockstep {

// The ends of the factors' names.
constexpr const char* kFactorA = ".lora_A";
constexpr const char* kFactorB = ".lora_B";

inline bool is_factor(const std::string& parameter) {
  return parameter.ends_with(kFactorA) || parameter.ends_with(kFactorB);
}

/// A low-rank adapter: some rows of a weight act as W + (alpha / rank)·B·A. Each matrix of a stack
/// has its own A [rank, columns] and B [rows, rank].
struct AdapterSpec {
  std::string weight;  ///< Our name.
  Range rows;          ///< Whole parts, within one matrix of the stack.
  /// What transformers has for these rows in memory: a module, or for a stack a bare parameter.
  std::string target;
  int64_t rank = 1;
  double alpha = 1;

  double scale() const { return alpha / static_cast<double>(rank); }

  std::string name() const { return target.substr(target.rfind('.') + 1); }
  /// The factors lie beside the weight, as in "layers.0.attention.qkv.q_proj.lora_A".
  std::string a_name() const { return weight.substr(0, weight.rfind('.') + 1) + name() + kFactorA; }
  std::string b_name() const { return weight.substr(0, weight.rfind('.') + 1) + name() + kFactorB; }
};

}  // namespace lockstep
