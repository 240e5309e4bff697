#include "base/uncached_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>

#include "base/error.h"

namespace lockstep {
namespace {

/// A huge page, which is more than any direct write needs.
constexpr std::align_val_t kBlockAlignment{size_t{2} << 20};

OutputFile emptied_for_appending(const Path& path) {
  const OutputFile emptied(path);
  return OutputFile(path, OutputFile::Mode::append);
}

}  // namespace

UncachedFile::UncachedFile(const Path& path)
    : path_(path),
      cached_(emptied_for_appending(path)),
      direct_(open(path.c_str(), O_WRONLY | O_APPEND | O_DIRECT | O_CLOEXEC)),
      block_(static_cast<std::byte*>(::operator new(kBlockBytes, kBlockAlignment))) {
  // Only a hint: the disk then gets a few long pieces of memory instead of thousands.
  madvise(block_.get(), kBlockBytes, MADV_HUGEPAGE);
}

void UncachedFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kBlockBytes - filled_);
    std::memcpy(block_.get() + filled_, bytes.data(), count);
    bytes = bytes.subspan(count);
    filled_ += count;
    if (filled_ == kBlockBytes) write_block();
  }
}

void UncachedFile::write_block() {
  size_t written = 0;
  if (direct_.number() >= 0) {
    const ssize_t count = ::write(direct_.number(), block_.get(), kBlockBytes);
    // Some file systems refuse direct writes only now, with EINVAL.
    if (count < 0 && errno != EINVAL && errno != EINTR) {
      throw Error("cannot write {}: {}", path_.string(), system_cause());
    }
    written = std::max<ssize_t>(count, 0);
  }
  if (written < kBlockBytes) {
    direct_ = Descriptor();
    cached_.write(std::span(block_.get(), kBlockBytes).subspan(written));
  }
  filled_ = 0;
}

void UncachedFile::finish() {
  cached_.write(std::span(block_.get(), filled_));
  cached_.sync();
}

void UncachedFile::Release::operator()(std::byte* block) const {
  ::operator delete(block, kBlockAlignment);
}

}  // namespace lockstep
