#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "comm/group.h"

namespace lockstep {

/// One member's call on a Group, as data.
struct Operation {
  enum class Kind : uint8_t { all_reduce, all_gather, reduce_scatter, all_to_all, send, receive };

  Kind kind = Kind::all_reduce;
  std::string label;
  at::Tensor output;  ///< For all_reduce, send and receive, the same tensor as `input`.
  at::Tensor input;
  Reduction reduction = Reduction::sum;
  std::vector<int64_t> output_rows;
  std::vector<int64_t> input_rows;
  int peer = 0;

  bool is_collective() const { return kind != Kind::send && kind != Kind::receive; }
  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
};

/// "all_reduce 'gradient norm'"
std::string to_string(const Operation& operation);

/// Throws Error unless member `rank` of a group of `size` may make this call.
void check_operation(const Operation& operation, int rank, int size);

/// The bytes from one row of a contiguous tensor to the next, also when it has no rows.
int64_t row_bytes(const at::Tensor& tensor);

/// Counts of a tensor's rows as counts of bytes.
std::vector<int64_t> in_bytes(std::vector<int64_t> rows, const at::Tensor& tensor);

/// A contiguous tensor's memory as a flat tensor that does not own it. Writing through it escapes
/// autograd, and whoever drops it last frees nothing.
at::Tensor borrow_elements(const at::Tensor& tensor);
at::Tensor borrow_bytes(const at::Tensor& tensor);

}  // namespace lockstep
