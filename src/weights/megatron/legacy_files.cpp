#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>
#include <utility>

#include "weights/megatron/formats.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

constexpr std::string_view kRankPrefix = "mp_rank_";
constexpr std::string_view kLayersKey = "decoder.layers.";
constexpr std::string_view kModelKey = "model";
constexpr int kLargestNumber = 99'999;

/// Takes a small number from the start of the text.
std::optional<int> take_number(std::string_view& text) {
  int number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  if (number < 0 || number > kLargestNumber) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

/// The one to three numbers in the name of each rank's folder.
std::map<Path, std::vector<int>> list_rank_folders(const Path& iteration) {
  std::map<Path, std::vector<int>> folders;
  for (const Path& folder : std::filesystem::directory_iterator(iteration)) {
    const std::string name = folder.filename();
    if (!name.starts_with(kRankPrefix)) continue;
    std::string_view rest = std::string_view(name).substr(kRankPrefix.size());
    std::vector<int> numbers;
    while (const std::optional<int> number = take_number(rest)) {
      numbers.push_back(*number);
      if (rest.starts_with('_')) rest.remove_prefix(1);
    }
    if (rest.empty() && !numbers.empty() && numbers.size() <= 3) folders[folder] = numbers;
  }
  return folders;
}

/// A key, in the parts before and after the number of its layer.
struct LayerKey {
  std::string before;
  std::optional<int> layer;
  std::string after;
};

LayerKey split_at_layer(std::string_view key) {
  const size_t start = key.find(kLayersKey);
  if (start == std::string_view::npos) return {std::string(key)};
  std::string_view rest = key.substr(start + kLayersKey.size());
  const std::optional<int> layer = take_number(rest);
  return {std::string(key.substr(0, start + kLayersKey.size())), layer, std::string(rest)};
}

/// One rank's file.
struct LegacyRank {
  struct Tensor {
    int chunk = 0;
    LayerKey key;
    ArchivedTensor stored;
  };

  const MappedFile* file = nullptr;
  std::vector<int> numbers;
  Json iteration;
  std::vector<Tensor> tensors;
  MegatronRank rank;
};

/// Of `model`, or of `model0`, `model1` and so on.
std::optional<int> chunk_of_key(std::string_view key) {
  if (!key.starts_with(kModelKey)) return std::nullopt;
  key.remove_prefix(kModelKey.size());
  const int chunk = take_number(key).value_or(0);
  return key.empty() ? std::optional(chunk) : std::nullopt;
}

void read_chunk(const TorchArchive& archive, const PickleValue& model, int chunk, LegacyRank& rank,
                MegatronFiles& files) {
  for (const auto& [key, value] : model.entries()) {
    ++files.entries;
    if (const std::optional<std::string> kind = left_out_as(key)) {
      ++files.left_out[*kind];
    } else if (value.kind() == PickleValue::Kind::none) {
      ++files.left_out["empty entries"];
    } else if (is_pickled_tensor(value)) {
      rank.tensors.push_back({chunk, split_at_layer(key), archive.tensor(value)});
    } else {
      throw InputError("'{}' is no plain tensor, so this is not a Megatron-Core model", key);
    }
  }
}

void read_rank(LegacyRank& rank, MegatronFiles& files) {
  const TorchArchive archive(rank.file->bytes());
  for (const auto& [key, value] : archive.root().entries()) {
    if (const std::optional<int> chunk = chunk_of_key(key)) {
      read_chunk(archive, value, *chunk, rank, files);
      files.layout.chunks = std::max(files.layout.chunks, *chunk + 1);
      continue;
    }
    if (key == "iteration") rank.iteration = value.plain();
    const std::optional<std::string> kind = left_out_as(key);
    const int64_t tensors = std::ranges::count_if(value.reachable(), is_pickled_tensor);
    if (!kind && tensors > 0 && key != "args") {
      throw InputError("its entry '{}' has {} tensors that belong to no model or optimizer", key,
                       tensors);
    }
    files.entries += std::max<int64_t>(1, tensors);
    files.left_out[kind.value_or(kRunState)] += std::max<int64_t>(1, tensors);
  }
  rank.file->release_pages();
}

int degree_in_args(const Json& args, const char* key) {
  const Json degree = args.value(key, Json());
  return degree.is_number_integer() && degree > 0 && degree <= kLargestNumber ? degree.get<int>()
                                                                              : 1;
}

/// With two numbers in a folder's name, the second is the pipeline's or the experts'. Only the
/// last stage of a pipeline has the final norm.
bool second_number_is_expert(const std::vector<LegacyRank>& ranks, const Json& args) {
  if (args.contains("pipeline_model_parallel_size")) {
    return degree_in_args(args, "pipeline_model_parallel_size") == 1;
  }
  const auto has_key = [&](std::string_view ending) {
    return std::ranges::any_of(ranks.front().tensors, [&](const LegacyRank::Tensor& tensor) {
      return tensor.key.before.ends_with(ending);
    });
  };
  return has_key("word_embeddings.weight") && has_key("decoder.final_layernorm.weight");
}

void settle_ranks(std::vector<LegacyRank>& ranks, MegatronFiles& files) {
  MegatronLayout& layout = files.layout;
  layout.tensor = degree_in_args(files.args, "tensor_model_parallel_size");
  layout.pipeline = degree_in_args(files.args, "pipeline_model_parallel_size");
  layout.expert = degree_in_args(files.args, "expert_model_parallel_size");
  const bool is_expert = second_number_is_expert(ranks, files.args);
  for (LegacyRank& saved : ranks) {
    std::vector<int> numbers = saved.numbers;
    if (numbers.size() == 2 && is_expert) numbers.insert(numbers.begin() + 1, 0);
    numbers.resize(3);
    saved.rank = {numbers[0], numbers[1], numbers[2]};
    layout.tensor = std::max(layout.tensor, saved.rank.tensor + 1);
    layout.pipeline = std::max(layout.pipeline, saved.rank.pipeline + 1);
    layout.expert = std::max(layout.expert, saved.rank.expert + 1);
  }
}

void require_one_save(const Path& iteration, const std::vector<LegacyRank>& ranks,
                      const MegatronLayout& layout) {
  const LegacyRank& first = ranks.front();
  for (const LegacyRank& saved : ranks) {
    const std::string name = saved.file->path().parent_path().filename();
    if (saved.iteration == first.iteration && saved.numbers.size() == first.numbers.size())
      continue;
    throw InputError("in {}, {} is from another save or layout than {}; copy the checkpoint again",
                     iteration.string(), name, rank_folder(layout, first.rank));
  }
}

void require_all_ranks(const Path& iteration, const std::vector<LegacyRank>& ranks,
                       const MegatronFiles& files) {
  constexpr size_t kMostListed = 10'000;
  const MegatronLayout& layout = files.layout;
  // Where experts have a tensor degree of their own, some pairs of ranks do not exist.
  const Json expert_tensor = files.args.value("expert_tensor_parallel_size", Json(layout.tensor));
  if (layout.expert > 1 && expert_tensor != layout.tensor) return;

  std::set<std::string> present;
  for (const LegacyRank& saved : ranks) present.insert(rank_folder(layout, saved.rank));
  std::vector<std::string> missing;
  const int64_t per_stage = int64_t{layout.tensor} * layout.expert;
  for (int64_t rank = 0; rank < per_stage * layout.pipeline && missing.size() < kMostListed;
       ++rank) {
    std::string name =
        rank_folder(layout, {.tensor = static_cast<int>(rank % layout.tensor),
                             .pipeline = static_cast<int>(rank / per_stage),
                             .expert = static_cast<int>(rank % per_stage / layout.tensor)});
    if (!present.contains(name)) missing.push_back(std::move(name));
  }
  if (missing.empty()) return;
  throw InputError("{} lacks the files of some ranks:{}\nCopy the checkpoint again",
                   iteration.string(), list_some("missing folders", missing));
}

/// The first layer of each (chunk, stage). They are counted, because splits can be uneven.
std::map<std::pair<int, int>, int64_t> first_layers(const std::vector<LegacyRank>& ranks) {
  std::map<std::pair<int, int>, int64_t> layers;
  for (const LegacyRank& saved : ranks) {
    for (const LegacyRank::Tensor& tensor : saved.tensors) {
      int64_t& count = layers[{tensor.chunk, saved.rank.pipeline}];
      count = std::max<int64_t>(count, tensor.key.layer.value_or(-1) + 1);
    }
  }
  int64_t before = 0;
  for (auto& [stage, count] : layers) before += std::exchange(count, before);
  return layers;
}

void add_shards(std::vector<LegacyRank>& ranks, MegatronFiles& files) {
  const std::map<std::pair<int, int>, int64_t> first = first_layers(ranks);
  for (LegacyRank& saved : ranks) {
    for (auto& [chunk, key, stored] : saved.tensors) {
      const std::string number =
          key.layer ? std::to_string(first.at({chunk, saved.rank.pipeline}) + *key.layer) : "";
      MegatronEntry& entry =
          files.tensors.try_emplace(key.before + number + key.after, stored.dtype, stored.shape)
              .first->second;
      entry.shards.push_back({.file = saved.file,
                              .dtype = stored.dtype,
                              .shape = stored.shape,
                              .rank = saved.rank,
                              .tensor = stored});
    }
    saved.tensors = {};
  }
}

}  // namespace

bool has_legacy_ranks(const Path& folder) { return !list_rank_folders(folder).empty(); }

Json read_legacy_args(const Path& iteration) {
  const MappedFile file(list_rank_folders(iteration).begin()->first / kLegacyFile);
  return while_reading(file.path(), [&] { return args_in(TorchArchive(file.bytes()).root()); });
}

MegatronFiles open_legacy(const Path& iteration) {
  MegatronFiles files{.format = MegatronFormat::legacy, .args = read_legacy_args(iteration)};
  std::vector<LegacyRank> ranks;
  for (const auto& [folder, numbers] : list_rank_folders(iteration)) {
    ranks.push_back({.file = &files.files.emplace_back(folder / kLegacyFile), .numbers = numbers});
    while_reading(folder / kLegacyFile, [&] { read_rank(ranks.back(), files); });
    if (std::filesystem::exists(folder / "distrib_optim.pt")) {
      ++files.entries;
      ++files.left_out[kOptimizerState];
    }
  }
  settle_ranks(ranks, files);
  require_one_save(iteration, ranks, files.layout);
  require_all_ranks(iteration, ranks, files);
  add_shards(ranks, files);
  files.known_layout = to_json(files.layout);
  return files;
}

}  // namespace lockstep
