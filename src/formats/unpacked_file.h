#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "base/files.h"

struct z_stream_s;

namespace lockstep {

/// The bytes of a file from front to back, unpacked if it is gzipped. zlib's own reader would pass
/// over whatever follows the packed part. Faults throw InputError.
class UnpackedFile {
 public:
  explicit UnpackedFile(Path path);

  /// The next `count` bytes; fewer only at the end.
  std::string read(size_t count);

 private:
  struct EndStream {
    void operator()(z_stream_s* stream) const;
  };

  /// Whether at least `count` stored bytes are at hand, after reading on if need be.
  bool has_stored(size_t count);
  /// False at the end of the file.
  bool start_member();
  size_t unpack_into(char* room, size_t size);

  Path path_;
  Descriptor file_;
  std::string stored_;
  size_t used_ = 0;                                ///< Of `stored_`.
  std::unique_ptr<z_stream_s, EndStream> stream_;  ///< Null if the file is not packed.
  bool is_within_member_ = false;
};

}  // namespace lockstep
