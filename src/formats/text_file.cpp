#include "formats/text_file.h"

#include <zlib.h>

#include <algorithm>

#include "base/error.h"

namespace lockstep {

TextFile::TextFile(Path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) {
    throw InputError("cannot read {}: {}", path_.string(), system_cause());
  }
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
  const size_t valid = valid_utf8_prefix(taken);
  line_ += std::ranges::count(taken.substr(0, valid), '\n');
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
  constexpr unsigned kBlockBytes = 1 << 18;
  if (gzeof(file_.get()) != 0) return false;
  const size_t before = undecoded_.size();
  undecoded_.resize(before + kBlockBytes);
  const int count = gzread(file_.get(), &undecoded_[before], kBlockBytes);
  // A file that is cut short is reported only here, and not by the count.
  int status = Z_OK;
  const char* path_and_cause = gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw InputError("cannot read {}", path_and_cause);
  if (status != Z_OK) {
    throw InputError("cannot unpack {}; it is cut short or damaged, so fetch it again",
                     path_and_cause);
  }
  undecoded_.resize(before + count);
  return true;
}

void TextFile::decode() {
  std::string_view rest = undecoded_;
  text_ += take_as_utf8(rest, encoding_, path_.string());
  undecoded_.erase(0, undecoded_.size() - rest.size());
  if (!undecoded_.empty() && gzeof(file_.get()) != 0) {
    throw InputError("{}: its UTF-16 text is cut short", path_.string());
  }
}

}  // namespace lockstep
