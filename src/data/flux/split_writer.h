#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/flux/encoding.h"

namespace lockstep::flux_data {

/// What a shard is made from.
struct ShardSource {
  std::string name;
  std::string fingerprint;  ///< Changes when the content does.
};

/// The name of every generated shard's source.
constexpr const char* kSynthetic = "synthetic samples";

/// What shards hold.
struct Contents {
  int64_t shards = 0;
  int64_t samples = 0;
  std::array<int64_t, kEvalTimesteps> by_timestep{};
  /// Those of kArrays, and the same for all samples. Empty without any sample.
  std::vector<std::vector<int64_t>> shapes;
};

struct SplitReport {
  std::string split;
  Contents contents;
  int64_t kept_shards = 0;  ///< From an earlier start.
};

/// Fills a split's folder, shard by shard. Each whole shard gets a receipt that names its source,
/// and only a shard that fits its receipt is kept by a later start: no tar file can show by itself
/// that it holds every sample.
class SplitWriter {
 public:
  using AddSample = std::function<void(const StoredSample&)>;

  /// Shard i is to be made from sources[i]. Throws InputError if the folder holds other data.
  SplitWriter(Path root, std::string split, std::vector<ShardSource> sources);

  const Path& folder() const { return folder_; }
  bool has_shard(int64_t number) const { return held_[number].has_value(); }
  /// In the shards before this one, which must all be there.
  int64_t samples_before(int64_t number) const;

  void write_shard(int64_t number, const std::function<void(const AddSample&)>& add_samples);

  /// Lists the split in Energon's files, and lets training read it.
  SplitReport finish();

 private:
  void take_stock();
  void count_sample(const StoredSample& sample, Contents& contents);

  Path root_;
  std::string split_;
  Path folder_;
  std::vector<ShardSource> sources_;
  FileLock lock_;
  std::vector<std::optional<Contents>> held_;  ///< For each source.
  std::vector<std::vector<int64_t>> shapes_;
  int64_t kept_shards_ = 0;
};

}  // namespace lockstep::flux_data
