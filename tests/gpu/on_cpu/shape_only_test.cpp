// On shape-only tensors, a step under any layout shows what it would do to a GPU.

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <functional>
#include <set>
#include <string>

#include "check/draws.h"
#include "comm/recorder.h"
#include "engine/trainer.h"
#include "gpu/step_watch.h"
#include "models/families/family.h"
#include "ops/shape_only.h"
#include "support/tiny_flux.h"

namespace lockstep::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// Does something with a router's scores, in the middle of a forward pass.
class Planter final : public Observer {
 public:
  using Plant = std::function<void(const at::Tensor&)>;

  explicit Planter(Plant plant) : plant_(std::move(plant)) {}
  void on_routing(const RoutingChoice& choice) override { plant_(choice.scores); }

 private:
  Plant plant_;
};

std::set<std::string> faults_of_step(
    const Recipe& recipe, int rank, int ranks,
    const Planter::Plant& plant = [](const at::Tensor&) {}) {
  Findings findings;
  const auto task = plan_or_refuse(recipe, ranks, findings);
  const ops::StandIn stand_in(c10::kCUDA);
  Recording recording;
  const auto world = make_recording_world(rank, ranks, recording);
  Trainer trainer(*task, recipe, *world);
  const int64_t rows = recipe.train.micro_batch * task->plan().mesh.size(Axis::data);
  const std::vector<Program> programs = make_programs(
      task->plan().pipeline, static_cast<int>(recipe.train.global_batch / rows), Purpose::training);

  std::set<std::string> faults;
  Planter planter(plant);
  StepWatch watch;
  try {
    trainer.step({programs[trainer.groups().stage()]}, {&watch, &planter});
    // Shape-only routing assumes its expert counts, and reads none.
    if (watch.reads_in_passes() > 0) faults.insert("a pass reads back");
    if (watch.reads_for_the_log() != kReadsForTheLog) faults.insert("the log's reads have changed");
  } catch (const c10::Error& error) {
    faults.insert(error.what_without_backtrace());
  }
  faults.insert(watch.faults().begin(), watch.faults().end());
  return faults;
}

class ShapeOnlySteps : public DrawnRuns {
 protected:
  Recipe recipe(const std::string& family, const Overrides& overrides) const {
    Findings findings;
    return recipe_of(family, overrides, findings);
  }

  static void expect_no_faults(const Recipe& recipe, int ranks) {
    for (const int rank : std::set{0, ranks - 1}) {
      EXPECT_THAT(faults_of_step(recipe, rank, ranks), IsEmpty()) << "on rank " << rank;
    }
  }

  Overrides brief{"precision=bf16", "train.global_batch=2", "train.micro_batch=1"};
};

TEST_F(ShapeOnlySteps, NoFamilyHasAStrayTensorOrWaitsUnderDrawnLayouts) {
  std::set<std::string> unvisited;
  for (const Family& family : families()) unvisited.emplace(family.model_type);
  for (int64_t seed = 0; !unvisited.empty(); ++seed) {
    const Draw drawn = draw(seed);
    if (!unvisited.contains(drawn.family) || !is_accepted(drawn)) continue;
    const Overrides overrides = drawn.mathematics + drawn.layout +
                                Overrides{seed % 2 == 0 ? "precision=bf16" : "precision=fp32"};
    SCOPED_TRACE(
        fmt::format("{} on {} ranks: {}", drawn.family, drawn.ranks, fmt::join(overrides, " ")));
    expect_no_faults(recipe(drawn.family, overrides), drawn.ranks);
    unvisited.erase(drawn.family);
  }
}

TEST_F(ShapeOnlySteps, NorDoAdapters) {
  const Overrides split = brief + Overrides{"parallel.tensor=2"};
  expect_no_faults(recipe("llama", split + Overrides{"lora={rank: 3, dropout: 0.1}"}), 2);
  expect_no_faults(recipe("mixtral", split + Overrides{"lora={rank: 3}"}), 2);
}

TEST_F(ShapeOnlySteps, NorDoesADraftOfAnyFamily) {
  const Overrides draft =
      brief +
      Overrides{"task=dflash", "draft={layers: 1, block_size: 4, anchors: 3, mask_token: 63}"};
  for (const Family& family : families()) {
    SCOPED_TRACE(family.model_type);
    expect_no_faults(recipe(std::string(family.model_type), draft), 1);
  }
  const Overrides offline{"draft.states=offline", "draft.dump=" + (scratch / "states").string()};
  expect_no_faults(recipe("llama", draft + offline + Overrides{"draft.weights=dpace"}), 2);
  expect_no_faults(recipe("llama", draft + Overrides{"draft.weights=decay", "draft.decay=2",
                                                     "parallel.shard=2"}),
                   2);
}

TEST_F(ShapeOnlySteps, NorDoesFlux) {
  Findings findings;
  expect_no_faults(flux_recipe(brief, findings), 1);
  const Overrides layout{"parallel={tensor: 2, pipeline: 2, shard: 2}", "flux.latents=resample"};
  expect_no_faults(flux_recipe(layout, findings), 8);
}

TEST_F(ShapeOnlySteps, PlantedFaultsAreCaught) {
  const auto faults_with = [&](const Planter::Plant& plant) {
    return faults_of_step(recipe("mixtral", brief), 0, 1, plant);
  };
  EXPECT_THAT(faults_with([](const at::Tensor& x) { x.sum().item(); }),
              Contains("aten::item reads the device"));
  EXPECT_THAT(faults_with([](const at::Tensor& x) { x.cpu(); }),
              Contains("aten::copy_ reads the device"));
  EXPECT_THAT(faults_with([](const at::Tensor& x) { x.add(at::ones({1})); }),
              Contains("aten::add has a stray CPU tensor"));
  // ATen itself lets the last three pass.
  EXPECT_THAT(faults_with([](const at::Tensor& x) { x.index({at::arange(2)}); }),
              Contains("aten::index has a stray CPU tensor"));
  EXPECT_THAT(faults_with([](const at::Tensor& x) { at::ones({3}).to(x.device()); }),
              ElementsAre("aten::copy_ waits for a copy to the device"));
  EXPECT_THAT(faults_with([](const at::Tensor& x) { ops::read_back(x); }),
              ElementsAre("a pass reads back"));
}

}  // namespace
}  // namespace lockstep::testing
