#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <limits>

#include "check/faulty_world.h"
#include "comm/threads.h"
#include "engine/output.h"
#include "engine/replicas.h"
#include "engine/run.h"
#include "engine/trainer.h"
#include "support/tiny_runs.h"

namespace lockstep::testing::run_faults_test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// One rank alone gets a wrong element in each sum of gradients, which no other sum is as long as.
Fault adding_to_gradients(int rank, float amount) {
  return [rank, amount](const Membership& group, const Operation& call, const auto& carry_out) {
    carry_out(call).wait();
    const bool sums_gradients = call.kind == Operation::Kind::all_reduce &&
                                call.output.scalar_type() == at::kFloat &&
                                call.output.numel() > 500;
    if (sums_gradients && group.rank == rank) call.output.view(-1)[0].add_(amount);
    return Handle();
  };
}

class RunFaults : public TinyRuns {
 protected:
  /// The error of step 2, before which one rank's shard of a parameter is filled with a value.
  static std::string error_after_filling(const TinyRun& run, const std::string& name, int rank,
                                         float value) {
    const Plan& plan = run.task->plan();
    return error_of([&] {
      run_on_threads(plan.mesh.size(Axis::world), [&](World& world) {
        Trainer trainer(*run.task, run.recipe, world);
        trainer.start();
        trainer.train_to(1, {});
        for (const Shard& shard : trainer.store().shards()) {
          if (world.rank() == rank && plan.param(shard.id).name == name) shard.value.fill_(value);
        }
        trainer.train_to(2, {});
      });
    });
  }

  /// Compares the replicas of a store of zeros, in which one box of one rank has the least change.
  static void compare_with_a_change(const Plan& plan, int rank, ParamId id, const HeldBox& held) {
    run_on_threads(plan.mesh.size(Axis::world), [&](World& world) {
      const Groups groups(plan, world);
      const ParamStore store(plan, groups, Purpose::evaluation);
      if (world.rank() == rank)
        rows_of(store.find(id)->value, held).view(at::kInt)[-1][-1].fill_(1);
      require_equal_replicas(plan, groups, store, /*step=*/7);
    });
  }
};

TEST_F(RunFaults, AWeightThatIsNotFiniteIsNamedWithItsRankAndStep) {
  const TinyRun run = prepare("llama", {"parallel={pipeline: 2, shard: 2}"}, 4);
  EXPECT_THAT(error_after_filling(run, "layers.2.mlp.down.weight", 3, kNan),
              AllOf(HasSubstr("step 2 has a loss of"),
                    HasSubstr("is the weight layers.2.mlp.down.weight on rank 3.")));
}

TEST_F(RunFaults, AnOverflowIsNamedWhereItBeginsAndNotWhereItSpreads) {
  const TinyRun run = prepare("llama", {"parallel.pipeline=2"}, 4);
  EXPECT_THAT(error_after_filling(run, "layers.1.mlp.gate_up.weight", 1, 1e30F),
              HasSubstr("is the output 'hidden' of layers.1 on rank 1, first for the run's row 5"));
}

TEST_F(RunFaults, AGradientThatIsNotFiniteIsNamedAndUpdatesNothingInAnyFamily) {
  for (const auto& [family, config] : tiny_configs()) {
    const TinyRun run = prepare(family, {"train.global_batch=2"}, 2);
    const auto train = [&](World& world) {
      FaultyWorld faulty(world, adding_to_gradients(0, kNan));
      Trainer trainer(*run.task, run.recipe, faulty);
      trainer.start();
      std::vector<at::Tensor> before;
      for (const StateTensor& state : trainer.state()) before.push_back(state.tensor.clone());
      try {
        trainer.train_to(1, {});
      } catch (const Error&) {
        for (size_t index = 0; const StateTensor& state : trainer.state()) {
          EXPECT_TRUE(state.tensor.equal(before[index++])) << family;
        }
        throw;
      }
    };
    EXPECT_THAT(error_of([&] { run_on_threads(2, train); }),
                ContainsRegex("step 1 .* is the gradient of [^ ]+ on rank 0\\."))
        << family;
  }
}

// Whatever a rank holds without owning it is a copy of what another rank owns.
TEST_F(RunFaults, OneWrongBitInAnyCopyIsFound) {
  const Overrides common{"model.config={num_hidden_layers: 2, tie_word_embeddings: true}"};
  for (const char* layout :
       {"{expert: 2}", "{tensor: 4}", "{pipeline: 2, shard: 2}", "{context: 2, expert: 4}"}) {
    const TinyRun run =
        prepare("minimax_m2", common + Overrides{fmt::format("parallel={}", layout)}, 4);
    const Plan& plan = run.task->plan();
    constexpr int kRank = 3;
    int copies = 0;
    for (const ParamId id : plan.params_of(plan.mesh.index(Axis::pipeline, kRank))) {
      const Holding holding = plan.holding(id, kRank);
      for (const HeldBox& held : holding.boxes) {
        if (held.is_owned) continue;
        ++copies;
        EXPECT_THAT(error_of([&] { compare_with_a_change(plan, kRank, id, held); }),
                    ContainsRegex("after step 7 the copies of " + plan.param(id).name +
                                  " differ: [^.]*rank 3"))
            << layout;
      }
    }
    EXPECT_GT(copies, 0) << layout;
  }
}

TEST_F(RunFaults, ReplicasThatDriftStopTheRunBeforeAnythingIsSavedFromThem) {
  const TinyRun run = prepare(
      "llama",
      {"output=" + (scratch / "run").string(), "train.global_batch=3", "checkpoint.every=2"}, 3);
  const auto train = [&](World& world) {
    FaultyWorld faulty(world, adding_to_gradients(1, 0.1F));
    Console silent(nullptr);
    run_training(*run.task, run.recipe, faulty, silent);
  };
  EXPECT_THAT(error_of([&] { run_on_threads(3, train); }),
              ContainsRegex("after step 2 the copies of .* differ: rank 1 against ranks 0, 2"));
  EXPECT_FALSE(newest_checkpoint_path(checkpoints_folder(run.recipe)));
}

}  // namespace
}  // namespace lockstep::testing::run_faults_test
