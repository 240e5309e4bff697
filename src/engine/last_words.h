#pragma once

#include <functional>
#include <thread>
#include <vector>

namespace lockstep {

/// While it lives, SIGTERM, SIGINT, SIGHUP and SIGUSR1 first run `action`, on another thread, and
/// then end the process as they would have. Those that are ignored or handled already stay so. A
/// process may have one at a time.
class LastWords {
 public:
  explicit LastWords(std::function<void()> action);
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords();

 private:
  std::vector<int> signals_;
  std::thread listener_;
};

}  // namespace lockstep
