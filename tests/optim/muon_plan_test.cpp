#include "optim/muon_plan.h"

#include <gmock/gmock.h>

#include "optim/fixture.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

/// Eight layers of a trillion-parameter model: one stage's worth.
Declarations large_stage() {
  Declarations model{.layers = 8};
  for (int64_t index = 0; index < model.layers; ++index) {
    const Scope layer(model, {.name = fmt::format("layers.{}", index), .layer = index});
    layer.declare({.name = "router", .shape = {384, 7168}});
    layer.declare({.name = "out",
                   .shape = {7168, 16384},
                   .split = {Split::Along::columns, {{"heads", 128, 128}}}});
    layer.declare({.name = "experts",
                   .shape = {384, 4096, 7168},
                   .mesh = MeshKind::expert,
                   .split = {Split::Along::rows, {{"experts", 384, 4096}}},
                   .parts = {2048, 2048}});
  }
  return model;
}

Plan large_plan() {
  return plan_for({.data = 32, .tensor = 4, .expert = 64, .shard = 32}, large_stage(),
                  Precision::bf16);
}

std::vector<MuonMatrix> matrices_of(const Plan& plan) {
  std::vector<MuonMatrix> matrices;
  for (const MuonRound& round : plan_muon(plan, {}, 0)) {
    matrices.insert(matrices.end(), round.begin(), round.end());
  }
  return matrices;
}

TEST(MuonPlan, WholeExpertsStayWhereTheyAreAndDenseMatricesSpread) {
  const Plan plan = large_plan();
  std::vector<int> experts(128);
  std::vector<int> dense(128);
  for (const MuonMatrix& matrix : matrices_of(plan)) {
    const bool is_expert = plan.param(matrix.param).mesh == MeshKind::expert;
    ++(is_expert ? experts : dense)[matrix.owner];
    if (!is_expert) continue;
    ASSERT_EQ(matrix.shares.size(), 1);
    EXPECT_EQ(matrix.shares.front().rank, matrix.owner);
  }
  EXPECT_THAT(experts, ::testing::Each(8 * 384 / 128));
  EXPECT_THAT(dense, ::testing::Each(::testing::Le(1)));
}

TEST(MuonPlan, ReplicasShareTheWorkAndSendNoMomentum) {
  std::set<int> owners;
  for (const MuonMatrix& matrix : matrices_of(plan_for({.data = 4}, small_model()))) {
    owners.insert(matrix.owner);
    for (const MuonShare& share : matrix.shares) {
      EXPECT_EQ(share.is_source, share.rank == matrix.owner);
    }
  }
  EXPECT_EQ(owners.size(), 4);
}

/// The most bytes that any rank needs for a round's momentum, and for its updates.
std::pair<int64_t, int64_t> largest_buffers(const MuonRound& round) {
  std::vector<int64_t> gathered(128);
  std::vector<int64_t> sent(128);
  std::vector<int64_t> received(128);
  for (const MuonMatrix& matrix : round) {
    for (const MuonShare& share : matrix.shares) {
      const int64_t bytes = 2 * share.box.elements();
      if (share.is_source) gathered[matrix.owner] += bytes;
      sent[matrix.owner] += bytes;
      received[share.rank] += bytes;
    }
  }
  return {std::ranges::max(gathered), std::max(std::ranges::max(sent), std::ranges::max(received))};
}

TEST(MuonPlan, RoundsRespectTheCapsAndAreFew) {
  for (const MuonSettings& settings :
       {MuonSettings{.gather_gb = 0.3, .update_gb = 9}, {.gather_gb = 9, .update_gb = 0.3}}) {
    const std::vector<MuonRound> rounds = plan_muon(large_plan(), settings, 0);
    // Each rank has 24 experts of 59 MB, five to a round, and at most one dense matrix.
    EXPECT_LE(rounds.size(), 6);
    for (const MuonRound& round : rounds) {
      const auto [momentum, updates] = largest_buffers(round);
      EXPECT_LE(momentum, settings.gather_gb * 1e9);
      EXPECT_LE(updates, settings.update_gb * 1e9);
    }
  }
}

TEST(MuonPlan, AMatrixLargerThanTheCapGoesAloneToItsOwner) {
  for (const MuonRound& round :
       plan_muon(plan_for({.data = 4}, small_model()), {.gather_gb = 1e-9}, 0)) {
    std::set<int> owners;
    for (const MuonMatrix& matrix : round) EXPECT_TRUE(owners.insert(matrix.owner).second);
  }
}

TEST(MuonPlan, PiecesMustCoverTheirMatrix) {
  const ParamSpec gap{.name = "query", .shape = {8, 3}, .muon_pieces = {{0, 3, 4, 2}}};
  const ParamSpec overlap{.name = "query", .shape = {8, 3}, .muon_pieces = {{0, 4, 3, 2}}};
  for (const ParamSpec& spec : {gap, overlap}) {
    EXPECT_THAT(error_of([&] { muon_pieces_of(spec); }), ::testing::HasSubstr("its 8 rows once"));
  }
}

}  // namespace
}  // namespace lockstep::testing
