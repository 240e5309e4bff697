#include "base/encoding.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

/// The name that iconv has for the encoding, if the text starts like one that is not read.
std::string_view refused_encoding(std::string_view text) {
  if (text.starts_with("\xff\xfe\0\0"sv) || text.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (text.size() < 4 || text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return "";
  if (text[0] != 0 && text.substr(1, 3) == "\0\0\0"sv) return "UTF-32LE";
  if (text.starts_with("\0\0\0"sv) && text[3] != 0) return "UTF-32BE";
  if (text[0] != 0 && text[1] == 0 && text[3] == 0) return "UTF-16LE";
  if (text[0] == 0 && text[1] != 0 && text[2] == 0) return "UTF-16BE";
  return "";
}

bool take_mark(std::string_view& start, std::string_view mark) {
  if (!start.starts_with(mark)) return false;
  start.remove_prefix(mark.size());
  return true;
}

bool starts_pair(char16_t unit) { return (unit & 0xfc00) == 0xd800; }

/// The length of the character of several bytes at the front, or 0 if there is none.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  if (text.size() < length) return 0;
  if (!std::ranges::all_of(text.substr(1, length - 1), continues_character)) return 0;
  const auto second = static_cast<uint8_t>(text[1]);
  const bool is_overlong = (lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90);
  const bool is_no_character = (lead == 0xed && second > 0x9f) || (lead == 0xf4 && second > 0x8f);
  return is_overlong || is_no_character ? 0 : length;
}

}  // namespace

Encoding take_encoding(std::string_view& start, const std::string& file) {
  if (const std::string_view name = refused_encoding(start); !name.empty()) {
    throw InputError("{0} is in {1}; save it as UTF-8, or convert it with `iconv -f {1} -t UTF-8`",
                     file, name);
  }
  if (start.starts_with(kGzipMark)) throw InputError("{} is gzipped; unpack it first", file);
  if (start.starts_with(kLfsPointerStart)) {
    throw InputError("{} is a Git LFS pointer; fetch the real file with `git lfs pull`", file);
  }
  if (take_mark(start, "\xff\xfe")) return Encoding::utf16_little;
  if (take_mark(start, "\xfe\xff")) return Encoding::utf16_big;
  take_mark(start, kByteOrderMark);
  return Encoding::utf8;
}

std::string take_as_utf8(std::string_view& bytes, Encoding encoding, const std::string& file) {
  if (encoding == Encoding::utf8) return std::string(std::exchange(bytes, {}));
  const size_t low_byte = encoding == Encoding::utf16_little ? 0 : 1;
  std::u16string units;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const auto low = static_cast<uint8_t>(bytes[at + low_byte]);
    const auto high = static_cast<uint8_t>(bytes[at + 1 - low_byte]);
    units += static_cast<char16_t>(high << 8 | low);
  }
  if (!units.empty() && starts_pair(units.back())) units.pop_back();
  bytes.remove_prefix(2 * units.size());
  try {
    return Path(units).string();  // The standard library's one conversion that is not deprecated.
  } catch (const std::filesystem::filesystem_error&) {
    throw InputError("{}: not valid UTF-16; save the file as UTF-8", file);
  }
}

std::string as_utf8(std::string_view bytes, const std::string& file) {
  const Encoding encoding = take_encoding(bytes, file);
  std::string text = take_as_utf8(bytes, encoding, file);
  if (!bytes.empty()) throw InputError("{}: its UTF-16 text is cut short", file);
  return text;
}

std::string read_text_file(const Path& path, size_t most_bytes) {
  return as_utf8(read_file(path, most_bytes), path.string());
}

size_t valid_utf8_prefix(std::string_view text) {
  size_t offset = 0;
  while (offset < text.size()) {
    const bool is_ascii = static_cast<uint8_t>(text[offset]) < 0x80;
    const size_t length = is_ascii ? 1 : character_length(text.substr(offset));
    if (length == 0) break;
    offset += length;
  }
  return offset;
}

bool is_text(std::string_view bytes) {
  return bytes.find('\0') == std::string_view::npos && valid_utf8_prefix(bytes) == bytes.size();
}

}  // namespace lockstep
