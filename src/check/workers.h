#pragma once

#include <ATen/Parallel.h>

#include <atomic>
#include <cstdint>
#include <functional>

namespace lockstep {

/// Calls `job` with each of 0 to count − 1, in that order, on as many threads as ATen has.
inline void for_each_in_parallel(size_t count, const std::function<void(size_t)>& job) {
  std::atomic<size_t> next = 0;
  at::parallel_for(0, static_cast<int64_t>(count), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (size_t taken = next++; taken < count; taken = next++) job(taken);
  });
}

}  // namespace lockstep
