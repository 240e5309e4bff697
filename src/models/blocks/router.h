#pragma once

#include <optional>
#include <string>

#include "models/blocks/projection.h"

namespace lockstep {

struct Routing {
  at::Tensor experts;  ///< int64 [tokens, top_k]
  at::Tensor weights;  ///< fp32 [tokens, top_k]
};

/// Chooses each token's experts in fp32. In training it adds the balance loss to the flow, and the
/// experts' loads for the bias update. Padding counts towards neither.
class Router {
 public:
  Router(const Site& site, const MoeConfig& config);

  Routing operator()(const at::Tensor& x, Flow& flow, const ForwardContext& context) const;

 private:
  at::Tensor choose(const at::Tensor& scores, const ForwardContext& context) const;
  bool is_forced() const;
  Term balance_loss(const at::Tensor& scores, const at::Tensor& chosen, double scale,
                    const ForwardContext& context) const;

  std::string loads_;
  std::string balance_;
  MoeConfig config_;
  MoeSettings settings_;
  Projection projection_;
  std::optional<ParamId> bias_;
  std::optional<ParamId> table_;
};

}  // namespace lockstep
