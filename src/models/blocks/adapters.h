#pragma once

#include <string>
#include <vector>

#include "models/blocks/block.h"
#include "ops/autograd.h"
#include "ops/product.h"

namespace lockstep {

/// The low-rank adapters that the model's config puts on one weight, if any. The factor on the
/// weight's split side is split with it and the other is whole, so they need no collective of their
/// own. For a stack, `groups` are the rows that each of this rank's matrices takes.
class Adapters {
 public:
  Adapters(const Site& site, const ParamSpec& weight);

  bool empty() const { return adapters_.empty(); }

  /// x · (weight + adapters)ᵀ
  at::Tensor linear(const at::Tensor& x, const ops::RowGroups& groups, const ops::Weight& weight,
                    const ForwardContext& context) const;

  /// The same for x = swiglu(gate_up).
  at::Tensor swiglu_down(const at::Tensor& gate_up, const ops::RowGroups& groups,
                         const ops::Weight& weight, const ops::SwigluOptions& options,
                         const ForwardContext& context) const;

 private:
  struct Adapter {
    std::string name;
    int64_t first_row = 0;  ///< In the unsplit weight.
    double scale = 1;
    ParamId a = 0;
    ParamId b = 0;
  };

  ops::Tensors addends(const at::Tensor& x, const ops::RowGroups& groups,
                       const ForwardContext& context) const;
  at::Tensor dropped(const at::Tensor& x, const Adapter& adapter,
                     const ForwardContext& context) const;
  at::Tensor add(at::Tensor product, const ops::Tensors& addends, const Group& tensor) const;

  Split tensor_split_;
  double dropout_;
  std::vector<Adapter> adapters_;
};

}  // namespace lockstep
