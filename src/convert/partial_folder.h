#pragma once

#include <cstdint>

#include "base/files.h"

namespace lockstep {

/// DESTINATION.partial, which takes the destination's name when it is complete and is otherwise
/// removed. One that a killed process left is cleared.
class PartialFolder {
 public:
  /// Throws Error if the destination is more than an empty folder, or is being written.
  explicit PartialFolder(const Path& destination);
  PartialFolder(const PartialFolder&) = delete;
  PartialFolder& operator=(const PartialFolder&) = delete;
  ~PartialFolder();

  const Path& path() const { return path_; }

  /// Throws Error if its file system lacks that much room.
  void require_room(int64_t bytes) const;

  void publish();

 private:
  Path destination_;
  Path path_;
  Descriptor lock_;
  bool is_published_ = false;
};

}  // namespace lockstep
