#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace lockstep {

/// Work that does `co_await kPause` wherever it has started a transfer, so that its caller can do
/// something else meanwhile. It starts at the first resume(). No thread-local guard, such as one
/// for the gradient mode, may be alive across a pause.
class [[nodiscard]] Resumable {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name
    Resumable get_return_object() {
      return Resumable(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { failure = std::current_exception(); }

    std::exception_ptr failure;
  };

  Resumable(Resumable&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Resumable& operator=(Resumable&&) = delete;
  ~Resumable() {
    if (handle_) handle_.destroy();
  }

  /// Runs up to the next pause. False once the work is complete.
  bool resume() {
    if (handle_.done()) return false;
    handle_.resume();
    if (handle_.promise().failure) std::rethrow_exception(handle_.promise().failure);
    return !handle_.done();
  }

 private:
  explicit Resumable(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

constexpr std::suspend_always kPause;

}  // namespace lockstep
