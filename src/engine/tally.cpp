#include "engine/tally.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <functional>

#include "ops/shape_only.h"

namespace lockstep {

void Tally::add(const Flow& flow) {
  for (const Term& term : flow.terms) {
    at::Tensor& sum = sums_[term.name];
    sum = sum.defined() ? sum + term.sum : term.sum.to(at::kDouble);
  }
  for (const Statistic& statistic : flow.statistics) {
    const auto [entry, is_first] = statistics_.try_emplace(statistic.name, statistic);
    if (is_first) continue;
    at::Tensor& value = entry->second.value;
    value = statistic.reduction == Reduction::sum ? value + statistic.value
                                                  : at::maximum(value, statistic.value);
  }
}

std::vector<double> Tally::numerators(const std::vector<TermWeight>& terms,
                                      const Groups& groups) const {
  const at::Tensor sums =
      at::zeros({std::ssize(terms)}, at::TensorOptions(groups.device()).dtype(at::kDouble));
  for (int64_t index = 0; index < std::ssize(terms); ++index) {
    const auto own = sums_.find(terms[index].name);
    if (own != sums_.end()) sums[index].copy_(own->second);
  }
  groups.along(Axis::world).all_reduce(sums, Reduction::sum, "losses").wait();
  const at::Tensor on_host = ops::read_back(sums);
  const double* first = on_host.const_data_ptr<double>();
  return {first, first + on_host.numel()};
}

Statistics Tally::statistics(const Groups& groups) const {
  Statistics reduced;
  std::vector<Handle> reductions;
  for (const auto& [name, statistic] : statistics_) {
    reduced[name] = statistic.value.clone();
    reductions.push_back(
        groups.along(Axis::stage).all_reduce(reduced[name], statistic.reduction, name));
  }
  for (Handle& reduction : reductions) reduction.wait();
  return reduced;
}

Counts& operator+=(Counts& total, const Counts& more) {
  total.rows += more.rows;
  total.samples += more.samples;
  total.tokens += more.tokens;
  total.terms.resize(more.terms.size());
  std::ranges::transform(total.terms, more.terms, total.terms.begin(), std::plus());
  return total;
}

Counts summed_over_data(const Counts& own, const Groups& groups) {
  std::vector<int64_t> numbers{own.rows, own.samples, own.tokens};
  numbers.insert(numbers.end(), own.terms.begin(), own.terms.end());
  const at::Tensor sums = at::tensor(numbers).to(groups.device());
  groups.along(Axis::data).all_reduce(sums, Reduction::sum, "counts").wait();
  const at::Tensor on_host = ops::read_back(sums);
  const int64_t* sum = on_host.const_data_ptr<int64_t>();
  return {sum[0], sum[1], sum[2], {sum + 3, sum + on_host.numel()}};
}

int64_t largest_over_ranks(int64_t own, const Groups& groups, std::string_view label) {
  const at::Tensor largest = at::tensor(own).to(groups.device());
  groups.along(Axis::world).all_reduce(largest, Reduction::max, label).wait();
  return ops::read_back(largest).item<int64_t>();
}

}  // namespace lockstep
