#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/encoding.h"
#include "base/files.h"
#include "formats/unpacked_file.h"

namespace lockstep {

/// A file of text, plain or gzipped, read as UTF-8 from front to back in flat memory. Faults throw
/// InputError, naming the encoding or the line. A view is valid until the next `peek`.
class TextFile {
 public:
  explicit TextFile(Path path);

  /// What comes next: at least `count` bytes, unless the file ends before.
  std::string_view peek(size_t count);

  bool is_at_end() { return peek(1).empty(); }

  /// The line of what comes next, from 1.
  int64_t line() const { return line_; }

  /// The next `count` bytes, which must have been peeked at and end between two characters.
  std::string_view take(size_t count);

 private:
  /// Appends to `undecoded_`. False at the end of the file.
  bool read_block();
  void decode();

  Path path_;
  UnpackedFile file_;
  bool is_all_read_ = false;
  Encoding encoding_ = Encoding::utf8;
  std::string undecoded_;
  std::string text_;
  size_t taken_ = 0;  ///< Of `text_`.
  int64_t line_ = 1;
};

}  // namespace lockstep
