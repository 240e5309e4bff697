#include <fmt/format.h>

#include <vector>

#include "convert/megatron/writers.h"

namespace lockstep {
namespace {

/// Layers are numbered within their chunk, and experts within their rank.
std::string legacy_key(const Staging& staging, const StagedTensor& staged,
                       const MegatronRank& rank) {
  const MegatronTensor& tensor = staged.tensor;
  const int64_t local_expert =
      tensor.expert ? *tensor.expert % (tensor.spec->stack() / staging.layout().expert) : 0;
  if (!staged.layer) return staged.prefix + tensor.numbered(local_expert);
  const int64_t first = staging.layers_of(rank.pipeline, staged.chunk).begin;
  return fmt::format("{}{}.{}", staged.prefix, *staged.layer - first,
                     tensor.numbered(local_expert));
}

void write_legacy_rank(const Path& path, const IterationContent& content, const MegatronRank& rank,
                       WeightReader& reader) {
  const Staging& staging = content.staging;
  std::vector<const StagedTensor*> own;
  std::vector<pickled::Entries> chunks(staging.layout().chunks);
  int64_t storages = 0;
  for (const StagedTensor& staged : staging.tensors_of(rank.pipeline)) {
    const MegatronTensor& tensor = staged.tensor;
    if (tensor.expert && staging.expert_rank(*tensor.spec, *tensor.expert) != rank.expert) continue;
    own.push_back(&staged);
    chunks[staged.chunk].emplace_back(
        pickled::text(legacy_key(staging, staged, rank)),
        pickled_tensor(storages++, staged.dtype, shard_shape(tensor, staged.degree)));
  }
  const auto carried = rank.pipeline == 0 ? content.carried : Carried();
  for (const CarriedTensor& tensor : carried) {
    chunks.front().emplace_back(pickled::text(std::string(kCarriedKeyPrefix) + tensor.info.name),
                                pickled_tensor(storages++, tensor.info.dtype, tensor.info.shape));
  }
  pickled::Entries state = content.common;
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    const std::string key = chunks.size() == 1 ? "model" : fmt::format("model{}", chunk);
    state.emplace_back(pickled::text(key), pickled::dict(chunks[chunk]));
  }

  OutputFile file(path);
  TorchArchiveWriter archive(file, pickled::dict(state));
  for (const StagedTensor* staged : own) {
    const int64_t shard = rank.tensor % staged->degree;
    write_boxes(*staged, shard_boxes(staged->tensor, staged->degree, shard), reader, archive);
  }
  for (const CarriedTensor& tensor : carried) {
    archive.begin_storage();
    archive.append(tensor.read());
  }
  archive.finish();
  file.sync();
}

}  // namespace

void write_legacy_iteration(const Path& folder, const IterationContent& content,
                            WeightReader& reader) {
  for (const MegatronRank& rank : content.staging.ranks()) {
    // Publishing a file also syncs the folder that it is in.
    const Path path = folder / rank_folder(content.staging.layout(), rank) / kLegacyFile;
    const Path unfinished = path.string() + ".partial";
    write_legacy_rank(unfinished, content, rank, reader);
    publish(unfinished, path);
  }
}

}  // namespace lockstep
