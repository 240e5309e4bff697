#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include "convert/megatron/writers.h"
#include "formats/dist_metadata.h"

namespace lockstep {
namespace {

/// Megatron stacks the layers when all of them have the same tensors.
bool are_layers_alike(const Staging& staging) {
  std::map<std::tuple<std::string, Shape, at::ScalarType>, int64_t> layers_with;
  for (int stage = 0; stage < staging.layout().pipeline; ++stage) {
    for (const StagedTensor& staged : staging.tensors_of(stage)) {
      if (staged.layer) ++layers_with[{staged.tensor.name, staged.tensor.shape, staged.dtype}];
    }
  }
  return std::ranges::all_of(layers_with,
                             [&](const auto& kind) { return kind.second == staging.layers(); });
}

/// The module of a projection's weight. Megatron's loader wants an `_extra_state` for each.
std::optional<std::string> module_with_extra_state(const std::string& key) {
  constexpr std::string_view kWeight = ".weight";
  if (!key.ends_with(kWeight)) return std::nullopt;
  std::string module = key.substr(0, key.size() - kWeight.size());
  const std::string_view own_name = std::string_view(module).substr(module.rfind('.') + 1);
  if (!own_name.starts_with("linear_") && own_name != "eh_proj") return std::nullopt;
  return module;
}

/// A rank's file of archives.
class DistcpFile {
 public:
  DistcpFile(const Path& folder, int64_t rank)
      : name_(fmt::format("__{}_0.distcp", rank)), file_(folder / name_) {}

  ArchivePlace add(const pickled::Value& root,
                   const std::function<void(TorchArchiveWriter&)>& write_storages = {}) {
    constexpr int64_t kAlignment = 64;
    const std::string gap((kAlignment - (size_ % kAlignment)) % kAlignment, '\0');
    file_.write(gap);
    TorchArchiveWriter archive(file_, root);
    if (write_storages) write_storages(archive);
    ArchivePlace place{name_, size_ + std::ssize(gap), archive.finish()};
    size_ = place.offset + place.length;
    return place;
  }

  void sync() { file_.sync(); }

 private:
  std::string name_;
  OutputFile file_;
  int64_t size_ = 0;
};

class DistWriter {
 public:
  DistWriter(const IterationContent& content, WeightReader& reader)
      : content_(content), reader_(reader), is_stacked_(are_layers_alike(content.staging)) {}

  void write(const Path& folder) {
    const std::vector<MegatronRank> ranks = content_.staging.ranks();
    for (int64_t index = 0; index < std::ssize(ranks); ++index) {
      DistcpFile file(folder, index);
      if (index == 0) write_shared(file);
      for (const StagedTensor& staged : content_.staging.tensors_of(ranks[index].pipeline)) {
        if (!staged.is_copy) write_own_chunks(staged, ranks[index], file);
      }
      file.sync();
    }
    // Megatron before 0.20 looks for the common state only here.
    OutputFile common(folder / kCommonFile);
    TorchArchiveWriter(common, pickled::dict(content_.common)).finish();
    common.sync();
    write_atomically(folder / kBackendFile,
                     R"({"sharded_backend": "torch_dist", "sharded_backend_version": 1, )"
                     R"("common_backend": "torch", "common_backend_version": 1})");
    write_atomically(folder / kDistMetadataFile, dump_dist_metadata(metadata_));
  }

 private:
  void write_shared(DistcpFile& file) {
    no_state_ = file.add(pickled::list({pickled::none()}));
    metadata_.objects[std::string(kCommonStateKey)] =
        file.add(pickled::list({pickled::dict(content_.common)}));
    for (const CarriedTensor& tensor : content_.carried) {
      const auto& [name, dtype, shape] = tensor.info;
      const ArchivePlace place =
          file.add(pickled_tensor(0, dtype, shape), [&](TorchArchiveWriter& archive) {
            archive.begin_storage();
            archive.append(tensor.read());
          });
      metadata_.tensors[std::string(kCarriedKeyPrefix) + name] = {
          dtype, shape, {{.offsets = Shape(shape.size()), .sizes = shape, .place = place}}};
    }
  }

  /// Of equal shards, the first rank's is stored.
  void write_own_chunks(const StagedTensor& staged, const MegatronRank& rank, DistcpFile& file) {
    const MegatronTensor& tensor = staged.tensor;
    if (rank.tensor >= staged.degree) return;
    for (const Box& box : shard_boxes(tensor, staged.degree, rank.tensor)) {
      const int64_t expert = box.rows.begin / tensor.matrix_rows();
      const int holder =
          tensor.stack() > 1 ? content_.staging.expert_rank(*tensor.spec, expert) : 0;
      if (holder == rank.expert) write_chunk(staged, box, file);
    }
  }

  void write_chunk(const StagedTensor& staged, const Box& box, DistcpFile& file) {
    const MegatronTensor& tensor = staged.tensor;
    std::string key = staged.prefix + tensor.name;
    // The axes that come before those of one matrix.
    Shape counts;
    Shape indices;
    if (staged.layer && is_stacked_) {
      counts.push_back(content_.staging.layers());
      indices.push_back(*staged.layer);
    } else if (staged.layer) {
      key = fmt::format("{}{}.{}", staged.prefix, *staged.layer, tensor.name);
    }
    Shape shape = counts;
    shape.insert(shape.end(), tensor.shape.begin(), tensor.shape.end());
    if (tensor.shape.size() == 3) {
      counts.push_back(tensor.stack());
      indices.push_back(box.rows.begin / tensor.matrix_rows());
    }

    DistChunk chunk{.offsets = indices, .sizes = Shape(indices.size(), 1)};
    chunk.offsets.push_back(box.rows.begin % tensor.matrix_rows());
    chunk.sizes.push_back(box.rows.size());
    if (tensor.shape.size() > 1) {
      chunk.offsets.push_back(box.columns.begin);
      chunk.sizes.push_back(box.columns.size());
    }
    chunk.place = file.add(
        pickled_tensor(0, staged.dtype, chunk.sizes),
        [&](TorchArchiveWriter& archive) { write_boxes(staged, {box}, reader_, archive); });
    metadata_.tensors.try_emplace(key, staged.dtype, shape).first->second.chunks.push_back(chunk);
    list_extra_state(key, indices, counts);
  }

  void list_extra_state(const std::string& key, const Shape& indices, const Shape& counts) {
    const std::optional<std::string> module = module_with_extra_state(key);
    if (!module) return;
    const std::string shard =
        counts.empty() ? "0_1"
                       : fmt::format("{}_{}", fmt::join(indices, "."), fmt::join(counts, "."));
    metadata_.objects[fmt::format("{}._extra_state/shard_{}", *module, shard)] = no_state_;
  }

  const IterationContent& content_;
  WeightReader& reader_;
  bool is_stacked_;
  DistMetadata metadata_;
  ArchivePlace no_state_;
};

}  // namespace

void write_dist_iteration(const Path& folder, const IterationContent& content,
                          WeightReader& reader) {
  DistWriter(content, reader).write(folder);
}

}  // namespace lockstep
