#include "ops/block_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace lockstep::ops {
namespace {

size_t aligned(size_t bytes) {
  constexpr size_t kUnit = BlockPool::kAlignment;
  return std::max(kUnit, (bytes + kUnit - 1) / kUnit * kUnit);
}

std::byte* map_segment(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw Error("cannot get {} more bytes of memory: {}; use a smaller micro-batch, or more ranks",
                bytes, system_cause());
  }
  // Only a hint: without huge pages the memory works all the same.
  madvise(start, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(start);
}

}  // namespace

BlockPool::~BlockPool() {
  for (const auto& [start, segment] : segments_) munmap(start, segment.size);
}

std::byte* BlockPool::take(size_t bytes) {
  const size_t size = aligned(bytes);
  const std::scoped_lock lock(mutex_);
  const auto fit = free_by_size_.lower_bound({size, nullptr});
  if (fit == free_by_size_.end()) return take_untouched(size);
  std::byte* block = fit->second;
  const size_t spare = remove_free(block) - size;
  if (spare > 0) add_free(block + size, spare);
  return block;
}

void BlockPool::give_back(std::byte* block, size_t bytes) {
  size_t size = aligned(bytes);
  const std::scoped_lock lock(mutex_);
  if (free_by_address_.contains(block + size)) size += remove_free(block + size);
  if (std::byte* before = free_block_ending_at(block)) {
    size += remove_free(before);
    block = before;
  }
  add_free(block, size);
}

size_t BlockPool::held_bytes() const {
  const std::scoped_lock lock(mutex_);
  size_t held = 0;
  for (const auto& [start, segment] : segments_) held += segment.used;
  return held;
}

void BlockPool::add_free(std::byte* block, size_t bytes) {
  free_by_address_.emplace(block, bytes);
  free_by_size_.emplace(bytes, block);
}

size_t BlockPool::remove_free(std::byte* block) {
  const size_t bytes = free_by_address_.extract(block).mapped();
  free_by_size_.erase({bytes, block});
  return bytes;
}

std::byte* BlockPool::free_block_ending_at(std::byte* end) const {
  const auto after = free_by_address_.lower_bound(end);
  if (after == free_by_address_.begin()) return nullptr;
  const auto& [block, bytes] = *std::prev(after);
  return block + bytes == end ? block : nullptr;
}

// A segment's last bytes are never used, so blocks of neighbouring segments never merge.
std::byte* BlockPool::take_untouched(size_t bytes) {
  for (auto& [start, segment] : segments_) {
    std::byte* last_free = free_block_ending_at(start + segment.used);
    std::byte* block = last_free != nullptr ? last_free : start + segment.used;
    const size_t used = static_cast<size_t>(block - start) + bytes;
    if (used >= segment.size) continue;
    if (last_free != nullptr) remove_free(last_free);
    segment.used = used;
    return block;
  }
  unmap_idle_segments();
  const size_t size = std::max(segment_bytes_, bytes + kAlignment);
  std::byte* start = map_segment(size);
  segments_.emplace(start, Segment{.size = size, .used = bytes});
  return start;
}

void BlockPool::unmap_idle_segments() {
  for (auto entry = segments_.begin(); entry != segments_.end();) {
    const auto& [start, segment] = *entry;
    if (free_block_ending_at(start + segment.used) != start) {
      ++entry;
      continue;
    }
    remove_free(start);
    munmap(start, segment.size);
    entry = segments_.erase(entry);
  }
}

}  // namespace lockstep::ops
