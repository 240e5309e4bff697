#include "optim/fixture.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>

#include <mutex>

#include "base/error.h"
#include "comm/threads.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kWidth = 10;
constexpr int64_t kHeadSize = 6;

void declare_attention(const Scope& layer) {
  const Segment heads{"heads", kHeads, kHeadSize};
  const Segment shared_heads{"key/value heads", 2, kHeadSize, Deal::repeated};
  layer.declare({.name = "norm", .shape = {kWidth}});
  layer.declare({.name = "qkv",
                 .shape = {heads.size() + (2 * shared_heads.size()), kWidth},
                 .split = {Split::Along::rows, {heads, shared_heads, shared_heads}},
                 .parts = {heads.size(), shared_heads.size(), shared_heads.size()}});
  layer.declare(
      {.name = "out", .shape = {kWidth, heads.size()}, .split = {Split::Along::columns, {heads}}});
  const StridedRows plain{0, 4, kHeadSize, kHeads};
  const StridedRows rotary{4, 2, kHeadSize, kHeads};
  const ParamId query = layer.declare({.name = "query",
                                       .shape = {heads.size(), kWidth},
                                       .split = {Split::Along::rows, {heads}},
                                       .muon_pieces = {plain, rotary}});
  layer.add_rule(
      LogitClipRule{layer.full_name("logits"), {{query, plain, 0.5}, {query, rotary, 1}}});
}

void declare_experts(const Scope& layer) {
  layer.declare({.name = "router", .shape = {kExperts, kWidth}});
  const ParamId bias =
      layer.declare({.name = "bias", .shape = {kExperts}, .kind = ParamKind::buffer});
  layer.add_rule(BalanceRule{layer.full_name("load"), bias});
  layer.declare({.name = "experts",
                 .shape = {kExperts, 14, kWidth},
                 .mesh = MeshKind::expert,
                 .split = {Split::Along::rows, {{"experts", kExperts, 14}}},
                 .parts = {7, 7}});
}

at::Tensor in_table(const Table& table, ParamId id, const Box& box) {
  return table[id]
      .slice(0, box.rows.begin, box.rows.end)
      .slice(1, box.columns.begin, box.columns.end);
}

void fill(const ParamStore& store, at::Tensor Shard::* slot, const Table& table) {
  for (const Shard& shard : store.shards()) {
    if (!(shard.*slot).defined()) continue;
    for (const HeldBox& held : shard.holding.boxes) {
      rows_of(shard.*slot, held).copy_(in_table(table, shard.id, held.box));
    }
  }
}

/// Elements of `weights` that no rank has reported yet are NaN.
void report_weights(const Rank& rank, const Table& weights) {
  for (const Shard& shard : rank.store.shards()) {
    for (const HeldBox& held : shard.holding.boxes) {
      const at::Tensor known = in_table(weights, shard.id, held.box);
      const at::Tensor own = rows_of(shard.value, held);
      EXPECT_TRUE((known.isnan() | (known == own)).all().item<bool>())
          << "copies of " << rank.plan.param(shard.id).name << " differ";
      known.copy_(own);
    }
  }
}

}  // namespace

Declarations small_model() {
  Declarations model{.layers = 2};
  const Split by_token{Split::Along::rows, {{"tokens", 13, 1, Deal::uneven}}};
  const Scope embedding(model, {.name = "embedding"});
  embedding.declare({.name = "weight", .shape = {13, kWidth}, .split = by_token});
  const ParamId tied =
      embedding.declare({.name = "tied", .shape = {13, kWidth}, .split = by_token});
  for (int64_t index = 0; index < model.layers; ++index) {
    const Scope layer(model, {.name = fmt::format("layers.{}", index), .layer = index});
    declare_attention(layer);
    declare_experts(layer);
  }
  Scope(model, {.name = "head"}).share(tied);
  return model;
}

ParamId id_of(const std::string& name) {
  const std::vector<ParamSpec> params = small_model().params;
  return static_cast<ParamId>(std::ranges::find(params, name, &ParamSpec::name) - params.begin());
}

std::vector<Layout> layouts() {
  return {{.tensor = 2},
          {.tensor = 4},
          {.data = 2},
          {.data = 2, .shard = 2},
          {.data = 3, .shard = 3},
          {.data = 4, .expert = 4},
          {.data = 4, .expert = 2, .shard = 2},
          {.data = 6, .expert = 2, .shard = 6},
          {.data = 2, .pipeline = 2, .shard = 2},
          {.data = 2, .tensor = 4, .expert = 4, .shard = 2},
          {.data = 2, .tensor = 2, .pipeline = 2, .context = 2, .expert = 2}};
}

Plan plan_for(const Layout& layout, Declarations model, Precision precision) {
  Recipe recipe{.precision = precision};
  recipe.train.global_batch = layout.data;
  recipe.parallel = {.tensor = layout.tensor,
                     .pipeline = layout.pipeline,
                     .context = layout.context,
                     .expert = layout.expert,
                     .shard = layout.shard};
  Findings findings;
  Plan plan = make_plan(recipe, Mesh(layout).size(Axis::world), std::move(model), findings);
  findings.throw_if_errors<Error>();
  return plan;
}

Table random_table(uint64_t seed) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  Table table;
  for (const ParamSpec& spec : small_model().params) {
    table.push_back(at::randn({spec.rows(), spec.columns()}, generator));
  }
  return table;
}

void Rank::set_gradients(const Table& gradients) const { fill(store, &Shard::grad, gradients); }

Table weights_after(const Layout& layout, const std::function<void(const Rank&)>& body,
                    Precision precision) {
  const Plan plan = plan_for(layout, small_model(), precision);
  const Table initial = random_table(0);
  Table weights;
  for (const at::Tensor& matrix : initial) weights.push_back(at::full_like(matrix, NAN));
  std::mutex mutex;
  run_on_threads(plan.mesh.size(Axis::world), [&](World& world) {
    const Groups groups(plan, world);
    const ParamStore store(plan, groups, Purpose::training);
    fill(store, &Shard::value, initial);
    const Rank rank{plan, groups, store};
    body(rank);
    const std::scoped_lock lock(mutex);
    report_weights(rank, weights);
  });
  return weights;
}

void expect_near(const Table& actual, const Table& expected, double tolerance) {
  for (size_t id = 0; const ParamSpec& spec : small_model().params) {
    EXPECT_LE((actual[id] - expected[id]).abs().max().item<double>(), tolerance) << spec.name;
    ++id;
  }
}

}  // namespace lockstep::testing
