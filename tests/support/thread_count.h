#pragma once

#include <ATen/Parallel.h>

namespace lockstep {

/// Sets the number of ATen's threads while it lives.
class ThreadCount {
 public:
  explicit ThreadCount(int count) { at::set_num_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { at::set_num_threads(before_); }

 private:
  int before_ = at::get_num_threads();
};

}  // namespace lockstep
