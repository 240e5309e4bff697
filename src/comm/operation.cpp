#include "comm/operation.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"

namespace lockstep {
namespace {

using Kind = Operation::Kind;

std::string_view kind_name(Kind kind) {
  constexpr std::array kNames = {"all_reduce", "all_gather", "reduce_scatter",
                                 "all_to_all", "send",       "receive"};
  return kNames.at(static_cast<size_t>(kind));
}

void check_layout(const Operation& operation) {
  for (const at::Tensor* tensor : {&operation.output, &operation.input}) {
    if (!tensor->defined()) throw Error("{}: a tensor is undefined", to_string(operation));
    if (!tensor->is_contiguous()) {
      throw Error("{}: the tensor of shape {} and strides {} is not contiguous",
                  to_string(operation), tensor->sizes().vec(), tensor->strides().vec());
    }
  }
  if (operation.output.options().dtype() != operation.input.options().dtype() ||
      operation.output.device() != operation.input.device()) {
    throw Error("{}: the output is a {} but the input a {}", to_string(operation),
                operation.output.toString(), operation.input.toString());
  }
}

/// Only what every backend reduces correctly; Gloo's sum of booleans leaves bytes above 1.
void check_reducible(const Operation& operation) {
  constexpr std::array kDtypes = {at::kDouble, at::kFloat, at::kHalf, at::kBFloat16,
                                  at::kLong,   at::kInt,   at::kChar, at::kByte};
  const at::ScalarType dtype = operation.input.scalar_type();
  if (dtype == at::kBool && operation.reduction == Reduction::max) return;
  if (std::ranges::find(kDtypes, dtype) == kDtypes.end()) {
    throw Error("{}: {} cannot be reduced; convert it first", to_string(operation),
                c10::toString(dtype));
  }
}

void check_parts(const Operation& operation, const at::Tensor& whole, const at::Tensor& part,
                 int size) {
  if (whole.numel() != part.numel() * size) {
    throw Error("{}: {} members with {} elements each do not make {}", to_string(operation), size,
                part.numel(), whole.numel());
  }
}

void check_rows(const Operation& operation, const at::Tensor& tensor,
                const std::vector<int64_t>& rows, int size) {
  if (tensor.dim() == 0 || std::ssize(rows) != size || std::ranges::min(rows) < 0 ||
      std::reduce(rows.begin(), rows.end()) != tensor.size(0)) {
    throw Error("{}: the counts {} do not share the rows of shape {} among {} members",
                to_string(operation), rows, tensor.sizes().vec(), size);
  }
}

void check_all_to_all(const Operation& operation, int rank, int size) {
  check_rows(operation, operation.output, operation.output_rows, size);
  check_rows(operation, operation.input, operation.input_rows, size);
  if (row_bytes(operation.output) != row_bytes(operation.input)) {
    throw Error("{}: the rows of shapes {} and {} differ in length", to_string(operation),
                operation.output.sizes().vec(), operation.input.sizes().vec());
  }
  if (operation.output_rows[rank] != operation.input_rows[rank]) {
    throw Error("{}: member {} sends itself {} rows but expects {}", to_string(operation), rank,
                operation.input_rows[rank], operation.output_rows[rank]);
  }
}

/// Backends write the output while peers still read the input.
void check_apart(const Operation& operation, int rank) {
  if (operation.input.is_meta() || operation.input.numel() == 0 || operation.output.numel() == 0) {
    return;
  }
  const auto output = reinterpret_cast<uintptr_t>(operation.output.const_data_ptr());
  const auto input = reinterpret_cast<uintptr_t>(operation.input.const_data_ptr());
  const size_t input_bytes = operation.input.nbytes();
  if (operation.kind == Kind::all_gather && input == output + (rank * input_bytes)) return;
  if (output < input + input_bytes && input < output + operation.output.nbytes()) {
    throw Error("{}: the output overlaps the input", to_string(operation));
  }
}

at::Tensor borrow(const at::Tensor& tensor, int64_t count, at::ScalarType dtype) {
  const at::TensorOptions options = at::dtype(dtype).device(tensor.device());
  return count == 0 ? at::empty({0}, options) : at::from_blob(tensor.data_ptr(), {count}, options);
}

}  // namespace

std::string to_string(const Operation& operation) {
  return fmt::format("{} '{}'", kind_name(operation.kind), operation.label);
}

void check_operation(const Operation& operation, int rank, int size) {
  check_layout(operation);
  switch (operation.kind) {
    case Kind::all_reduce: check_reducible(operation); return;
    case Kind::send:
    case Kind::receive:
      if (operation.peer < 0 || operation.peer >= size || operation.peer == rank) {
        throw Error("{}: member {} of {} has no peer {}", to_string(operation), rank, size,
                    operation.peer);
      }
      return;
    case Kind::all_gather: check_parts(operation, operation.output, operation.input, size); break;
    case Kind::reduce_scatter:
      check_reducible(operation);
      check_parts(operation, operation.input, operation.output, size);
      break;
    case Kind::all_to_all: check_all_to_all(operation, rank, size); break;
  }
  if (size > 1) check_apart(operation, rank);
}

int64_t row_bytes(const at::Tensor& tensor) {
  return c10::multiply_integers(tensor.sizes().slice(1)) * tensor.element_size();
}

std::vector<int64_t> in_bytes(std::vector<int64_t> rows, const at::Tensor& tensor) {
  for (int64_t& count : rows) count *= row_bytes(tensor);
  return rows;
}

at::Tensor borrow_elements(const at::Tensor& tensor) {
  return borrow(tensor, tensor.numel(), tensor.scalar_type());
}

at::Tensor borrow_bytes(const at::Tensor& tensor) {
  return borrow(tensor, tensor.numel() * tensor.element_size(), at::kByte);
}

}  // namespace lockstep
