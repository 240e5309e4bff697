#include "formats/text_file.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {

TextFile::TextFile(Path path) : path_(std::move(path)), file_(path_) {
  read_block();
  std::string_view start = undecoded_;
  encoding_ = take_encoding(start, path_.string());
  undecoded_.erase(0, undecoded_.size() - start.size());
  decode();
}

std::string_view TextFile::peek(size_t count) {
  while (text_.size() - taken_ < count && read_block()) {
    text_.erase(0, std::exchange(taken_, 0));
    decode();
  }
  return std::string_view(text_).substr(taken_);
}

std::string_view TextFile::take(size_t count) {
  const std::string_view taken = std::string_view(text_).substr(taken_, count);
  const size_t valid = valid_utf8_prefix(taken.substr(0, taken.find('\0')));
  line_ += std::ranges::count(taken.substr(0, valid), '\n');
  if (valid < taken.size() && taken[valid] == 0) {
    throw InputError(
        "{}:{}: a zero byte is no text; if the file, or this part of it, is in UTF-16, convert "
        "that to UTF-8, and otherwise remove such bytes with `tr -d '\\0'`",
        path_.string(), line_);
  }
  if (valid < taken.size()) {
    throw InputError(
        "{}:{}: the byte 0x{:02x} is not UTF-8; save the file as UTF-8, or convert it, as with "
        "`iconv -f WINDOWS-1252 -t UTF-8`",
        path_.string(), line_, static_cast<uint8_t>(taken[valid]));
  }
  taken_ += taken.size();
  return taken;
}

bool TextFile::read_block() {
  constexpr size_t kBlockBytes = size_t{1} << 18;
  if (is_all_read_) return false;
  const std::string block = file_.read(kBlockBytes);
  is_all_read_ = block.size() < kBlockBytes;
  undecoded_ += block;
  return true;
}

void TextFile::decode() {
  std::string_view rest = undecoded_;
  text_ += take_as_utf8(rest, encoding_, path_.string());
  undecoded_.erase(0, undecoded_.size() - rest.size());
  if (!undecoded_.empty() && is_all_read_) {
    throw InputError("{}: its UTF-16 text is cut short", path_.string());
  }
}

}  // namespace lockstep
