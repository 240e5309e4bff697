#include "comm/transfer.h"

#include <ATen/ATen.h>

#include <cstring>

#include "base/error.h"

namespace lockstep {
namespace {

using Calls = std::vector<const Operation*>;
using Kind = Operation::Kind;

/// The elements of the input, or of one of its rows where the count of rows may differ.
int64_t compared_elements(const Operation& operation) {
  if (operation.kind != Kind::all_to_all) return operation.input.numel();
  return row_bytes(operation.input) / operation.input.element_size();
}

void copy_bytes(const at::Tensor& to, size_t to_offset, const at::Tensor& from, size_t from_offset,
                size_t count) {
  if (count == 0) return;
  std::memmove(static_cast<std::byte*>(to.data_ptr()) + to_offset,
               static_cast<const std::byte*>(from.const_data_ptr()) + from_offset, count);
}

void copy_first_output_to_the_rest(const Calls& calls) {
  const at::Tensor& result = calls.front()->output;
  for (size_t member = 1; member < calls.size(); ++member) {
    copy_bytes(calls[member]->output, 0, result, 0, result.nbytes());
  }
}

void all_reduce(const Calls& calls) {
  at::Tensor result = borrow_elements(calls.front()->output);
  for (size_t member = 1; member < calls.size(); ++member) {
    const at::Tensor part = borrow_elements(calls[member]->input);
    if (calls.front()->reduction == Reduction::sum) {
      result.add_(part);
    } else {
      at::maximum_out(result, result, part);
    }
  }
  copy_first_output_to_the_rest(calls);
}

void all_gather(const Calls& calls) {
  const size_t part_bytes = calls.front()->input.nbytes();
  for (size_t member = 0; member < calls.size(); ++member) {
    copy_bytes(calls.front()->output, member * part_bytes, calls[member]->input, 0, part_bytes);
  }
  copy_first_output_to_the_rest(calls);
}

void reduce_scatter(const Calls& calls) {
  std::vector<at::Tensor> inputs;
  for (const Operation* call : calls) inputs.push_back(borrow_elements(call->input));
  const int64_t count = calls.front()->output.numel();
  for (int64_t member = 0; member < std::ssize(calls); ++member) {
    const at::Tensor result = borrow_elements(calls[member]->output);
    result.copy_(inputs.front().narrow(0, member * count, count));
    for (size_t source = 1; source < calls.size(); ++source) {
      result.add_(inputs[source].narrow(0, member * count, count));
    }
  }
}

void all_to_all(const Calls& calls, const std::vector<int>& ranks) {
  const size_t bytes_per_row = row_bytes(calls.front()->input);
  std::vector<size_t> filled(calls.size());
  for (size_t from = 0; from < calls.size(); ++from) {
    size_t sent = 0;
    for (size_t to = 0; to < calls.size(); ++to) {
      const int64_t rows = calls[from]->input_rows[to];
      if (rows != calls[to]->output_rows[from]) {
        throw Error("{}: rank {} sends {} rows to rank {}, which expects {}",
                    to_string(*calls[from]), ranks[from], rows, ranks[to],
                    calls[to]->output_rows[from]);
      }
      const size_t count = rows * bytes_per_row;
      copy_bytes(calls[to]->output, filled[to], calls[from]->input, sent, count);
      filled[to] += count;
      sent += count;
    }
  }
}

}  // namespace

bool calls_match(const Operation& one, const Operation& other) {
  if (one.input.scalar_type() != other.input.scalar_type()) return false;
  if (compared_elements(one) != compared_elements(other)) return false;
  if (!one.is_collective()) return true;
  return one.kind == other.kind && one.label == other.label && one.reduction == other.reduction;
}

std::string describe_call(const Operation& operation) {
  return to_string(operation) + describe_payload(operation);
}

std::string describe_payload(const Operation& operation) {
  const bool is_max = operation.reduction == Reduction::max;
  return fmt::format("{} of {} {} elements{}", is_max ? " (max)" : "", compared_elements(operation),
                     c10::toString(operation.input.scalar_type()),
                     operation.kind == Kind::all_to_all ? " a row" : "");
}

void transfer(const Calls& calls, const std::vector<int>& ranks) {
  switch (calls.front()->kind) {
    case Kind::all_reduce: all_reduce(calls); break;
    case Kind::all_gather: all_gather(calls); break;
    case Kind::reduce_scatter: reduce_scatter(calls); break;
    case Kind::all_to_all: all_to_all(calls, ranks); break;
    case Kind::send:
    case Kind::receive: copy_first_output_to_the_rest(calls); break;
  }
}

}  // namespace lockstep
