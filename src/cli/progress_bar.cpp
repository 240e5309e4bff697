#include "cli/progress_bar.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "base/text.h"

namespace lockstep {

ProgressBar::ProgressBar() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (is_line_open_) std::fputc('\n', stderr);
}

void ProgressBar::show(double share, int64_t total_bytes) {
  constexpr int kWidth = 30;
  const Clock::time_point now = Clock::now();
  const std::chrono::milliseconds pause(is_terminal_ ? 100 : 10'000);
  if (share < 1 && now - last_shown_ < pause) return;
  last_shown_ = now;

  const double seconds = std::chrono::duration<double>(now - start_).count();
  const auto total = static_cast<double>(total_bytes);
  const std::string line =
      fmt::format("[{:<{}}] {:3}% of {}, {}/s, {:.0f} s left",
                  std::string(static_cast<size_t>(share * kWidth), '#'), kWidth,
                  static_cast<int>(share * 100), with_unit(total, "B"),
                  with_unit(share * total / seconds, "B"), seconds * (1 - share) / share);
  // The escape clears what a longer line left.
  fmt::print(stderr, "{}", is_terminal_ ? "\r" + line + "\x1b[K" : line + "\n");
  is_line_open_ = is_terminal_;
}

}  // namespace lockstep
