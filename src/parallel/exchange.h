#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "comm/group.h"

namespace lockstep {

/// An uneven all-to-all of rows, as data. A block asks for one and the executor runs it, so that
/// other work can go on meanwhile.
struct Exchange {
  Group* group = nullptr;
  std::vector<int64_t> sent_rows;
  std::vector<int64_t> received_rows;
  std::string label;

  /// The way back, which is also the way of the gradient.
  Exchange reversed(std::string new_label) const;

  /// Replaces `rows` by the tensor that will hold the result. Not seen by autograd.
  Handle start(at::Tensor& rows) const;
};

}  // namespace lockstep
