#include "formats/text_file.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMostResidentBytes = size_t{16} << 20;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// The name that iconv has for the encoding, if the text starts like UTF-16 or UTF-32.
std::string_view wide_encoding(std::string_view text) {
  if (text.starts_with("\xff\xfe\0\0"sv) || text.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return "UTF-16";
  if (text.size() < 4) return "";
  if (text[0] != 0 && text[1] == 0 && text[3] == 0) return "UTF-16LE";
  if (text[0] == 0 && text[1] != 0 && text[2] == 0) return "UTF-16BE";
  return "";
}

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

TextFile::TextFile(const Path& path)
    : file_(path),
      rest_(reinterpret_cast<const char*>(file_.bytes().data()), file_.bytes().size()) {
  if (const std::string_view encoding = wide_encoding(rest_); !encoding.empty()) {
    throw InputError("{} is in {}; save it as UTF-8, or convert it with `iconv -f {} -t UTF-8`",
                     path.string(), encoding, encoding);
  }
  if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
}

std::string_view TextFile::take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  const size_t valid = valid_utf8_prefix(taken);
  line_ += std::ranges::count(taken.substr(0, valid), '\n');
  if (valid < taken.size()) {
    throw InputError(
        "{}:{}: the byte 0x{:02x} is not UTF-8; save the file as UTF-8, or convert it, as with "
        "`iconv -f WINDOWS-1252 -t UTF-8`",
        file_.path().string(), line_, static_cast<uint8_t>(taken[valid]));
  }
  rest_.remove_prefix(taken.size());
  resident_bytes_ += taken.size();
  if (resident_bytes_ > kMostResidentBytes) {
    file_.release_pages();
    resident_bytes_ = 0;
  }
  return taken;
}

}  // namespace lockstep
