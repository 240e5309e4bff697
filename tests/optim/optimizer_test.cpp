#include "optim/optimizer.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "optim/fixture.h"
#include "optim/gradient_norm.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr double kRate = 0.01;
constexpr double kScale = 0.5;

OptimizerSettings muon() { return {.type = OptimizerKind::muon}; }

void take_step(const Rank& rank, Optimizer& optimizer, int64_t step) {
  rank.set_gradients(random_table(step));
  optimizer.apply({.step = step, .lr = kRate, .gradient_scale = kScale});
}

Table train(const OptimizerSettings& settings, const Layout& layout, int64_t steps = 3,
            Precision precision = Precision::fp32) {
  const auto body = [&](const Rank& rank) {
    const auto optimizer = make_optimizer(settings, rank.plan, rank.groups, rank.store);
    for (int64_t step = 1; step <= steps; ++step) take_step(rank, *optimizer, step);
  };
  return weights_after(layout, body, precision);
}

/// Newton-Schulz keeps the singular vectors, and applies its polynomial to the singular values.
at::Tensor update_by_svd(const at::Tensor& direction, const MuonSettings& settings) {
  auto [left, values, right] = at::linalg_svd(direction.to(at::kDouble), /*full_matrices=*/false);
  values = values / values.norm();
  for (const auto& [coefficients, steps] : settings.schedule) {
    const auto [a, b, c] = coefficients;
    for (int64_t step = 0; step < steps; ++step) {
      values = (a * values) + (b * values.pow(3)) + (c * values.pow(5));
    }
  }
  const auto longer = static_cast<double>(std::max(direction.size(0), direction.size(1)));
  return (left * values).mm(right).mul(settings.matched_rms * std::sqrt(longer)).to(at::kFloat);
}

void expect_muon_on(const std::string& name, const at::Tensor& rows,
                    const OptimizerSettings& settings, const Table& trained, int64_t steps) {
  const ParamId id = id_of(name);
  const double decay = settings.muon.momentum;
  at::Tensor weight = random_table(0)[id].index_select(0, rows);
  at::Tensor momentum = at::zeros_like(weight);
  for (int64_t step = 1; step <= steps; ++step) {
    const at::Tensor grad = random_table(step)[id].index_select(0, rows) * kScale;
    momentum = (decay * momentum) + grad;
    const at::Tensor direction = settings.muon.nesterov ? grad + (decay * momentum) : momentum;
    weight = (weight * (1 - (kRate * settings.weight_decay))) -
             (kRate * update_by_svd(direction, settings.muon));
  }
  EXPECT_LT((trained[id].index_select(0, rows) - weight).abs().max().item<double>(), 2e-6) << name;
}

TEST(GradientNorm, CountsEachParameterOnce) {
  Table ones = random_table(0);
  for (const at::Tensor& gradient : ones) gradient.fill_(1);
  const double expected = std::sqrt(static_cast<double>(small_model().trained_elements()));
  std::vector<Layout> all = layouts();
  all.push_back({.tensor = 2, .expert = 2});
  for (const Layout& layout : all) {
    weights_after(layout, [&](const Rank& rank) {
      rank.set_gradients(ones);
      EXPECT_EQ(gradient_norm(rank.store, rank.groups), expected) << to_string(layout);
    });
  }
}

TEST(GradientNorm, ClipsOnlyAboveTheLimit) {
  EXPECT_EQ(clip_factor(0, 1), 1);
  EXPECT_EQ(clip_factor(0.5, 1), 1);
  EXPECT_DOUBLE_EQ(clip_factor(4, 2), 2 / 4.000001);
  EXPECT_EQ(clip_factor(4, 0), 1);
}

TEST(AdamW, FirstStepFollowsTheSignAndDecaysOnlyMatrices) {
  const OptimizerSettings settings{.eps = 1e-20};
  const Table gradients = random_table(1);
  Table expected = random_table(0);
  for (size_t id = 0; const ParamSpec& spec : small_model().params) {
    if (!spec.is_vector()) expected[id] *= 1 - (kRate * settings.weight_decay);
    if (spec.kind == ParamKind::trained) expected[id] -= kRate * gradients[id].sign();
    ++id;
  }
  expect_near(train(settings, {}, 1), expected, 1e-6);
}

TEST(AdamW, GivesTheSameBitsUnderEveryLayout) {
  const Table expected = train({}, {});
  for (const Layout& layout : layouts()) {
    SCOPED_TRACE(to_string(layout));
    expect_near(train({}, layout), expected, 0);
  }
}

TEST(Muon, OrthogonalisesEachPieceApart) {
  OptimizerSettings plain = muon();
  plain.muon.nesterov = false;
  plain.muon.schedule.push_back({.coefficients = {2, -1.5, 0.5}, .steps = 2});
  const at::Tensor by_head = at::arange(24).view({kHeads, 6});
  for (const OptimizerSettings& settings : {muon(), plain}) {
    const Table trained = train(settings, {}, 3);
    expect_muon_on("layers.0.qkv", at::arange(24), settings, trained, 3);
    expect_muon_on("layers.0.qkv", at::arange(36, 48), settings, trained, 3);
    expect_muon_on("layers.0.out", at::arange(10), settings, trained, 3);
    expect_muon_on("layers.1.query", by_head.slice(1, 0, 4).flatten(), settings, trained, 3);
    expect_muon_on("layers.1.query", by_head.slice(1, 4, 6).flatten(), settings, trained, 3);
    expect_muon_on("layers.1.experts", at::arange(35, 42), settings, trained, 3);
  }
}

TEST(Muon, LeavesVectorsAndNamedMatricesToAdamW) {
  OptimizerSettings settings = muon();
  settings.muon.adamw = {"embedding.weight", "*.router"};
  const Table mixed = train(settings, {});
  const Table adamw = train({}, {});
  for (const char* name : {"embedding.weight", "layers.1.router", "layers.0.norm"}) {
    EXPECT_TRUE(mixed[id_of(name)].equal(adamw[id_of(name)])) << name;
  }
}

TEST(Muon, UpdateDoesNotDependOnSharding) {
  const Table expected = train(muon(), {});
  for (const Layout& layout : layouts()) {
    SCOPED_TRACE(to_string(layout));
    expect_near(train(muon(), layout), expected, 1e-6);
  }
}

TEST(Muon, UpdateDoesNotDependOnTheCaps) {
  const Table expected = train(muon(), {});
  for (const auto cap :
       {&MuonSettings::gather_gb, &MuonSettings::newton_schulz_gb, &MuonSettings::update_gb}) {
    for (const double gigabytes : {1e-9, 2e-6}) {
      OptimizerSettings settings = muon();
      settings.muon.*cap = gigabytes;
      expect_near(train(settings, {.data = 4, .tensor = 2, .expert = 2, .shard = 2}), expected,
                  1e-6);
    }
  }
}

TEST(Muon, CopiesAgreeInBf16) {
  const Table exact = train(muon(), {}, 1);
  const Table rounded = train(muon(), {.data = 2, .tensor = 2, .pipeline = 2}, 1, Precision::bf16);
  const ParamId id = id_of("layers.0.out");
  const auto error = (rounded[id] - exact[id]).norm().item<double>();
  EXPECT_GT(error, 0);
  EXPECT_LT(error, 0.05 * (exact[id] - random_table(0)[id]).norm().item<double>());
}

TEST(Optimizer, StateIsAllThatAResumeNeeds) {
  const Layout layout{.data = 2, .pipeline = 2, .shard = 2};
  const Table resumed = weights_after(layout, [](const Rank& rank) {
    const auto first = make_optimizer(muon(), rank.plan, rank.groups, rank.store);
    const auto second = make_optimizer(muon(), rank.plan, rank.groups, rank.store);
    take_step(rank, *first, 1);
    const std::vector<StateTensor> saved = first->state();
    for (size_t index = 0; const StateTensor& state : second->state()) {
      state.tensor.copy_(saved[index++].tensor);
    }
    take_step(rank, *second, 2);
  });
  expect_near(resumed, train(muon(), layout, 2), 0);
}

std::string findings_about(const Recipe& recipe, const Declarations& model) {
  Findings findings;
  check_optimizer(recipe, model, findings);
  std::string text;
  for (const Finding& finding : findings.all()) text += to_string(finding);
  return text;
}

TEST(Optimizer, ReportsSettingsThatDoNothing) {
  Recipe recipe{.optimizer = muon(), .moe = {.bias_update_rate = 0.1}};
  recipe.optimizer.qk_clip = 100;
  Declarations model = small_model();
  EXPECT_THAT(findings_about(recipe, model), IsEmpty());

  recipe.optimizer.muon.adamw = {"layers.0.ruoter"};
  EXPECT_THAT(findings_about(recipe, model), HasSubstr("did you mean 'layers.0.router'"));
  recipe.optimizer.muon.adamw = {"*"};
  EXPECT_THAT(findings_about(recipe, model), HasSubstr("Muon updates nothing"));

  model.clip_rules.clear();
  model.balance_rules.clear();
  EXPECT_THAT(findings_about(recipe, model), HasSubstr("optimizer.qk_clip: has no effect"));
  EXPECT_THAT(findings_about(recipe, model), HasSubstr("moe.bias_update_rate: has no effect"));
}

}  // namespace
}  // namespace lockstep::testing
