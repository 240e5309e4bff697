#include "comm/checked.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/checksum.h"
#include "base/error.h"

namespace lockstep {
namespace {

using Kind = Operation::Kind;

class SoloGroup final : public CheckedGroup {
 public:
  SoloGroup() : CheckedGroup({.members = {0}}) {}

 private:
  Handle start(Operation operation) override {
    const at::Tensor& output = operation.output;
    const at::Tensor& input = operation.input;
    if (!output.is_meta() && output.const_data_ptr() != input.const_data_ptr()) {
      borrow_bytes(output).copy_(borrow_bytes(input));
    }
    // Tensors live until the wait, as they do in any larger group.
    return Handle([kept = std::move(operation)] {});
  }
};

Handle with_traced_wait(Handle handle, std::string title) {
  return Handle([handle = std::move(handle), title = std::move(title)]() mutable {
    RECORD_USER_SCOPE(title);
    handle.wait();
  });
}

void check_members(const std::string& name, std::vector<int> members, int rank, int size) {
  std::ranges::sort(members);
  if (!std::ranges::binary_search(members, rank) || members.front() < 0 || members.back() >= size ||
      std::ranges::adjacent_find(members) != members.end()) {
    throw Error("group '{}' needs distinct ranks below {}, with rank {} among them, but has {}",
                name, size, rank, members);
  }
}

}  // namespace

Handle CheckedGroup::all_reduce(const at::Tensor& tensor, Reduction reduction,
                                std::string_view label) {
  return issue({.kind = Kind::all_reduce,
                .label = std::string(label),
                .output = tensor,
                .input = tensor,
                .reduction = reduction});
}

Handle CheckedGroup::all_gather(const at::Tensor& output, const at::Tensor& input,
                                std::string_view label) {
  return issue(
      {.kind = Kind::all_gather, .label = std::string(label), .output = output, .input = input});
}

Handle CheckedGroup::reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                                    std::string_view label) {
  return issue({.kind = Kind::reduce_scatter,
                .label = std::string(label),
                .output = output,
                .input = input});
}

Handle CheckedGroup::all_to_all(const at::Tensor& output, const at::Tensor& input,
                                const std::vector<int64_t>& output_rows,
                                const std::vector<int64_t>& input_rows, std::string_view label) {
  return issue({.kind = Kind::all_to_all,
                .label = std::string(label),
                .output = output,
                .input = input,
                .output_rows = output_rows,
                .input_rows = input_rows});
}

Handle CheckedGroup::send(const at::Tensor& tensor, int peer, std::string_view label) {
  return issue({.kind = Kind::send,
                .label = std::string(label),
                .output = tensor,
                .input = tensor,
                .peer = peer});
}

Handle CheckedGroup::receive(const at::Tensor& tensor, int peer, std::string_view label) {
  return issue({.kind = Kind::receive,
                .label = std::string(label),
                .output = tensor,
                .input = tensor,
                .peer = peer});
}

Handle CheckedGroup::issue(Operation operation) {
  check_operation(operation, rank(), size());
  if (size() == 1 || !at::hasCallbacks()) return start(std::move(operation));

  const std::string title = to_string(operation);
  RECORD_USER_SCOPE(title);
  return with_traced_wait(start(std::move(operation)), "wait for " + title);
}

std::unique_ptr<Group> make_solo_group() { return std::make_unique<SoloGroup>(); }

std::unique_ptr<Group> CheckedWorld::make_group(const std::string& name,
                                                const std::vector<int>& members) {
  check_members(name, members, rank_, size_);
  if (members.size() == 1) return make_solo_group();
  const std::string stem =
      fmt::format("{}/{:x}", name, checksum(std::as_bytes(std::span(members))));
  return connect({.name = name,
                  .members = members,
                  .rank = static_cast<int>(std::ranges::find(members, rank_) - members.begin()),
                  .key = fmt::format("{}/{}", stem, times_made_[stem]++)});
}

}  // namespace lockstep
