#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/files.h"

namespace lockstep {

/// A large new file that goes to the disk without passing through the page cache, where its file
/// system allows that. Filling the cache takes several times the processor time of the write
/// itself. Every failed write throws, naming the path and the cause.
class UncachedFile {
 public:
  static constexpr size_t kBlockBytes = size_t{8} << 20;

  explicit UncachedFile(const Path& path);

  void write(std::span<const std::byte> bytes);

  /// Returns once everything is on the disk. Nothing may be written afterwards.
  void finish();

 private:
  void write_block();

  struct Release {
    void operator()(std::byte* block) const;
  };

  Path path_;
  OutputFile cached_;  ///< Takes the last, short block, and whatever `direct_` does not.
  Descriptor direct_;
  std::unique_ptr<std::byte, Release> block_;
  size_t filled_ = 0;
};

}  // namespace lockstep
