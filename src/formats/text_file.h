#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/files.h"

namespace lockstep {

/// A file of UTF-8 text, read from front to back in flat memory. A byte order mark is skipped.
/// Throws InputError for another encoding, naming it or the line.
class TextFile {
 public:
  explicit TextFile(const Path& path);

  /// All that has not been taken.
  std::string_view rest() const { return rest_; }

  /// The line on which `rest` starts, from 1.
  int64_t line() const { return line_; }

  /// The next `count` bytes, which must end between two characters.
  std::string_view take(size_t count);

 private:
  MappedFile file_;
  std::string_view rest_;
  int64_t line_ = 1;
  size_t resident_bytes_ = 0;
};

/// Whether the byte is the second, third or fourth of a UTF-8 character.
constexpr bool continues_character(char byte) {
  return (static_cast<uint8_t>(byte) & 0xc0) == 0x80;
}

/// The offset of the first byte that is not valid UTF-8, or the size of the text.
size_t valid_utf8_prefix(std::string_view text);

}  // namespace lockstep
