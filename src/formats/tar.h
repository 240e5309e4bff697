#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

// Plain tar files: ustar, PAX or GNU. The readers throw InputError, which does not name the file.

namespace lockstep {

/// Writes the same bytes for the same members, whoever runs it and when.
class TarWriter {
 public:
  explicit TarWriter(const Path& path);
  TarWriter(const TarWriter&) = delete;
  TarWriter& operator=(const TarWriter&) = delete;
  ~TarWriter();

  /// Where the next member's first header will be.
  uint64_t offset() const;
  void add(const std::string& name, std::string_view content);
  /// Adds the blocks that end an archive, and returns once all is on the disk. A writer that is
  /// destroyed before this leaves them out.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Visits each regular file with the offset of its first header, and reads no content. Returns the
/// offset after the last member.
uint64_t list_tar(const Descriptor& file,
                  const std::function<void(std::string_view name, uint64_t offset)>& visit);

struct TarMember {
  std::string name;
  std::string content;
};

/// The regular files in a stretch of an archive that starts at a header.
std::vector<TarMember> read_tar_members(std::string_view stretch);

}  // namespace lockstep
