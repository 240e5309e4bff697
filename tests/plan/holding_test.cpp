#include "plan/holding.h"

#include <gmock/gmock.h>

namespace lockstep {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

std::vector<ParamSpec> awkward_params() {
  const Segment queries{"query heads", 4, 3};
  const Segment keys{"key/value heads", 2, 3, Deal::repeated};
  const Segment odd{"channels", 7, 1, Deal::uneven};
  return {{.name = "scalar", .shape = {1}},
          {.name = "buffer", .shape = {5}, .kind = ParamKind::buffer},
          {.name = "qkv", .shape = {24, 2}, .split = {Split::Along::rows, {queries, keys, keys}}},
          {.name = "gate_up", .shape = {14, 2}, .split = {Split::Along::rows, {odd, odd}}},
          {.name = "down", .shape = {3, 7}, .split = {Split::Along::columns, {odd}}},
          {.name = "experts",
           .shape = {4, 3, 2},
           .mesh = MeshKind::expert,
           .split = {Split::Along::rows, {{"experts", 4, 3}}}}};
}

std::vector<int> owners_of_elements(const ParamSpec& spec, const Mesh& mesh) {
  std::vector<int> owners(spec.elements());
  for (int rank = 0; rank < mesh.size(Axis::world); ++rank) {
    const Holding holding = holding_of(spec, mesh, rank, 0);
    int64_t next_row = 0;
    for (const HeldBox& held : holding.boxes) {
      EXPECT_EQ(held.first_row, next_row);
      next_row += held.box.rows.size();
      for (int64_t row = held.box.rows.begin; held.is_owned && row < held.box.rows.end; ++row) {
        for (int64_t column = held.box.columns.begin; column < held.box.columns.end; ++column) {
          ++owners.at((row * spec.columns()) + column);
        }
      }
    }
    EXPECT_EQ(next_row, holding.shard_rows.size());
  }
  return owners;
}

TEST(Holding, EveryElementHasExactlyOneOwner) {
  for (const int tensor : {1, 2, 4}) {
    for (const int shard : {1, 2, 3, 6}) {
      for (const int expert : {1, 2, 4}) {
        const Mesh mesh({.data = 6,
                         .tensor = tensor,
                         .pipeline = 2,
                         .context = 2,
                         .expert = expert,
                         .shard = shard});
        for (const ParamSpec& spec : awkward_params()) {
          EXPECT_THAT(owners_of_elements(spec, mesh), Each(1))
              << spec.name << ", " << to_string(mesh.layout());
        }
      }
    }
  }
}

TEST(Mesh, ExpertsAreShardedOverWhatRemains) {
  const Mesh mesh({.data = 32, .tensor = 4, .pipeline = 8, .expert = 64, .shard = 32});
  EXPECT_EQ(mesh.size(Axis::world), 1024);
  EXPECT_THAT(mesh.members(Axis::tensor, 133), ElementsAre(132, 133, 134, 135));
  EXPECT_THAT(mesh.members(Axis::expert_shard, 133), ElementsAre(133, 197));
  EXPECT_EQ(mesh.size(Axis::expert_replica), 1);
  EXPECT_EQ(mesh.index(Axis::pipeline, 133), 1);
  EXPECT_EQ(mesh.index(Axis::data, 133), 1);
}

}  // namespace
}  // namespace lockstep
