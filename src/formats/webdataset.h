#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"
#include "formats/tar.h"

// A WebDataset shard is a tar file in which a sample is consecutive members named KEY.FIELD, the
// key ending at the first dot of the base name. Energon's index, `SHARD.idx`, holds the offset of
// each sample's first header and then of the end, as 64-bit numbers.

namespace lockstep {

struct WebSample {
  std::string key;
  std::map<std::string, std::string, std::less<>> fields;
};

/// Random access to a whole shard. It holds no open file, and is safe to share among threads.
class WebShard {
 public:
  /// Without an index that fits, it lists the members and keeps the result in the user's cache.
  /// Throws InputError if the shard is half-written or damaged.
  explicit WebShard(Path path);

  /// Nothing unless the shard is whole and has an index that fits.
  static std::optional<WebShard> if_indexed(const Path& path);

  const Path& path() const { return path_; }
  int64_t size() const { return std::ssize(offsets_) - 1; }

  /// Throws InputError, which does not name the place. A sample may take 1 GiB.
  WebSample at(int64_t index) const;

 private:
  WebShard(Path path, std::vector<uint64_t> offsets)
      : path_(std::move(path)), offsets_(std::move(offsets)) {}

  Path path_;
  std::vector<uint64_t> offsets_;
};

/// The shard gets its name, and its index, only in `finish`.
class WebShardWriter {
 public:
  using Fields = std::vector<std::pair<std::string_view, std::string_view>>;

  explicit WebShardWriter(Path path);
  WebShardWriter(const WebShardWriter&) = delete;
  WebShardWriter& operator=(const WebShardWriter&) = delete;
  ~WebShardWriter();

  /// The members' names are changed where a reader would otherwise cut the key short, merge the
  /// sample with the one before, or unpack it elsewhere.
  void add(std::string_view key, const Fields& fields);
  int64_t size() const { return std::ssize(offsets_) - 1; }
  void finish();

 private:
  Path path_;
  Path draft_;
  TarWriter tar_;
  std::vector<uint64_t> offsets_{0};
  std::string last_key_;
};

Path index_of_shard(const Path& shard);

}  // namespace lockstep
