#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "models/flux/config.h"
#include "models/flux/pass.h"
#include "ops/autograd.h"
#include "plan/declarations.h"
#include "weights/name_map.h"

// What Flux's units are made of. A part declares its parameters, with their names in diffusers'
// files, and keeps only their ids.

namespace lockstep::flux {

/// Of the layer norms, and of the norms on queries and keys.
constexpr double kNormEps = 1e-6;

enum class FreshWeights : uint8_t {
  benchmark,  ///< MLPerf's, under which the first output is 0 and few gradients are not.
  random,     ///< No weight is 0, so that a comparison of gradients sees them all.
};

/// Where in the model a part is being built. Parts do not keep it.
struct Site {
  Scope scope;
  std::string stored_prefix;  ///< Of the unit's modules in diffusers.
  NameMap& names;
  const Config& model;
  FreshWeights fresh;

  Site child(const std::string& name) const;
  /// The parameter is the tensor `spec.name` of each of diffusers' `modules`, one under another.
  ParamId declare(ParamSpec spec, const std::vector<std::string>& modules) const;
};

/// Xavier's uniform start for a matrix of this size.
Init xavier(int64_t rows, int64_t columns);

struct LinearSpec {
  std::vector<std::string> modules;
  int64_t inputs = 0;
  int64_t outputs = 0;  ///< Of each module.
  Init init;
  Split::Along split = Split::Along::nothing;  ///< Into as many equal runs as there are heads.
};

/// x · weightᵀ + bias, on x's last axis.
class Linear {
 public:
  Linear(const Site& site, const LinearSpec& spec);

  at::Tensor operator()(const at::Tensor& x, const Pass& pass) const;

  /// Without the bias, for an operation that adds it in passing.
  at::Tensor product(const at::Tensor& x, const Pass& pass) const;
  const ops::Weight& bias(const Pass& pass) const { return pass.weight(bias_); }

 private:
  ParamId weight_;
  ParamId bias_;
};

/// Makes a block's shifts, scales and gates, each fp32 [samples, width], from the condition.
class Modulation {
 public:
  Modulation(const Site& site, const std::string& module, int64_t count);

  ops::Tensors operator()(const at::Tensor& condition, const Pass& pass) const;

 private:
  std::string label_;
  int64_t count_;
  Linear linear_;
};

/// Makes queries, keys and values for Pass::attend() from x, which is these joint `tokens`.
class AttentionInputs {
 public:
  struct Modules {
    std::vector<std::string> qkv;
    std::string q_norm;
    std::string k_norm;
  };

  AttentionInputs(const Site& site, const Modules& modules, const Init& init);

  ops::Tensors operator()(const at::Tensor& x, const Range& tokens, const Pass& pass) const;

 private:
  Linear qkv_;
  ParamId q_norm_;
  ParamId k_norm_;
};

/// Those of a double block's image stream, and of a single block.
AttentionInputs::Modules image_attention_modules();

/// `part(inputs)`, which the backward pass repeats if it is recomputed.
ops::Tensors run_part(bool is_recomputed, const ops::Tensors& inputs, ops::TensorFunction part);

/// The GELU of `up`, given its product.
at::Tensor activate(const at::Tensor& product, const Linear& up, const Pass& pass);

/// From the model's width to a tensor rank's MLP channels, and from its `inputs` back to an addend.
LinearSpec widening(const Site& site, const std::string& module, const Init& init);
LinearSpec narrowing(const Site& site, const std::string& module, int64_t inputs);

}  // namespace lockstep::flux
