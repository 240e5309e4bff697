#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace lockstep::ops {

/// Memory that stays mapped between uses, so that a warm step has no page faults. A request takes
/// the smallest free block that fits, and freed neighbours merge: sizes that change from step to
/// step reuse the same pages. New pages are touched only when no free block fits. Thread-safe.
class BlockPool {
 public:
  static constexpr size_t kAlignment = 64;

  /// Addresses are reserved in segments of at least `segment_bytes`.
  explicit BlockPool(size_t segment_bytes) : segment_bytes_(segment_bytes) {}
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  std::byte* take(size_t bytes);
  /// `bytes` is the size that the block was taken with.
  void give_back(std::byte* block, size_t bytes);

  /// The bytes, in use or free, that have been handed out and are still mapped.
  size_t held_bytes() const;

 private:
  struct Segment {
    size_t size = 0;
    size_t used = 0;  ///< The part beyond has never been touched.
  };

  void add_free(std::byte* block, size_t bytes);
  size_t remove_free(std::byte* block);
  std::byte* free_block_ending_at(std::byte* end) const;
  std::byte* take_untouched(size_t bytes);
  void unmap_idle_segments();

  const size_t segment_bytes_;
  mutable std::mutex mutex_;
  std::map<std::byte*, Segment> segments_;
  std::map<std::byte*, size_t> free_by_address_;
  std::set<std::pair<size_t, std::byte*>> free_by_size_;
};

}  // namespace lockstep::ops
