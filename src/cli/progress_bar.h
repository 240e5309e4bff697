#pragma once

#include <chrono>
#include <cstdint>

namespace lockstep {

/// Redraws one line of a terminal on standard error. Elsewhere it adds a line now and then.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(double share, int64_t total_bytes);

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  bool is_line_open_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

}  // namespace lockstep
