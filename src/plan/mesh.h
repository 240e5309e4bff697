#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "recipe/recipe.h"

namespace lockstep {

/// The degrees of parallelism. There are data × tensor × pipeline × context ranks; `shard` is a
/// factor of `data`, and experts are spread over the ranks of a stage.
struct Layout {
  int data = 1;
  int tensor = 1;
  int pipeline = 1;
  int context = 1;
  int expert = 1;
  int shard = 1;

  bool operator==(const Layout&) const = default;
};

/// The degrees above one, as in "data 2, tensor 2"; or "one rank".
std::string to_string(const Layout& layout);
Json to_json(const Layout& layout);

/// The layout that the recipe asks for on this many ranks. After an error it is still a valid one.
Layout resolve_layout(const Recipe& recipe, int ranks, Findings& findings);

/// A direction in which ranks form groups.
enum class Axis : uint8_t {
  world,
  pipeline,
  stage,  ///< All ranks of one pipeline stage.
  data,
  sequence,  ///< The ranks that share a micro-batch: context × tensor.
  context,
  tensor,
  shard,    ///< Dense parameters are sharded over data shards × context,
  replica,  ///< and repeated over the remaining data ranks.
  expert,
  expert_shard,
  expert_replica,
};
constexpr int kAxisCount = static_cast<int>(Axis::expert_replica) + 1;

std::string_view name_of(Axis axis);

/// Arranges the ranks. Slowest first, a rank is [stage, replica, shard, context, tensor] for dense
/// parameters and, at the same time, [stage, expert replica, expert shard, expert] for experts.
class Mesh {
 public:
  explicit Mesh(const Layout& layout = {}) : layout_(layout) {}

  const Layout& layout() const { return layout_; }
  int size(Axis axis) const { return extent(axis).size; }
  int index(Axis axis, int rank) const;

  /// The ranks that differ from `rank` only along `axis`, in the order of their index.
  std::vector<int> members(Axis axis, int rank) const;

 private:
  struct Extent {
    int stride;
    int size;
  };
  Extent extent(Axis axis) const;

  Layout layout_;
};

}  // namespace lockstep
