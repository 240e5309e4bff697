#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "models/config.h"
#include "models/flow.h"
#include "models/forward_context.h"
#include "ops/autograd.h"
#include "ops/swiglu.h"
#include "plan/declarations.h"
#include "recipe/recipe.h"

// A block declares its parameters in its constructor and keeps only their ids. Unless it says
// otherwise, it maps [local tokens, width] to the same.

namespace lockstep {

// Tensors of the bundle.
constexpr const char* kHidden = "hidden";         ///< The residual stream, or streams.
constexpr const char* kBranch = "branch";         ///< A feed-forward block's input, then output.
constexpr const char* kMtpHidden = "mtp_hidden";  ///< What predicts the token after the next.

// Terms, as metrics.jsonl names them.
constexpr const char* kLoss = "loss";
constexpr const char* kMtpLoss = "mtp_loss";
constexpr const char* kBalanceLoss = "balance_loss";

/// Where in the model a block is being built. Blocks do not keep it.
struct Site {
  Scope scope;
  const ModelConfig& model;
  const Recipe& recipe;
  std::optional<int64_t> layer;
  ParamKind kind = ParamKind::trained;  ///< Of the matrices and norms declared here.

  Site child(const std::string& name) const;
  Site frozen() const;

  /// Recomputed if the recipe selects any of these modules in this layer.
  ops::Activation activation_of(std::initializer_list<Module> modules) const;
};

/// A block that may stop for exchanges. It has finished when a segment asks for none.
class Segmented {
 public:
  virtual ~Segmented() = default;
  virtual void forward(int segment, Flow& flow, const ForwardContext& context) const = 0;
};

using ModuleFunction = std::function<at::Tensor(const at::Tensor&, std::vector<Statistic>&)>;

/// `module(x)`, which a recomputed module repeats in the backward pass without being heard again.
at::Tensor run_module(ops::Activation activation, const at::Tensor& x, Flow& flow,
                      const ModuleFunction& module);

}  // namespace lockstep
