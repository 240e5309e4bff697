#include "weights/megatron/reader.h"

#include <ATen/ATen.h>

#include <utility>

namespace lockstep {
namespace {

/// The file's own memory, if it is in order and aligned.
at::Tensor whole_shard(const MegatronShard& shard) {
  const ArchivedTensor stored = open_shard(shard);
  verify_storage(*shard.file, stored.storage);
  const size_t element_bytes = c10::elementSize(stored.dtype);
  auto* start =
      const_cast<std::byte*>(stored.storage.bytes.data()) + (stored.offset * element_bytes);
  const at::Tensor view = at::from_blob(start, stored.shape, stored.strides, stored.dtype);
  if (view.is_contiguous() && reinterpret_cast<uintptr_t>(start) % element_bytes == 0) {
    return view.view(shard.shape);
  }
  const at::Tensor copy = at::empty({view.numel(), 1}, stored.dtype);
  stored.read(1, {{0, copy.numel()}, {0, 1}}, copy);
  return copy.view(shard.shape);
}

at::Tensor read_carried(const std::string& key, const MegatronEntry& entry) {
  if (checked_elements(entry.shape) == 0) return at::empty(entry.shape, entry.dtype);
  entry.shards.front().file->release_pages();
  at::Tensor first;
  for (const MegatronShard& shard : entry.shards) {
    const bool is_whole = shard.shape == entry.shape && shard.dtype == entry.dtype;
    if (is_whole && !first.defined()) {
      first = whole_shard(shard);
    } else if (!is_whole || !same_bits(first, whole_shard(shard))) {
      throw InputError("'{}' can be carried along only if every rank has it whole, but {} does not",
                       key, shard.file->path().string());
    }
  }
  return first;
}

}  // namespace

MegatronReader::MegatronReader(Path iteration, const Declarations& model, const NameMap& names)
    : iteration_(std::move(iteration)),
      files_(std::make_shared<MegatronFiles>(open_megatron(iteration_))),
      placement_(place_shards(iteration_, *files_, model, names)) {
  for (const auto& [key, name] : placement_.carried) {
    const MegatronEntry& entry = files_->tensors.at(key);
    carried_.push_back({.info = {name, entry.dtype, entry.shape}, .read = [files = files_, key] {
                          return read_carried(key, files->tensors.at(key));
                        }});
  }
  carried_ = in_order(std::move(carried_), iteration_);
}

const ArchivedTensor& MegatronReader::opened(const MegatronShard& shard) {
  if (const auto found = opened_.find(&shard); found != opened_.end()) return found->second;
  ArchivedTensor tensor = open_shard(shard);
  if (!verified_.contains(tensor.storage.bytes.data())) verify_storage(*shard.file, tensor.storage);
  verified_.insert(tensor.storage.bytes.data());
  return opened_.emplace(&shard, std::move(tensor)).first->second;
}

void MegatronReader::read_piece(const ShardPiece& piece, const Box& wanted,
                                const at::Tensor& into) {
  const Box& held = piece.run.box;
  if (intersection(held, wanted).elements() == 0) return;
  const ArchivedTensor& tensor = opened(*piece.shard);
  for (const Box& chunk : row_chunks({intersection(held.rows, wanted.rows), held.columns})) {
    const Box overlap = intersection(chunk, wanted);
    const Box in_shard{shifted(overlap.rows, piece.run.first_row - held.rows.begin),
                       shifted(overlap.columns, -held.columns.begin)};
    tensor.read(held.columns.size(), in_shard, part_of(into, wanted, overlap));
    piece.shard->file->release_pages();
  }
}

void MegatronReader::read(const ParamSpec& spec, const Box& box, const at::Tensor& into) {
  for (const ShardPiece& piece : placement_.params.at(spec.name).pieces) {
    read_piece(piece, box, into);
  }
}

at::ScalarType MegatronReader::dtype(const ParamSpec& spec) const {
  const std::vector<ShardPiece>& pieces = placement_.params.at(spec.name).pieces;
  at::ScalarType widest = pieces.front().shard->dtype;
  for (const ShardPiece& piece : pieces) widest = at::promoteTypes(widest, piece.shard->dtype);
  return widest;
}

bool MegatronReader::agrees(const ParamSpec& spec, const ShardPiece& repeat) {
  const at::ScalarType common = at::promoteTypes(dtype(spec), repeat.shard->dtype);
  for (const Box& chunk : row_chunks(repeat.run.box)) {
    const at::Tensor pair = at::empty({2, chunk.rows.size(), chunk.columns.size()}, common);
    read(spec, chunk, pair[0]);
    read_piece(repeat, chunk, pair[1]);
    if (!same_bits(pair[0], pair[1])) return false;
  }
  return true;
}

void MegatronReader::require_equal_copies(const ParamSpec& spec) {
  for (const ShardPiece& copy : placement_.params.at(spec.name).copies) {
    if (agrees(spec, copy)) continue;
    throw InputError(
        "in {}, the output layer differs from the embedding, but the model keeps one tensor for "
        "both; if they were trained apart, set `tie_word_embeddings` to false in the config",
        copy.shard->file->path().string());
  }
}

void MegatronReader::require_equal_replicas(const ParamSpec& spec) {
  for (const ShardPiece& replica : placement_.params.at(spec.name).replicas) {
    if (agrees(spec, replica)) continue;
    throw InputError(
        "{} has other values for {} than the ranks before it, though all must have the same; the "
        "files are from different runs, or the ranks drifted apart in training",
        replica.shard->file->path().string(), spec.name);
  }
}

}  // namespace lockstep
