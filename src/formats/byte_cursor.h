#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "formats/buffered_file.h"

namespace lockstep {

/// Reads little-endian fields in turn. Passing the end throws InputError.
class ByteCursor {
 public:
  explicit ByteCursor(std::span<const std::byte> bytes, uint64_t start = 0) : bytes_(bytes) {
    take(start);
  }

  size_t position() const { return position_; }
  size_t remaining() const { return bytes_.size() - position_; }

  std::span<const std::byte> take(uint64_t count) {
    if (count > remaining()) {
      throw InputError("it needs {} bytes at offset {} but only {} follow, so it is truncated",
                       count, position_, remaining());
    }
    position_ += count;
    return bytes_.subspan(position_ - count, count);
  }

  std::string_view text(uint64_t count) {
    return {reinterpret_cast<const char*>(take(count).data()), count};
  }

  template <typename Number>
  Number number() {
    return number_at<Number>(take(sizeof(Number)), 0);
  }

 private:
  std::span<const std::byte> bytes_;
  size_t position_ = 0;
};

/// The numbers' little-endian bytes, each as wide as its type.
template <typename... Numbers>
std::string packed_bytes(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}

}  // namespace lockstep
