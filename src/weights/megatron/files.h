#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "formats/torch_archive.h"
#include "plan/param.h"
#include "recipe/node.h"
#include "weights/account.h"
#include "weights/megatron/rule.h"

// What a Megatron checkpoint holds, without knowing the model. Faults throw InputError.

namespace lockstep {

constexpr std::string_view kTrackerFile = "latest_checkpointed_iteration.txt";
constexpr std::string_view kReleaseFolder = "release";
constexpr std::string_view kDistMetadataFile = ".metadata";
constexpr std::string_view kBackendFile = "metadata.json";
constexpr std::string_view kCommonFile = "common.pt";
constexpr std::string_view kCommonStateKey = "common_state/shard_0_1";
constexpr std::string_view kLegacyFile = "model_optim_rng.pt";

struct MegatronLayout {
  int tensor = 1;
  int pipeline = 1;
  int chunks = 1;  ///< Virtual stages on each pipeline rank.
  int expert = 1;
};

struct MegatronRank {
  int tensor = 0;
  int pipeline = 0;
  int expert = 0;
};

Json to_json(const MegatronLayout& layout);

/// The name of a rank's folder in the legacy format.
std::string rank_folder(const MegatronLayout& layout, const MegatronRank& rank);

/// A piece of a tensor, as one rank saved it.
struct MegatronShard {
  const MappedFile* file = nullptr;
  at::ScalarType dtype = at::kFloat;
  Shape shape;
  // torch_dist says where it lies in the tensor, and gives it an archive of its own.
  Shape offsets;
  std::span<const std::byte> archive;
  // In the legacy format its place follows from the rank.
  MegatronRank rank;
  std::optional<ArchivedTensor> tensor;
};

struct MegatronEntry {
  at::ScalarType dtype = at::kFloat;
  Shape shape;  ///< In the legacy format, that of the first shard.
  std::vector<MegatronShard> shards;
};

struct MegatronFiles {
  MegatronFormat format = MegatronFormat::torch_dist;
  Json args;                                     ///< As `read_megatron_args` gives them.
  MegatronLayout layout;                         ///< Of legacy files.
  Json known_layout;                             ///< For people: the degrees that the files reveal.
  std::map<std::string, MegatronEntry> tensors;  ///< Layers are numbered through the whole model.
  LeftOut left_out;
  int64_t entries = 0;
  std::deque<MappedFile> files;
};

/// `folder` itself if it is one iteration; else the latest iteration in it.
std::optional<Path> find_megatron(const Path& folder);

MegatronFormat megatron_format(const Path& iteration);

/// The numbers, flags and texts among the arguments of the run that saved it. Empty without any.
Json read_megatron_args(const Path& iteration);

/// Checks that every file is there and long enough, and reads no tensor.
MegatronFiles open_megatron(const Path& iteration);

/// Reads no element.
ArchivedTensor open_shard(const MegatronShard& shard);

void verify_storage(const MappedFile& file, const ZipMember& storage);

/// Adds the file's name to the InputError that `action` throws.
template <typename Action>
auto while_reading(const Path& file, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError("cannot read {}: {}; if it is damaged, copy it again", file.string(),
                     error.what());
  }
}

}  // namespace lockstep
