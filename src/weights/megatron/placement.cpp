#include "weights/megatron/placement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "plan/degrees.h"
#include "weights/carried.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

/// The boxes that a chunk has of one layer's tensor, and how many of its rows come before them.
std::pair<std::vector<Box>, int64_t> chunk_boxes(const MegatronTensor& tensor,
                                                 const MegatronShard& chunk,
                                                 std::optional<int64_t> stacked_layer) {
  size_t axis = 0;
  const auto next_axis = [&](bool exists) {
    if (!exists) return Range{0, 1};
    ++axis;
    return shifted({0, chunk.shape[axis - 1]}, chunk.offsets[axis - 1]);
  };
  const Range layers = next_axis(stacked_layer.has_value());
  const Range experts = next_axis(tensor.shape.size() == 3);
  const Range rows = next_axis(true);
  const Range columns = next_axis(tensor.shape.size() > 1);
  const int64_t layer = stacked_layer.value_or(0);
  if (layer < layers.begin || layer >= layers.end) return {};
  std::vector<Box> boxes;
  for (int64_t expert = experts.begin; expert < experts.end; ++expert) {
    boxes.push_back({shifted(rows, expert * tensor.matrix_rows()), columns});
  }
  return {std::move(boxes), (layer - layers.begin) * experts.size() * rows.size()};
}

/// Sorts the pieces, and moves those that repeat a box to the replicas.
void set_replicas_apart(PlacedParam& param) {
  std::ranges::stable_sort(param.pieces, {}, [](const ShardPiece& piece) {
    return std::pair(piece.run.box.rows.begin, piece.run.box.columns.begin);
  });
  std::vector<ShardPiece> distinct;
  for (const ShardPiece& piece : param.pieces) {
    const bool repeats = !distinct.empty() && distinct.back().run.box == piece.run.box;
    (repeats ? param.replicas : distinct).push_back(piece);
  }
  param.pieces = std::move(distinct);
}

bool cover_once(const std::vector<ShardPiece>& sorted, const ParamSpec& spec) {
  int64_t covered = 0;
  for (auto piece = sorted.begin(); piece != sorted.end(); ++piece) {
    const Box& box = piece->run.box;
    covered += box.elements();
    for (auto later = piece + 1; later != sorted.end(); ++later) {
      if (later->run.box.rows.begin >= box.rows.end) break;
      if (intersection(later->run.box, box).elements() > 0) return false;
    }
  }
  return covered == spec.elements();
}

class ShardPlacer {
 public:
  ShardPlacer(const Path& iteration, const MegatronFiles& files, const Declarations& model)
      : iteration_(iteration), files_(files), model_(model), mismatches_(model) {}

  MegatronPlacement place_all(const NameMap& names) {
    for (const ParamSpec& spec : model_.params) place_param(spec, megatron_rule_of(spec, names));
    for (const auto& [key, entry] : files_.tensors) {
      if (claimed_.contains(key)) continue;
      std::optional<std::string> name = key.starts_with(kCarriedKeyPrefix)
                                            ? key.substr(kCarriedKeyPrefix.size())
                                            : carried_name(names, key);
      if (name) {
        placement_.carried[key] = std::move(*name);
      } else {
        mismatches_.extra(key, entry.shape);
      }
    }
    mismatches_.throw_if_any(iteration_);
    for (const ParamSpec& spec : model_.params) {
      set_replicas_apart(placement_.params[spec.name]);
      if (cover_once(placement_.params[spec.name].pieces, spec)) continue;
      throw InputError("the shards in {} do not cover {} once; copy the checkpoint again",
                       iteration_.string(), spec.name);
    }
    count_entries();
    return std::move(placement_);
  }

 private:
  struct Found {
    std::string key;
    const MegatronEntry* entry = nullptr;
    std::optional<int64_t> stacked_layer;
  };

  bool is_legacy() const { return files_.format == MegatronFormat::legacy; }

  int64_t experts_per_rank(const MegatronTensor& tensor) const {
    return std::max<int64_t>(1, tensor.spec->stack() / files_.layout.expert);
  }

  Found find(const MegatronRule& rule, const MegatronTensor& tensor) const {
    const std::string name = tensor.numbered(tensor.expert.value_or(0) % experts_per_rank(tensor));
    Found found{key_prefix(rule, rule.layer) + name};
    if (!is_legacy() && rule.layer && files_.tensors.contains(rule.prefix + name)) {
      found = {.key = rule.prefix + name, .stacked_layer = rule.layer};
    }
    const auto entry = files_.tensors.find(found.key);
    if (entry != files_.tensors.end()) found.entry = &entry->second;
    return found;
  }

  // If no spelling is complete, the one that comes nearest gives the most useful complaints.
  std::vector<MegatronTensor> best_spelling(const ParamSpec& spec, const MegatronRule& rule) const {
    const auto is_there = [&](const auto& tensor) { return find(rule, tensor).entry != nullptr; };
    std::vector<MegatronTensor> best;
    std::pair<double, bool> best_merit{-1, false};
    for (const MegatronSpelling& spelling : rule.spellings) {
      std::vector<MegatronTensor> tensors = megatron_tensors(spec, rule, spelling.names);
      const auto there = static_cast<double>(std::ranges::count_if(tensors, is_there));
      const std::pair merit{there / static_cast<double>(tensors.size()),
                            spelling.format.value_or(files_.format) == files_.format};
      if (merit <= best_merit) continue;
      best_merit = merit;
      best = std::move(tensors);
    }
    return best;
  }

  void place_param(const ParamSpec& spec, const MegatronRule& rule) {
    PlacedParam& param = placement_.params[spec.name];
    bool has_any = false;
    for (MegatronTensor& tensor : best_spelling(spec, rule)) {
      const Found found = find(rule, tensor);
      if (found.entry == nullptr) {
        mismatches_.missing(found.key, tensor.shape);
        continue;
      }
      has_any = true;
      place_tensor(tensor, found, param.pieces);
      placement_.account.padding_rows +=
          tensor.cut == MegatronCut::vocabulary ? tensor.shape[0] - spec.rows() : 0;
    }
    if (!has_any) mismatches_.absent(spec);
    if (!rule.last_stage_copy) return;
    MegatronTensor copy = megatron_tensors(spec, rule, {*rule.last_stage_copy}).front();
    const Found found = find(rule, copy);
    if (found.entry != nullptr && !claimed_.contains(found.key)) {
      place_tensor(copy, found, param.copies);
    }
  }

  void place_tensor(MegatronTensor& tensor, const Found& found, std::vector<ShardPiece>& pieces) {
    const bool is_new = claimed_.insert(found.key).second;
    if (is_new) require_suitable_dtypes(*tensor.spec, found);
    if (tensor.cut == MegatronCut::vocabulary) take_padding(tensor, *found.entry);
    if (is_legacy()) return place_rank_shards(tensor, found, pieces);

    Shape needed = tensor.shape;
    if (found.stacked_layer) needed.insert(needed.begin(), model_.layers);
    if (found.entry->shape != needed) {
      if (is_new) mismatches_.misshapen(found.key, found.entry->shape, needed);
      return;
    }
    for (const MegatronShard& chunk : found.entry->shards) {
      const auto [boxes, rows_before] = chunk_boxes(tensor, chunk, found.stacked_layer);
      for (const RowRun& run : row_runs(tensor, boxes)) {
        pieces.push_back({&chunk, {rows_before + run.first_row, run.box}});
      }
    }
  }

  void place_rank_shards(const MegatronTensor& tensor, const Found& found,
                         std::vector<ShardPiece>& pieces) {
    const bool are_experts_even = tensor.spec->stack() % files_.layout.expert == 0;
    if (tensor.expert && !are_experts_even) {
      throw InputError("{} has {} expert ranks, which cannot share the model's {} experts",
                       iteration_.string(), files_.layout.expert, tensor.spec->stack());
    }
    for (const MegatronShard& shard : found.entry->shards) {
      if (tensor.expert && shard.rank.expert != *tensor.expert / experts_per_rank(tensor)) continue;
      const std::vector<int64_t> degrees = possible_degrees(tensor);
      const auto degree = std::ranges::find_if(degrees, [&](int64_t candidate) {
        return can_cut(tensor, candidate) && shard_shape(tensor, candidate) == shard.shape;
      });
      if (degree == degrees.end()) {
        return mismatches_.misshapen(found.key, shard.shape, shard_shape(tensor, degrees.front()));
      }
      const std::vector<Box> boxes = shard_boxes(tensor, *degree, shard.rank.tensor % *degree);
      const std::vector<RowRun> runs = row_runs(tensor, boxes);
      for (const RowRun& run : runs) pieces.push_back({&shard, run});
      if (runs.empty()) only_padding_.insert(&shard);
    }
  }

  /// Into how many shards the tensor ranks may have cut it; the usual number first.
  std::vector<int64_t> possible_degrees(const MegatronTensor& tensor) const {
    const int64_t ranks = files_.layout.tensor;
    if (tensor.expert) {
      const std::vector<int64_t> ascending = divisors(ranks);
      return {ascending.rbegin(), ascending.rend()};
    }
    if (tensor.cut == MegatronCut::local_rows) return {ranks, 1};
    if (tensor.cut != MegatronCut::whole) return {ranks};
    // Some bridges cut a norm across heads as we do.
    const bool is_cut_norm = tensor.spec->is_vector() && !tensor.spec->split.segments.empty();
    return is_cut_norm ? std::vector<int64_t>{1, ranks} : std::vector<int64_t>{1};
  }

  /// More rows than Megatron would add are tokens that the config lacks, and are not trimmed.
  void take_padding(MegatronTensor& tensor, const MegatronEntry& entry) const {
    if (entry.shape.empty()) return;
    const int64_t rows = entry.shape[0] * files_.layout.tensor;
    const Json ranks = files_.known_layout.value("tensor", Json());
    const Json multiple = files_.args.value("make_vocab_size_divisible_by", Json());
    const double step =
        std::max<double>(kVocabularyMultiple, multiple.is_number() ? multiple.get<double>() : 0) *
        (ranks.is_number() ? ranks.get<double>() : 1);
    const int64_t padding = rows - tensor.shape[0];
    if (padding > 0 && static_cast<double>(padding) < step) tensor.shape[0] = rows;
  }

  void require_suitable_dtypes(const ParamSpec& spec, const Found& found) {
    for (const MegatronShard& shard : found.entry->shards) {
      if (!suits(spec, shard.dtype)) return mismatches_.mistyped(spec, found.key, shard.dtype);
    }
  }

  void count_entries() {
    std::set<const MegatronShard*> first_hand = only_padding_;
    for (const auto& [name, param] : placement_.params) {
      for (const ShardPiece& piece : param.pieces) first_hand.insert(piece.shard);
    }
    const auto is_weight = [&](const MegatronShard& shard) { return first_hand.contains(&shard); };
    Account& account = placement_.account;
    account.entries = files_.entries;
    account.left_out = files_.left_out;
    for (const auto& [key, entry] : files_.tensors) {
      // torch_dist lists a tensor once, and the legacy format once in each file.
      const int64_t listed = is_legacy() ? std::ssize(entry.shards) : 1;
      const bool is_carried = placement_.carried.contains(key);
      const int64_t used =
          is_carried ? 1 : std::min(listed, std::ranges::count_if(entry.shards, is_weight));
      (is_carried ? account.carried : account.weights) += used;
      account.copies += listed - used;
    }
  }

  const Path& iteration_;
  const MegatronFiles& files_;
  const Declarations& model_;
  Mismatches mismatches_;
  std::set<std::string> claimed_;
  std::set<const MegatronShard*> only_padding_;
  MegatronPlacement placement_;
};

}  // namespace

MegatronPlacement place_shards(const Path& iteration, const MegatronFiles& files,
                               const Declarations& model, const NameMap& names) {
  return ShardPlacer(iteration, files, model).place_all(names);
}

}  // namespace lockstep
