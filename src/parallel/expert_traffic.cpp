#include "parallel/expert_traffic.h"

#include <ATen/ATen.h>

#include <numeric>
#include <utility>

#include "ops/shape_only.h"

namespace lockstep {
namespace {

constexpr int64_t kSent = 0;
constexpr int64_t kReceived = 1;

std::vector<int64_t> as_vector(const at::Tensor& counts) {
  const at::Tensor dense = counts.contiguous();
  const int64_t* first = dense.const_data_ptr<int64_t>();
  return {first, first + dense.numel()};
}

/// Rows lie in runs of counts[outer, inner], outer slowest. This is their order with inner slowest.
at::Tensor transposed_order(const at::Tensor& counts) {
  const std::vector<int64_t> lengths = as_vector(counts);
  std::vector<int64_t> starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), int64_t{0});

  const at::Tensor order = at::empty({starts.back() + lengths.back()}, at::kLong);
  int64_t* next = order.data_ptr<int64_t>();
  for (int64_t inner = 0; inner < counts.size(1); ++inner) {
    for (int64_t outer = 0; outer < counts.size(0); ++outer) {
      const int64_t run = (outer * counts.size(1)) + inner;
      std::iota(next, next + lengths[run], starts[run]);
      next += lengths[run];
    }
  }
  return order;
}

at::Tensor assumed_table(const ExpertLoad& load, const Group& group) {
  const int64_t experts = load.counts.numel();
  const int64_t own_experts = experts / group.size();
  const int64_t first_own = group.rank() * own_experts;
  const int64_t assignments = load.tokens * load.top_k;
  const auto rows = [&](int64_t sender, int64_t expert) {
    const auto places_after = [&](int64_t first) { return (expert + experts - first) % experts; };
    if (load.if_shape_only == AssumedRouting::worst) {
      return places_after(first_own) < load.top_k ? load.tokens : 0;
    }
    const bool gets_extra = places_after(sender * assignments % experts) < assignments % experts;
    return (assignments / experts) + (gets_extra ? 1 : 0);
  };
  const at::Tensor table = at::empty({2, group.size(), own_experts}, at::kLong);
  int64_t* entries = table.data_ptr<int64_t>();
  for (int64_t place = 0; place < experts; ++place) {
    entries[(kSent * experts) + place] = rows(group.rank(), place);
    entries[(kReceived * experts) + place] =
        rows(place / own_experts, first_own + (place % own_experts));
  }
  return table;
}

}  // namespace

ExpertTraffic ExpertTraffic::agree(const ExpertLoad& load, Group& group, const std::string& label) {
  const at::Tensor& counts = load.counts;
  const at::Tensor table =
      at::empty({2, group.size(), counts.numel() / group.size()}, counts.options());
  table[kSent].view({-1}).copy_(counts);
  const std::vector<int64_t> one_row_each(group.size(), 1);
  group.all_to_all(table[kReceived], table[kSent], one_row_each, one_row_each, label).wait();
  return ExpertTraffic(table.is_meta() ? assumed_table(load, group) : ops::read_back(table));
}

Exchange ExpertTraffic::dispatch(Group& group, std::string label) const {
  return {.group = &group,
          .sent_rows = as_vector(table_[kSent].sum(1)),
          .received_rows = as_vector(table_[kReceived].sum(1)),
          .label = std::move(label)};
}

std::vector<int64_t> ExpertTraffic::rows_by_expert() const {
  return as_vector(table_[kReceived].sum(0));
}

at::Tensor ExpertTraffic::order_by_expert() const { return transposed_order(table_[kReceived]); }

at::Tensor ExpertTraffic::order_by_sender() const {
  return transposed_order(table_[kReceived].t());
}

}  // namespace lockstep
