#include "engine/tally.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <functional>

#include "ops/shape_only.h"
#include "ops/upload.h"

namespace lockstep {

void Tally::add_sum(const std::string& name, const at::Tensor& part) {
  at::Tensor& sum = sums_[name];
  sum = sum.defined() ? sum + part : part.to(at::kDouble);
}

void Tally::add_sums(const Tally& other) {
  for (const auto& [name, part] : other.sums_) add_sum(name, part);
}

void Tally::add(const Flow& flow) {
  for (const Term& term : flow.terms) add_sum(term.name, term.sum);
  for (const auto& [name, part] : flow.counters) add_sum(name, part);
  for (const Statistic& statistic : flow.statistics) {
    const auto [entry, is_first] = statistics_.try_emplace(statistic.name, statistic);
    if (is_first) continue;
    at::Tensor& value = entry->second.value;
    value = statistic.reduction == Reduction::sum ? value + statistic.value
                                                  : at::maximum(value, statistic.value);
  }
}

Sums Tally::sums(const Task& task, const Groups& groups) const {
  std::vector<Counter> counters = task.counters();
  for (const TermWeight& term : task.terms()) counters.push_back({.name = term.name});

  const auto options = at::TensorOptions(groups.device()).dtype(at::kDouble);
  std::vector<at::Tensor> parts;
  for (const auto& [name, size] : counters) {
    const auto own = sums_.find(name);
    parts.push_back(own != sums_.end() ? own->second.reshape({size}) : at::zeros({size}, options));
  }
  const at::Tensor joined = at::cat(parts);
  groups.along(Axis::world).all_reduce(joined, Reduction::sum, "losses").wait();

  const at::Tensor on_host = ops::read_back(joined);
  const double* next = on_host.const_data_ptr<double>();
  Sums sums;
  for (const auto& [name, size] : counters) {
    sums[name].assign(next, next + size);
    next += size;
  }
  return sums;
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

double denominator_of(const Task& task, size_t term, const Counts& counts, const Sums& sums) {
  const std::optional<std::string> late = task.late_denominator();
  return late ? sums.at(*late).front() : static_cast<double>(counts.terms[term]);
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
  const at::Tensor sums = ops::upload(at::tensor(numbers), groups.device());
  groups.along(Axis::data).all_reduce(sums, Reduction::sum, "counts").wait();
  const at::Tensor on_host = ops::read_back(sums);
  const int64_t* sum = on_host.const_data_ptr<int64_t>();
  return {sum[0], sum[1], sum[2], {sum + 3, sum + on_host.numel()}};
}

}  // namespace lockstep
