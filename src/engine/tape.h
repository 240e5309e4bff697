#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "models/flow.h"

namespace lockstep {

/// Autograd's graph of one segment, cut off from its neighbours. It holds neither the segment's
/// inputs nor its outputs, so these live only as long as some operation needs them.
class Tape {
 public:
  /// Replaces the real-valued tensors of the bundle by ones whose gradients come here.
  void begin(Bundle& bundle);
  /// Takes the flow's real-valued tensors and terms as roots, and detaches its bundle.
  void end(Flow& flow);

  /// Replaces the gradients of the outputs by those of the inputs.
  void backward(Bundle& gradients);

 private:
  std::shared_ptr<Bundle> input_gradients_ = std::make_shared<Bundle>();
  std::shared_ptr<Bundle> output_gradients_ = std::make_shared<Bundle>();
  at::Tensor end_;  ///< Empty, and downstream of every root.
};

}  // namespace lockstep
