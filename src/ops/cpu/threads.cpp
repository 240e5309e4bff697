#include "ops/cpu/threads.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <numeric>

namespace lockstep::ops::cpu {
namespace {

int64_t part_count(int64_t items, int64_t total_cost) {
  constexpr int64_t kWorthAThread = 1 << 14;
  return std::min({items, int64_t{at::get_num_threads()}, 1 + (total_cost / kWorthAThread)});
}

}  // namespace

std::vector<Span> split_work(int64_t items, int64_t item_cost) {
  const int64_t count = part_count(items, items * item_cost);
  std::vector<Span> parts;
  for (int64_t part = 0; part < count; ++part) {
    const int64_t first = items * part / count;
    parts.push_back({first, (items * (part + 1) / count) - first});
  }
  return parts;
}

std::vector<Span> split_work(const std::vector<int64_t>& item_costs) {
  const int64_t total = std::reduce(item_costs.begin(), item_costs.end());
  const int64_t count = part_count(std::ssize(item_costs), total);
  std::vector<Span> parts;
  int64_t spent = 0;
  for (int64_t item = 0; item < std::ssize(item_costs); ++item) {
    const int64_t middle = spent + (item_costs[item] / 2);
    const int64_t started = std::ssize(parts);
    if (started < count && middle >= total / count * started) parts.push_back({item, 0});
    ++parts.back().count;
    spent += item_costs[item];
  }
  return parts;
}

void for_each_part(const std::vector<Span>& parts, c10::function_ref<void(int64_t, Span)> body) {
  at::parallel_for(0, std::ssize(parts), 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index, parts[index]);
  });
}

void for_each_item(int64_t items, int64_t item_cost, c10::function_ref<void(int64_t)> body) {
  for_each_part(split_work(items, item_cost), [&](int64_t /*index*/, Span part) {
    for (int64_t item = part.first; item < part.end(); ++item) body(item);
  });
}

}  // namespace lockstep::ops::cpu
