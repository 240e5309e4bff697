#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

using Path = std::filesystem::path;

/// The whole file. Throws InputError with the path and the cause, or if it exceeds `most_bytes`.
std::string read_file(const Path& path, size_t most_bytes = SIZE_MAX);

/// Replaces the file, or leaves it as it was. Makes missing parent folders.
void write_atomically(const Path& path, std::string_view content);

/// Renames a finished file or folder into place, durably. A folder at `to` is replaced.
void publish(const Path& from, const Path& to);

/// The user's cache folder: $LOCKSTEP_CACHE, else `lockstep` in $XDG_CACHE_HOME or ~/.cache.
Path cache_folder();

/// A new folder among the system's temporary files, which is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

/// An open file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// Throws InputError with the path and the cause.
Descriptor open_for_reading(const Path& path);

/// An unbuffered file in which every failed write throws, naming the path and the cause.
class OutputFile {
 public:
  enum class Mode : uint8_t { replace, append };

  /// Makes missing parent folders.
  explicit OutputFile(Path path, Mode mode = Mode::replace);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// Returns once everything written is on the disk.
  void sync();

 private:
  Path path_;
  Descriptor descriptor_;
};

/// A read-only memory map of a whole file. Throws InputError with the path and the cause.
class MappedFile {
 public:
  explicit MappedFile(Path path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  const Path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// Drops the pages read so far from this process's resident set; they stay readable.
  void release_pages() const;

 private:
  Path path_;
  std::span<std::byte> bytes_;
};

/// The outcome of asking for an exclusive lock without waiting. The lock ends with `descriptor`.
struct Claim {
  Descriptor descriptor;
  bool is_held_elsewhere = false;
  std::string why_unlocked;  ///< Empty unless the file system has no locks.
};

/// Makes the file if need be, and throws Error if it cannot.
Claim try_to_lock(const Path& path);

/// An exclusive lock between processes or threads, which ends when its holder does.
class FileLock {
 public:
  /// Waits for the lock.
  explicit FileLock(const Path& path);

 private:
  Descriptor descriptor_;
};

}  // namespace lockstep
