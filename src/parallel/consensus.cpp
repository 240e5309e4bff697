#include "parallel/consensus.h"

#include <ATen/ATen.h>

#include <cstdint>
#include <utility>

#include "ops/shape_only.h"
#include "ops/upload.h"

namespace lockstep {
namespace {

/// [members, elements], on the host.
at::Tensor gather_rows(const Groups& groups, Axis axis, const at::Tensor& row,
                       std::string_view label) {
  Group& group = groups.along(axis);
  const at::Tensor own = ops::upload(row, groups.device());
  const at::Tensor all = at::empty({group.size(), own.numel()}, own.options());
  group.all_gather(all, own, label).wait();
  return all.cpu();
}

}  // namespace

std::vector<std::string> gather_texts(const Groups& groups, Axis axis, std::string text,
                                      std::string_view label) {
  const at::Tensor size = at::full({1}, static_cast<int64_t>(text.size()), at::kLong);
  const at::Tensor sizes = gather_rows(groups, axis, size, label);
  const auto longest = sizes.max().item<int64_t>();
  std::vector<std::string> texts(sizes.size(0));
  if (longest == 0) return texts;

  text.resize(longest);
  const at::Tensor rows =
      gather_rows(groups, axis, at::from_blob(text.data(), {longest}, at::kByte), label);
  const auto* characters = static_cast<const char*>(rows.const_data_ptr());
  for (int64_t member = 0; member < sizes.size(0); ++member) {
    texts[member].assign(characters + (member * longest), sizes.const_data_ptr<int64_t>()[member]);
  }
  return texts;
}

std::string broadcast_text(const Groups& groups, std::string text, std::string_view label) {
  return gather_texts(groups, Axis::world, std::move(text), label).front();
}

int64_t largest_over_ranks(int64_t own, const Groups& groups, std::string_view label) {
  const at::Tensor largest = ops::upload(at::tensor(own), groups.device());
  groups.along(Axis::world).all_reduce(largest, Reduction::max, label).wait();
  return ops::read_back(largest).item<int64_t>();
}

bool holds_on_any_rank(const Groups& groups, bool holds_here, std::string_view label) {
  return largest_over_ranks(holds_here ? 1 : 0, groups, label) > 0;
}

}  // namespace lockstep
