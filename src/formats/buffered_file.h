#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "base/files.h"

namespace lockstep {

static_assert(std::endian::native == std::endian::little, "the stored formats are little-endian");

/// Writes many small numbers in few system calls. Nothing is safe until `finish` returns.
class BufferedFile {
 public:
  explicit BufferedFile(Path path) : file_(std::move(path)) {}

  template <typename Number>
  void put(Number number) {
    buffer_.append(reinterpret_cast<const char*>(&number), sizeof number);
    if (buffer_.size() >= kBufferBytes) flush();
  }

  void finish() {
    flush();
    file_.sync();
  }

 private:
  static constexpr size_t kBufferBytes = size_t{1} << 20;

  void flush() {
    file_.write(buffer_);
    buffer_.clear();
  }

  OutputFile file_;
  std::string buffer_;
};

/// The `index`th number of an array that need not be aligned.
template <typename Number>
Number number_at(std::span<const std::byte> array, int64_t index) {
  Number number{};
  std::memcpy(&number, array.data() + (index * sizeof number), sizeof number);
  return number;
}

}  // namespace lockstep
