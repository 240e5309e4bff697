#include "engine/last_words.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <exception>
#include <utility>

namespace lockstep {
namespace {

// A handler can reach only globals, and may do little more than post a semaphore.
sem_t signal_or_end;
std::atomic<int> fatal_signal = 0;

void note_fatal_signal(int number) {
  fatal_signal = number;
  sem_post(&signal_or_end);
}

void await_fatal_signal(const std::function<void()>& action) {
  while (sem_wait(&signal_or_end) != 0) {
  }
  const int number = fatal_signal;
  if (number == 0) return;
  try {
    action();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: %s\n", error.what());
  }
  std::signal(number, SIG_DFL);
  kill(getpid(), number);
}

}  // namespace

LastWords::LastWords(std::function<void()> action) {
  sem_init(&signal_or_end, /*pshared=*/0, /*value=*/0);
  listener_ = std::thread(await_fatal_signal, std::move(action));
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGUSR1}) {
    struct sigaction before{};
    if (sigaction(number, nullptr, &before) != 0 || before.sa_handler != SIG_DFL) continue;
    std::signal(number, note_fatal_signal);
    signals_.push_back(number);
  }
}

LastWords::~LastWords() {
  for (const int number : signals_) std::signal(number, SIG_DFL);
  sem_post(&signal_or_end);
  listener_.join();
}

}  // namespace lockstep
