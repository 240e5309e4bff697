#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "base/files.h"

// Zip archives without compression, as `torch.save` makes them. LibTorch's own classes want a whole
// member in memory to write it, and never check a CRC.

namespace lockstep {

/// The CRC-32 of `bytes`, going on from that of the bytes before them. It uses ATen's threads.
uint32_t zip_crc(std::span<const std::byte> bytes, uint32_t so_far = 0);

struct ZipMember {
  std::span<const std::byte> bytes;
  uint32_t crc = 0;  ///< 0 if the writer was told to compute none.
};

/// By name. Reads only headers. Throws InputError.
std::map<std::string, ZipMember> read_zip(std::span<const std::byte> archive);

/// Appends one archive to a file, which may hold others. It never seeks.
class ZipWriter {
 public:
  explicit ZipWriter(OutputFile& file) : file_(file) {}

  /// Ends the member before it.
  void begin_member(std::string name);
  void write(std::span<const std::byte> bytes);

  /// Returns the archive's length. The file is not synced.
  int64_t finish();

 private:
  struct OpenMember {
    std::string name;
    uint64_t header_offset = 0;
    uint64_t size = 0;
    uint32_t crc = 0;
  };

  uint64_t position() const { return written_ + pending_.size(); }
  void end_member();
  void flush();

  OutputFile& file_;
  std::string pending_;  ///< Headers and small members, to save system calls.
  uint64_t written_ = 0;
  OpenMember member_;
  std::string directory_;
  uint64_t members_ = 0;
};

}  // namespace lockstep
