#include "stream/buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace lockstep::stream {

BufferPool::~BufferPool() {
  for (const Buffer buffer : free_) munmap(buffer.data(), buffer.size());
}

std::shared_ptr<const BufferPool::Buffer> BufferPool::borrow(size_t bytes, size_t most_bytes) {
  const auto give_back = [pool = shared_from_this()](const Buffer* loan) {
    const std::unique_ptr<const Buffer> ended(loan);
    const std::scoped_lock lock(pool->mutex_);
    pool->free_.push_back(*loan);
  };
  return {new Buffer(take(bytes, most_bytes)), give_back};
}

BufferPool::Buffer BufferPool::take(size_t bytes, size_t most_bytes) {
  const std::scoped_lock lock(mutex_);
  std::ranges::sort(free_, {}, &Buffer::size);
  const auto smallest = std::ranges::lower_bound(free_, bytes, {}, &Buffer::size);
  if (smallest != free_.end()) {
    const Buffer buffer = *smallest;
    free_.erase(smallest);
    return buffer;
  }
  const size_t size = std::min(std::bit_ceil(bytes), std::max(bytes, most_bytes));
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    throw Error("cannot allocate {} bytes for states: {}; lower stream.prefetch", size,
                system_cause());
  }
  madvise(memory, size, MADV_HUGEPAGE);  // A refusal costs only speed.
  return {static_cast<std::byte*>(memory), size};
}

}  // namespace lockstep::stream
