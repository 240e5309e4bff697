#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <vector>

#include "ops/span.h"

// Work is shared among LibTorch's threads in a way that depends only on its size and their number,
// so sums made part by part are repeatable. Costs count elements, or multiplications.

namespace lockstep::ops::cpu {

/// Consecutive runs of items, of about equal cost: at most one a thread, and fewer for little work.
std::vector<Span> split_work(int64_t items, int64_t item_cost);
std::vector<Span> split_work(const std::vector<int64_t>& item_costs);

/// Calls body(index of the part, part) for all the parts at once.
void for_each_part(const std::vector<Span>& parts, c10::function_ref<void(int64_t, Span)> body);

void for_each_item(int64_t items, int64_t item_cost, c10::function_ref<void(int64_t)> body);

}  // namespace lockstep::ops::cpu
