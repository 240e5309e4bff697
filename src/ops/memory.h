#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>

namespace lockstep::ops {

/// Makes LibTorch allocate CPU tensors from a cache that reuses freed blocks. Later calls do
/// nothing.
void install_caching_allocator();

/// Counts the live tensor bytes of one rank. While it exists, what the constructing thread
/// allocates on `device` is charged to it, until freed by any thread at any time.
class MemoryAccount {
 public:
  explicit MemoryAccount(c10::Device device);
  MemoryAccount(const MemoryAccount&) = delete;
  MemoryAccount& operator=(const MemoryAccount&) = delete;
  ~MemoryAccount();

  int64_t live_bytes() const;
  /// The most live bytes since the last reset_peak().
  int64_t peak_bytes() const;
  void reset_peak();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::ops
