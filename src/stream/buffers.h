#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace lockstep::stream {

/// The memory that states arrive in. It is used again and again, so a warm transfer meets no page
/// fault and registers nothing, and is unmapped only when the pool and all its loans have ended.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  using Buffer = std::span<std::byte>;

  BufferPool() = default;
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// At least `bytes`, until the last copy of the pointer is gone. A new buffer has room to spare
  /// for longer samples, up to `most_bytes`.
  std::shared_ptr<const Buffer> borrow(size_t bytes, size_t most_bytes);

 private:
  Buffer take(size_t bytes, size_t most_bytes);

  std::mutex mutex_;
  std::vector<Buffer> free_;
};

}  // namespace lockstep::stream
