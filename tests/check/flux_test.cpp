#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <gmock/gmock.h>

#include <cmath>
#include <mutex>
#include <numeric>
#include <set>

#include "check/check.h"
#include "check/compare.h"
#include "check/rehearsal.h"
#include "comm/threads.h"
#include "plan/batches.h"
#include "support/thread_count.h"
#include "support/tiny_flux.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

/// One model for all layouts: six heads, every weight random, generated samples, and 5 text and 7
/// image tokens unless the overrides say otherwise.
TinyRun flux_run(const Overrides& overrides, int ranks) {
  Findings findings;
  Recipe widest = flux_recipe({"parallel.tensor=6"}, findings);
  Replacements replacements;
  const TaskMaker make_task =
      plan_or_refuse(widest, 6, findings)->miniature(widest, Scale::full, replacements);
  TinyRun run{flux_recipe(overrides, findings)};
  run.task = make_task(run.recipe, ranks, findings);
  findings.throw_if_errors<Error>();
  return run;
}

void expect_same_run(const TinyRun& run, const Capture& reference, const Capture& candidate) {
  const auto failure =
      compare_runs(reference, candidate, run.task->plan().model, run.recipe.optimizer)
          .first_failure();
  EXPECT_FALSE(failure) << to_string(*failure);
  EXPECT_NEAR(candidate.evaluations.back().loss, reference.evaluations.back().loss, 1e-6);
  EXPECT_EQ(candidate.evaluations.back().metrics["eval_timestep_counts"],
            reference.evaluations.back().metrics["eval_timestep_counts"]);
}

TEST(FluxLayouts, EachMatchesOneRank) {
  const TinyRun single = flux_run({}, 1);
  const Capture reference = single.capture();
  for (size_t id = 0; id < reference.first_gradients.size(); ++id) {
    EXPECT_GT(reference.first_gradients[id].norm().item<double>(), 0)
        << single.task->plan().model.params[id].name;
  }
  const std::vector<std::pair<Overrides, int>> layouts{
      {{"train.micro_batch=4", "train.recompute=full"}, 1},
      {{"train.recompute=selective", "train.recompute_modules={attention: [0-3], mlp: [1, 2]}"}, 1},
      {{"parallel.shard=2"}, 4},
      {{"parallel.tensor=3", "train.micro_batch=2", "train.recompute=selective",
        "train.recompute_modules={attention: [0, 3], mlp.activation: [0-3]}"},
       3},
      {{"parallel.tensor=2", "parallel.shard=-1", "train.micro_batch=2", "train.recompute=full"},
       4},
      {{"parallel.pipeline=2", "parallel.chunks=2", "parallel.tensor=2"}, 4}};
  for (const auto& [layout, ranks] : layouts) {
    SCOPED_TRACE(fmt::format("{}", layout));
    expect_same_run(single, reference, flux_run(layout, ranks).capture());
  }
}

TEST(FluxLayouts, TensorRanksMayOutnumberTheTokens) {
  const Overrides few{"flux.text_tokens=1", "flux.latent_size=[4, 2]", "train.micro_batch=4"};
  const TinyRun single = flux_run(few, 1);
  expect_same_run(single, single.capture(),
                  flux_run(few + Overrides{"parallel.tensor=6"}, 6).capture());
}

TEST(FluxLayouts, EitherKindOfBlockMayBeMissing) {
  for (const std::string key : {"num_layers", "num_single_layers"}) {
    Findings findings;
    const Recipe recipe =
        flux_recipe({"parallel.tensor=2", "model.config." + key + "=0"}, findings);
    const RehearsalReport report =
        Rehearsal(*plan_or_refuse(recipe, 2, findings), recipe, Scale::full).run([](auto) {});
    EXPECT_TRUE(report.passed()) << to_string(report);
  }
}

TEST(FluxLayouts, Bf16StaysNearFp32) {
  const Capture exact = flux_run({"train.micro_batch=4"}, 1).capture();
  const Capture rounded =
      flux_run({"train.micro_batch=4", "precision=bf16", "parallel.tensor=2"}, 2).capture();
  for (size_t id = 0; id < exact.first_gradients.size(); ++id) {
    const at::Tensor& gradient = exact.first_gradients[id];
    EXPECT_LT((rounded.first_gradients[id] - gradient).norm().item<double>(),
              0.1 * gradient.norm().item<double>());
  }
  EXPECT_NEAR(rounded.evaluations.back().loss, exact.evaluations.back().loss, 0.02);
}

/// Four samples a step, with an evaluation after each. The evaluation's last batch is ragged.
Overrides evaluating_often() { return {"train.micro_batch=4", "eval.every=1"}; }

TEST(FluxEvaluation, CountsEachSampleOnceAtItsTimestep) {
  const TinyRun run =
      flux_run({"train.steps=1", "train.global_batch=20", "train.micro_batch=5"}, 2);
  const EvalReport report = run.capture().evaluations.back();
  const std::vector<int64_t> counts = report.metrics["eval_timestep_counts"];
  EXPECT_EQ(std::reduce(counts.begin(), counts.end()), run.task->rows(Purpose::evaluation));
  const std::vector<double> losses = report.metrics["eval_timestep_losses"];
  EXPECT_NEAR(std::inner_product(counts.begin(), counts.end(), losses.begin(), 0.0),
              report.loss * static_cast<double>(report.counts.samples), 1e-9);
  EXPECT_DOUBLE_EQ(report.metrics["eval_timestep_mean_loss"].get<double>(),
                   std::accumulate(losses.begin(), losses.end(), 0.0) / 8);
}

TEST(FluxEvaluation, LeavesTrainingBitForBitAsItWas) {
  const Capture often = flux_run(evaluating_often(), 1).capture();
  const Capture once = flux_run({"train.micro_batch=4"}, 1).capture();
  ASSERT_EQ(often.evaluations.size(), 3);
  for (size_t id = 0; id < once.weights.size(); ++id) {
    EXPECT_TRUE(at::equal(often.weights[id], once.weights[id]));
  }
  EXPECT_EQ(often.evaluations.back().loss, once.evaluations.back().loss);
}

TEST(FluxEvaluation, IsBitIdenticalWhenRepeatedOrReachedByResume) {
  const TinyRun run = flux_run(evaluating_often(), 1);
  const Capture straight = run.capture();
  const Capture resumed = capture_run({run.leg(1), run.leg()});
  ASSERT_EQ(resumed.evaluations.size(), straight.evaluations.size());
  for (size_t index = 0; index < straight.evaluations.size(); ++index) {
    EXPECT_EQ(resumed.evaluations[index].loss, straight.evaluations[index].loss);
    EXPECT_EQ(resumed.evaluations[index].metrics, straight.evaluations[index].metrics);
  }
}

TEST(FluxEvaluation, DrawsFreshNoiseAtEachStep) {
  const Capture frozen = flux_run(evaluating_often() + Overrides{"optimizer.lr=0"}, 1).capture();
  std::set<double> losses;
  for (const EvalReport& report : frozen.evaluations) losses.insert(report.loss);
  EXPECT_EQ(losses.size(), 3);
}

double loss_of(const Task& task, const BatchRequest& request, ParamStore& store,
               const Groups& groups) {
  const c10::NoGradGuard no_grad;
  const auto batch =
      task.micro_batch(request, store, groups, TrainingStep{.term_scales = {{"loss", 1}}});
  Flow flow;
  for (const UnitId unit : task.plan().units_of(0, 0)) {
    store.request(unit);
    store.await(unit);
    batch->forward(unit, 0, flow);
    store.release(unit);
  }
  return flow.terms.front().sum.item<double>();
}

using LossByStepAndSample = std::map<std::pair<int64_t, int64_t>, double>;

/// Every sample is zeros and the weights never change, so only the draws make these differ.
LossByStepAndSample losses_of_equal_samples(const Overrides& layout, int ranks) {
  const TinyRun run = flux_run(layout, ranks);
  LossByStepAndSample losses;
  std::mutex mutex;
  run_on_threads(ranks, [&](World& world) {
    const Groups groups(run.task->plan(), world);
    ParamStore store(run.task->plan(), groups, Purpose::evaluation);
    run.task->load_initial_weights(store);
    store.refresh();
    const Group& data = groups.along(Axis::data);
    for (const int64_t step : {1, 2}) {
      for (int index = 0; index < 4 / data.size(); ++index) {
        const Range rows = micro_batch_rows(0, 1, data.size(), data.rank(), index);
        const BatchRequest request{.rows = rows, .is_shape_only = true, .step = step};
        const double loss = loss_of(*run.task, request, store, groups);
        const std::lock_guard lock(mutex);
        losses[{step, rows.begin}] += loss;
      }
    }
  });
  return losses;
}

TEST(FluxFieldFault, TwoReplicasOfTwoShardsDrawAfreshForEachSampleAndAsOneRankDoes) {
  // Each of several ranks has one thread, and MKL rounds differently on more.
  const ThreadCount one_thread(1);
  const LossByStepAndSample sharded = losses_of_equal_samples({"parallel.shard=2"}, 4);
  std::set<double> distinct;
  for (const auto& [sample, loss] : sharded) distinct.insert(loss);
  EXPECT_EQ(distinct.size(), 8);
  const LossByStepAndSample single = losses_of_equal_samples({}, 1);
  EXPECT_EQ(sharded, single);
  for (const auto& [sample, loss] : losses_of_equal_samples({"parallel.tensor=2"}, 4)) {
    EXPECT_NEAR(loss, single.at(sample), 1e-6);
  }
}

TEST(FluxRehearsal, PassesWithEveryKindOfParallelismAndWithMuon) {
  const std::vector<std::pair<Overrides, int>> layouts{
      {{"parallel.tensor=4", "parallel.pipeline=2", "model.config.num_single_layers=9",
        "train.recompute=full", "train.recompute_layers=[1-5]"},
       8},
      {{"parallel.tensor=2", "optimizer.type=muon"}, 2}};
  for (const auto& [layout, ranks] : layouts) {
    Findings findings;
    const Recipe recipe = flux_recipe(layout, findings);
    const RehearsalReport report =
        Rehearsal(*plan_or_refuse(recipe, ranks, findings), recipe, Scale::small).run([](auto) {});
    EXPECT_TRUE(report.passed()) << to_string(report);
  }
}

TEST(FluxCheck, ForecastsThePeakOfARealRun) {
  const Overrides common{"device=cpu", "train.steps=1", "train.micro_batch=2",
                         "flux.latent_size=[16, 18]", "flux.text_tokens=33"};
  for (const auto& [layout, ranks] : std::vector<std::pair<Overrides, int>>{
           {{}, 1}, {{"parallel.tensor=2", "parallel.shard=2", "train.recompute=full"}, 4}}) {
    const TinyRun run = flux_run(common + layout, ranks);
    Findings findings;
    const RunOutlook outlook = check_task(*run.task, run.recipe, findings);
    EXPECT_FALSE(findings.has_errors()) << findings.describe_errors();
    const auto peak = static_cast<double>(run.capture().steps.front().peak_bytes);
    EXPECT_NEAR(static_cast<double>(outlook.forecast.stages.front().peak.bytes()), peak,
                0.03 * peak);
  }
}

}  // namespace
}  // namespace lockstep::testing
