#include "weights/megatron/files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <sstream>

#include "weights/megatron/formats.h"

namespace lockstep {
namespace {

bool is_iteration(const Path& folder) {
  return std::filesystem::is_directory(folder) &&
         (has_dist_files(folder) || has_legacy_ranks(folder));
}

Path tracked_iteration(const Path& root) {
  std::string word;
  std::istringstream(read_file(root / kTrackerFile)) >> word;
  int64_t number = -1;
  const char* end = word.data() + word.size();
  if (std::from_chars(word.data(), end, number).ptr != end) number = -1;
  const Path iteration = root / (number >= 0 ? fmt::format("iter_{:07}", number) : word);
  if ((number >= 0 || word == kReleaseFolder) && is_iteration(iteration)) return iteration;
  throw InputError("{} says '{}', but there is no such checkpoint beside it; name one iteration",
                   (root / kTrackerFile).string(), word.substr(0, 40));
}

}  // namespace

Json to_json(const MegatronLayout& layout) {
  return {{"tensor", layout.tensor},
          {"pipeline", layout.pipeline},
          {"chunks", layout.chunks},
          {"expert", layout.expert}};
}

std::string rank_folder(const MegatronLayout& layout, const MegatronRank& rank) {
  std::string name = fmt::format("mp_rank_{:02}", rank.tensor);
  if (layout.pipeline > 1) name += fmt::format("_{:03}", rank.pipeline);
  if (layout.expert > 1) name += fmt::format("_{:03}", rank.expert);
  return name;
}

std::optional<std::string> left_out_as(std::string_view key) {
  const bool is_optimizer = key.starts_with("optimizer") || key.starts_with("chained_") ||
                            key.starts_with("opt_param_scheduler");
  if (is_optimizer) return kOptimizerState;
  if (key.find("_extra_state") != std::string_view::npos) return "_extra_state";
  if (key.starts_with("rng_state")) return "random state";
  if (key.starts_with("rerun_state_machine")) return kRunState;
  return std::nullopt;
}

Json args_in(const PickleValue& state) {
  Json args = Json::object();
  const std::optional<PickleValue> saved = state.find("args");
  if (!saved || saved->kind() == PickleValue::Kind::none) return args;
  for (const auto& [name, value] : saved->entries()) {
    if (Json plain = value.plain(); !plain.is_null()) args[std::string(name)] = std::move(plain);
  }
  return args;
}

std::optional<Path> find_megatron(const Path& folder) {
  if (!std::filesystem::is_directory(folder)) return std::nullopt;
  if (is_iteration(folder)) return folder;
  if (std::filesystem::exists(folder / kTrackerFile)) return tracked_iteration(folder);
  for (const Path& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.filename();
    if ((name != kReleaseFolder && !name.starts_with("iter_")) || !is_iteration(entry)) continue;
    throw InputError("{} has no {} to say which iteration is complete; name one, such as {}",
                     folder.string(), kTrackerFile, entry.string());
  }
  return std::nullopt;
}

MegatronFormat megatron_format(const Path& iteration) {
  return has_dist_files(iteration) ? MegatronFormat::torch_dist : MegatronFormat::legacy;
}

Json read_megatron_args(const Path& iteration) {
  return has_dist_files(iteration) ? read_dist_args(iteration) : read_legacy_args(iteration);
}

MegatronFiles open_megatron(const Path& iteration) {
  return has_dist_files(iteration) ? open_dist(iteration) : open_legacy(iteration);
}

ArchivedTensor open_shard(const MegatronShard& shard) {
  if (shard.tensor) return *shard.tensor;
  return while_reading(shard.file->path(), [&] {
    const TorchArchive archive(shard.archive);
    ArchivedTensor tensor = archive.tensor(archive.root());
    const bool is_as_listed = tensor.dtype == shard.dtype &&
                              checked_elements(tensor.shape) == checked_elements(shard.shape);
    if (is_as_listed) return tensor;
    throw InputError("it has a tensor of {} {} where {} lists one of {} {}",
                     torch_name(tensor.dtype), tensor.shape, kDistMetadataFile,
                     torch_name(shard.dtype), shard.shape);
  });
}

void verify_storage(const MappedFile& file, const ZipMember& storage) {
  constexpr size_t kBlockBytes = 32 << 20;
  if (storage.crc == 0) return;
  uint32_t crc = 0;
  for (std::span<const std::byte> rest = storage.bytes; !rest.empty();) {
    const size_t block = std::min(kBlockBytes, rest.size());
    crc = zip_crc(rest.first(block), crc);
    rest = rest.subspan(block);
    if (!rest.empty()) file.release_pages();
  }
  if (crc == storage.crc) return;
  throw InputError(
      "{} is damaged: the {} bytes from offset {} do not match their CRC; copy it again",
      file.path().string(), storage.bytes.size(), storage.bytes.data() - file.bytes().data());
}

}  // namespace lockstep
