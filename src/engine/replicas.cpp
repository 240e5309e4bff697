#include "engine/replicas.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/checksum.h"
#include "base/error.h"
#include "comm/failure.h"
#include "engine/first_rank.h"
#include "parallel/consensus.h"

namespace lockstep {
namespace {

/// It travels as bytes.
struct PieceHash {
  std::array<int64_t, 4> piece;  ///< The parameter, first row, end row and first column.
  uint64_t hash = 0;
};

/// The axes along which other ranks hold the same box.
std::vector<Axis> axes_repeating(const Plan& plan, ParamId id, const HeldBox& held) {
  const ParamSpec& spec = plan.param(id);
  const MeshAxes axes = axes_of(spec.mesh);
  std::vector<Axis> repeating;
  if (plan.mesh.size(axes.replica) > 1) repeating.push_back(axes.replica);
  if (held.copies > 1) repeating.push_back(axes.split);
  if (plan.mesh.size(axes.shard) > shard_degree(spec, plan.mesh)) repeating.push_back(axes.shard);
  if (plan.param_stages[id].size() > 1) repeating.push_back(Axis::pipeline);
  return repeating;
}

uint64_t hash_of(at::Tensor matrix) {
  if (!matrix.is_cpu()) {
    // Only the sums of its bits along both directions leave the device; they wrap around.
    const at::Tensor words = matrix.view(at::kInt);
    matrix = at::cat({words.sum(0, /*keepdim=*/false, at::kInt),
                      words.sum(1, /*keepdim=*/false, at::kInt)})
                 .cpu();
  }
  return checksum(
      std::span{static_cast<const std::byte*>(matrix.const_data_ptr()), matrix.nbytes()});
}

/// By axis, as bytes.
std::map<Axis, std::string> hash_repeated_pieces(const Plan& plan, const ParamStore& store) {
  std::map<Axis, std::string> hashes;
  for (const Shard& shard : store.shards()) {
    if (plan.param(shard.id).kind == ParamKind::borrowed) continue;
    for (const HeldBox& held : shard.holding.boxes) {
      const std::vector<Axis> axes = axes_repeating(plan, shard.id, held);
      if (axes.empty()) continue;
      const auto& [rows, columns] = held.box;
      const PieceHash entry{{shard.id, rows.begin, rows.end, columns.begin},
                            hash_of(rows_of(shard.value, held))};
      for (const Axis axis : axes) {
        hashes[axis].append(reinterpret_cast<const char*>(&entry), sizeof entry);
      }
    }
  }
  return hashes;
}

using RanksByHash = std::map<uint64_t, std::vector<int>>;

/// "rank 2 against ranks 0-1, 3": the smallest party first, as the likeliest to be wrong.
std::string describe_parties(const RanksByHash& holders) {
  constexpr size_t kMostParties = 4;
  std::vector<std::vector<int>> parties;
  for (const auto& [hash, ranks] : holders) parties.push_back(ranks);
  std::ranges::sort(parties);
  std::ranges::stable_sort(parties, {}, [](const std::vector<int>& ranks) { return ranks.size(); });
  std::vector<std::string> names;
  for (const std::vector<int>& ranks : parties) {
    if (names.size() < kMostParties) names.push_back(describe_ranks(ranks));
  }
  if (parties.size() > kMostParties) names.emplace_back("others");
  return fmt::format("{}", fmt::join(names, " against "));
}

/// The first difference among the ranks along one axis; or nothing.
std::string difference_along(Axis axis, const Plan& plan, const Groups& groups, std::string own) {
  // Along most axes all hold the same pieces, and one number settles it.
  const std::string overall = std::to_string(checksum(own));
  const std::vector<std::string> others = gather_texts(groups, axis, overall, "replica hash");
  if (std::ranges::count(others, overall) == std::ssize(others)) return "";

  const std::vector<std::string> all = gather_texts(groups, axis, std::move(own), "replica hashes");
  if (groups.along(axis).rank() > 0) return "";
  const std::vector<int> members = plan.mesh.members(axis, groups.rank());
  std::map<decltype(PieceHash::piece), RanksByHash> pieces;
  for (size_t member = 0; member < all.size(); ++member) {
    std::vector<PieceHash> entries(all[member].size() / sizeof(PieceHash));
    if (!entries.empty()) std::memcpy(entries.data(), all[member].data(), all[member].size());
    for (const auto& [piece, hash] : entries) pieces[piece][hash].push_back(members[member]);
  }
  for (const auto& [piece, holders] : pieces) {
    if (holders.size() == 1) continue;
    return fmt::format("{} differ: {}", plan.param(static_cast<ParamId>(piece.front())).name,
                       describe_parties(holders));
  }
  return "";
}

}  // namespace

void require_equal_replicas(const Plan& plan, const Groups& groups, const ParamStore& store,
                            int64_t step) {
  std::map<Axis, std::string> hashes = hash_repeated_pieces(plan, store);
  std::string own;
  for (const Axis axis : {Axis::replica, Axis::tensor, Axis::shard, Axis::expert_replica,
                          Axis::expert, Axis::expert_shard, Axis::pipeline}) {
    if (plan.mesh.size(axis) == 1) continue;
    std::string difference = difference_along(axis, plan, groups, std::move(hashes[axis]));
    if (own.empty()) own = std::move(difference);
  }
  for (const std::string& difference : gather_texts(groups, Axis::world, own, "replica verdict")) {
    if (difference.empty()) continue;
    fail_together(
        groups,
        Error("after step {} the copies of {}. Nothing was saved from them. Look for a faulty or "
              "different processor, memory or link there; the same command resumes from the newest "
              "checkpoint",
              step, difference));
  }
}

}  // namespace lockstep
