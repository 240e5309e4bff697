#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr mode_t kFilePermissions = 0666;

Descriptor open_for_writing(const Path& path, int flags) {
  std::error_code failure;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), failure);
  Descriptor descriptor(open(path.c_str(), O_CREAT | O_CLOEXEC | flags, kFilePermissions));
  if (descriptor.number() < 0) {
    throw Error("cannot write {}: {}", path.string(), failure ? failure.message() : system_cause());
  }
  return descriptor;
}

void sync_folder(const Path& folder) {
  const Descriptor descriptor = open_for_reading(folder.empty() ? "." : folder);
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor.number()) != 0 && errno != EINVAL) {
    throw Error("cannot write {}: {}", folder.string(), system_cause());
  }
}

/// Lets the disk take a large write while the next is prepared, and keeps a large file from filling
/// the page cache. These are only hints: whatever fails here fails again in sync().
void start_writeback(const Descriptor& file, off_t last_bytes) {
  constexpr off_t kLeastBytes = off_t{1} << 20;
  if (last_bytes < kLeastBytes) return;
  const off_t end = lseek(file.number(), 0, SEEK_CUR);
  sync_file_range(file.number(), end - last_bytes, last_bytes, SYNC_FILE_RANGE_WRITE);
  constexpr off_t kCachedBytes = off_t{128} << 20;
  if (end > kCachedBytes) posix_fadvise(file.number(), 0, end - kCachedBytes, POSIX_FADV_DONTNEED);
}

}  // namespace

Descriptor open_for_reading(const Path& path) {
  Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (descriptor.number() < 0) {
    throw InputError("cannot read {}: {}", path.string(), system_cause());
  }
  return descriptor;
}

std::string read_file(const Path& path, size_t most_bytes) {
  const Descriptor descriptor = open_for_reading(path);
  const auto require_within_limit = [&](size_t bytes) {
    if (bytes <= most_bytes) return;
    throw InputError("{} is too large: the limit for such a file is {} bytes; is it the right one?",
                     path.string(), with_commas(static_cast<int64_t>(most_bytes)));
  };
  // A pipe or a device has no size, so it is counted as it is read.
  if (struct stat status{}; fstat(descriptor.number(), &status) == 0) {
    require_within_limit(status.st_size);
  }
  std::string content;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = read(descriptor.number(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError("cannot read {}: {}", path.string(), system_cause());
    content.append(block.data(), count);
    require_within_limit(content.size());
  }
  return content;
}

void write_atomically(const Path& path, std::string_view content) {
  const Path draft = fmt::format("{}.{}.partial", path.string(), gettid());
  try {
    OutputFile file(draft);
    file.write(content);
    file.sync();
    publish(draft, path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

void publish(const Path& from, const Path& to) {
  // A folder cannot be renamed over another, so the old one steps aside until the new one is there.
  const Path replaced = to.string() + ".lockstep-replaced";
  const bool is_folder = std::filesystem::is_directory(from);
  if (is_folder) sync_folder(from);
  if (is_folder && std::filesystem::exists(to)) {
    std::filesystem::remove_all(replaced);
    std::filesystem::rename(to, replaced);
  }
  if (rename(from.c_str(), to.c_str()) != 0) {
    throw Error("cannot rename {} to {}: {}", from.string(), to.string(), system_cause());
  }
  sync_folder(to.parent_path());
  if (is_folder) std::filesystem::remove_all(replaced);
}

Path cache_folder() {
  if (const auto chosen = nonempty_variable("LOCKSTEP_CACHE")) return *chosen;
  if (const auto caches = nonempty_variable("XDG_CACHE_HOME")) return Path(*caches) / "lockstep";
  if (const auto home = nonempty_variable("HOME")) return Path(*home) / ".cache" / "lockstep";
  throw Error("there is no cache folder because HOME is not set; set LOCKSTEP_CACHE to one");
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "lockstep-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    throw Error("cannot make {}: {}", pattern, system_cause());
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code left_for_the_system_to_remove;
  std::filesystem::remove_all(path_, left_for_the_system_to_remove);
}

Descriptor::Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

OutputFile::OutputFile(Path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(open_for_writing(path_, O_WRONLY | (mode == Mode::append ? O_APPEND : O_TRUNC))) {
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot write {}: {}", path_.string(), system_cause());
    bytes = bytes.subspan(count);
    start_writeback(descriptor_, count);
  }
}

void OutputFile::sync() {
  if (fsync(descriptor_.number()) != 0) {
    throw Error("cannot write {}: {}", path_.string(), system_cause());
  }
}

MappedFile::MappedFile(Path path) : path_(std::move(path)) {
  const Descriptor descriptor = open_for_reading(path_);
  struct stat status{};
  if (fstat(descriptor.number(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw InputError("cannot read {}: it is not a regular file", path_.string());
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor.number(), 0);
  if (address == MAP_FAILED) throw InputError("cannot map {}: {}", path_.string(), system_cause());
  bytes_ = {static_cast<std::byte*>(address), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : path_(std::move(other.path_)), bytes_(std::exchange(other.bytes_, {})) {}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

void MappedFile::release_pages() const {
  if (!bytes_.empty()) madvise(bytes_.data(), bytes_.size(), MADV_DONTNEED);
}

Claim try_to_lock(const Path& path) {
  Claim claim{.descriptor = open_for_writing(path, O_RDWR)};
  if (flock(claim.descriptor.number(), LOCK_EX | LOCK_NB) == 0) return claim;
  claim.is_held_elsewhere = errno == EWOULDBLOCK;
  if (!claim.is_held_elsewhere) claim.why_unlocked = system_cause();
  return claim;
}

FileLock::FileLock(const Path& path) : descriptor_(open_for_writing(path, O_RDWR)) {
  while (flock(descriptor_.number(), LOCK_EX) != 0) {
    if (errno != EINTR) throw Error("cannot lock {}: {}", path.string(), system_cause());
  }
}

}  // namespace lockstep
