#include "formats/unpacked_file.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"

namespace lockstep {

UnpackedFile::UnpackedFile(Path path) : path_(std::move(path)), file_(open_for_reading(path_)) {
  if (!has_stored(kGzipMark.size()) || !stored_.starts_with(kGzipMark)) return;
  constexpr int kGzipOnly = 16;
  stream_.reset(new z_stream{});
  if (inflateInit2(stream_.get(), MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
}

std::string UnpackedFile::read(size_t count) {
  std::string bytes(count, '\0');
  size_t filled = 0;
  while (filled < count) {
    if (!stream_) {
      if (!has_stored(1)) break;
      const size_t copied = stored_.copy(&bytes[filled], count - filled, used_);
      used_ += copied;
      filled += copied;
    } else {
      if (!is_within_member_ && !start_member()) break;
      filled += unpack_into(&bytes[filled], count - filled);
    }
  }
  bytes.resize(filled);
  return bytes;
}

bool UnpackedFile::has_stored(size_t count) {
  constexpr size_t kStoredAtOnce = size_t{1} << 16;
  while (stored_.size() - used_ < count) {
    stored_.erase(0, std::exchange(used_, 0));
    const size_t before = stored_.size();
    stored_.resize(before + kStoredAtOnce);
    const ssize_t got = TEMP_FAILURE_RETRY(::read(file_.number(), &stored_[before], kStoredAtOnce));
    if (got < 0) throw InputError("cannot read {}: {}", path_.string(), system_cause());
    stored_.resize(before + got);
    if (got == 0) return false;
  }
  return true;
}

bool UnpackedFile::start_member() {
  while (has_stored(1) && stored_[used_] == 0) ++used_;  // Padding to a whole block.
  if (!has_stored(1)) return false;
  if (!has_stored(kGzipMark.size()) || stored_.compare(used_, kGzipMark.size(), kGzipMark) != 0) {
    throw InputError("{} goes on after its gzipped part; to add rows, append them through gzip",
                     path_.string());
  }
  inflateReset(stream_.get());
  is_within_member_ = true;
  return true;
}

size_t UnpackedFile::unpack_into(char* room, size_t size) {
  has_stored(1);  // Without any, zlib may still have bytes to give.
  stream_->next_in = reinterpret_cast<Bytef*>(stored_.data() + used_);
  stream_->avail_in = static_cast<uInt>(stored_.size() - used_);
  stream_->next_out = reinterpret_cast<Bytef*>(room);
  stream_->avail_out = static_cast<uInt>(size);
  const int status = inflate(stream_.get(), Z_NO_FLUSH);
  if (status != Z_OK && status != Z_STREAM_END) {
    throw InputError("cannot unpack {}: {}; it is cut short or damaged, so fetch it again",
                     path_.string(), stream_->msg != nullptr ? stream_->msg : "it ends too early");
  }
  is_within_member_ = status == Z_OK;
  used_ = stored_.size() - stream_->avail_in;
  return size - stream_->avail_out;
}

void UnpackedFile::EndStream::operator()(z_stream* stream) const {
  inflateEnd(stream);
  delete stream;
}

}  // namespace lockstep
