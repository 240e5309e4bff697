#include "plan/holding.h"

#include <algorithm>

#include "plan/degrees.h"

namespace lockstep {
namespace {

/// The boxes of the matrix that rank `index` of the split axis computes with.
std::vector<HeldBox> split_boxes(const ParamSpec& spec, int degree, int index) {
  if (spec.split.along == Split::Along::nothing) return {{.box = spec.whole(), .copies = degree}};
  std::vector<HeldBox> boxes;
  int64_t segment_start = 0;
  int64_t local_row = 0;
  for (const Segment& segment : spec.split.segments) {
    const Range granules = segment.granules_of(degree, index);
    const Range part{granules.begin * segment.granule_size, granules.end * segment.granule_size};
    Box box = spec.whole();
    (spec.split.along == Split::Along::rows ? box.rows : box.columns) =
        shifted(part, segment_start);
    const auto copies = static_cast<int>(std::max<int64_t>(1, degree / segment.granules));
    boxes.push_back({.box = box, .first_row = local_row, .copies = copies});
    segment_start += segment.size();
    local_row += box.rows.size();
  }
  return boxes;
}

}  // namespace

MeshAxes axes_of(MeshKind mesh) {
  if (mesh == MeshKind::expert) return {Axis::expert, Axis::expert_shard, Axis::expert_replica};
  return {Axis::tensor, Axis::shard, Axis::replica};
}

int shard_degree(const ParamSpec& spec, const Mesh& mesh) {
  return spec.kind == ParamKind::buffer ? 1 : mesh.size(axes_of(spec.mesh).shard);
}

Holding holding_of(const ParamSpec& spec, const Mesh& mesh, int rank, int home_stage) {
  const MeshAxes axes = axes_of(spec.mesh);
  const int split_index = mesh.index(axes.split, rank);
  const std::vector<HeldBox> unsharded = split_boxes(spec, mesh.size(axes.split), split_index);

  const int shards = shard_degree(spec, mesh);
  const int shard_index = mesh.index(axes.shard, rank);
  Holding holding{.rows = unsharded.back().shard_rows().end,
                  .columns = unsharded.back().box.columns.size()};
  holding.rows_per_shard = divide_up(holding.rows, shards);
  const int64_t start = std::min(holding.rows, shard_index % shards * holding.rows_per_shard);
  holding.shard_rows = {start, std::min(holding.rows, start + holding.rows_per_shard)};

  const bool is_first_copy = mesh.index(Axis::pipeline, rank) == home_stage &&
                             mesh.index(axes.replica, rank) == 0 && shard_index < shards;
  for (HeldBox held : unsharded) {
    const Range kept = intersection(held.shard_rows(), holding.shard_rows);
    if (kept.empty()) continue;
    held.box.rows = shifted(kept, held.box.rows.begin - held.first_row);
    held.first_row = kept.begin - start;
    held.is_owned = is_first_copy && split_index % held.copies == 0;
    holding.boxes.push_back(held);
  }
  return holding;
}

}  // namespace lockstep
