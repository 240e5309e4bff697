#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"

// Users' files may be UTF-8, with or without a byte order mark, or UTF-16 with one. Past these
// functions all text is UTF-8. They throw InputError, naming `file`.

namespace lockstep {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kGzipMark = "\x1f\x8b";
constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

enum class Encoding : uint8_t { utf8, utf16_little, utf16_big };

/// Takes any byte order mark off the start of a file. Refuses UTF-32, UTF-16 without a mark, and
/// what only stands for a text.
Encoding take_encoding(std::string_view& start, const std::string& file);

/// Takes all of `bytes` but a last UTF-16 character that is not whole. UTF-8 is not checked.
std::string take_as_utf8(std::string_view& bytes, Encoding encoding, const std::string& file);

/// Both, for the whole of a file.
std::string as_utf8(std::string_view bytes, const std::string& file);

std::string read_text_file(const Path& path, size_t most_bytes);

/// Whether the byte is the second, third or fourth of a UTF-8 character.
constexpr bool continues_character(char byte) {
  return (static_cast<uint8_t>(byte) & 0xc0) == 0x80;
}

/// The offset of the first byte that is not valid UTF-8, or the size of the text.
size_t valid_utf8_prefix(std::string_view text);

/// Whether it is UTF-8 without a zero byte.
bool is_text(std::string_view bytes);

}  // namespace lockstep
