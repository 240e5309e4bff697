#pragma once

#include <cstdint>
#include <vector>

#include "plan/mesh.h"
#include "plan/param.h"

namespace lockstep {

/// The three axes over which the parameters of one mesh are spread.
struct MeshAxes {
  Axis split;
  Axis shard;
  Axis replica;
};

MeshAxes axes_of(MeshKind mesh);

/// Over how many ranks the parameter's rows are sharded.
int shard_degree(const ParamSpec& spec, const Mesh& mesh);

/// Consecutive rows of a rank's shard, and where they lie in the logical matrix.
struct HeldBox {
  Box box;
  int64_t first_row = 0;  ///< In the shard.
  /// Of all ranks that hold an element, exactly one owns it: it counts it and saves it.
  bool is_owned = false;
  /// How many neighbours along the split axis hold the same box, this rank included.
  int copies = 1;

  Range shard_rows() const { return {first_row, first_row + box.rows.size()}; }
};

/// A rank's share of a parameter. The split gives the `rows` × `columns` matrix that it computes
/// with; between uses it keeps only a shard of those rows, which may be empty.
/// A gradient is the sum of what all holders of the element computed.
struct Holding {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t rows_per_shard = 0;  ///< Rounded up: the last shards are shorter.
  Range shard_rows;
  std::vector<HeldBox> boxes;  ///< None is empty; together they cover the shard, in order.
};

/// `home_stage` is the first stage that uses the parameter; no other stage owns any of it.
Holding holding_of(const ParamSpec& spec, const Mesh& mesh, int rank, int home_stage);

}  // namespace lockstep
