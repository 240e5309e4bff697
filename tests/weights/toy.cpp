#include "weights/toy.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "base/checksum.h"
#include "comm/threads.h"
#include "formats/safetensors.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kWidth = 3;
constexpr int64_t kExperts = 4;
constexpr NormalInit kNormal{0.5};

Split by_rows(std::vector<Segment> segments) { return {Split::Along::rows, std::move(segments)}; }

void declare_attention(const Scope& layer) {
  const Segment heads{"heads", 4, 2};
  const Segment shared_heads{"key/value heads", 2, 2, Deal::repeated};
  layer.declare({.name = "norm", .shape = {kWidth}, .init = ConstantInit{{1, 2}}});
  layer.declare({.name = "qkv",
                 .shape = {16, kWidth},
                 .init = kNormal,
                 .split = by_rows({heads, shared_heads, shared_heads}),
                 .parts = {8, 4, 4}});
  layer.declare({.name = "out",
                 .shape = {kWidth, 8},
                 .init = kNormal,
                 .split = {Split::Along::columns, {heads}}});
}

void declare_experts(const Scope& layer) {
  layer.declare({.name = "experts",
                 .shape = {kExperts, 5, kWidth},
                 .init = kNormal,
                 .mesh = MeshKind::expert,
                 .split = by_rows({{"experts", kExperts, 5}}),
                 .parts = {3, 2}});
  layer.declare(
      {.name = "bias", .shape = {kExperts}, .storage = Storage::fp32, .kind = ParamKind::buffer});
  layer.declare({.name = "table",
                 .shape = {11, 2},
                 .init = CyclicInit{kExperts},
                 .storage = Storage::int64,
                 .kind = ParamKind::buffer});
}

Plan plan_for(const Layout& layout, const Declarations& model) {
  Recipe recipe;
  recipe.parallel = {.tensor = layout.tensor,
                     .pipeline = layout.pipeline,
                     .context = layout.context,
                     .expert = layout.expert,
                     .shard = layout.shard};
  Findings findings;
  const int ranks = layout.data * layout.tensor * layout.pipeline * layout.context;
  Plan plan = make_plan(recipe, ranks, model, findings);
  findings.throw_if_errors<Error>();
  return plan;
}

at::Tensor cut(const at::Tensor& matrix, const Box& box) {
  return matrix.slice(0, box.rows.begin, box.rows.end).slice(1, box.columns.begin, box.columns.end);
}

void expect_boxes(const ParamSpec& spec, const StateTensor& state, const at::Tensor& logical) {
  for (const HeldBox& held : state.shard->holding.boxes) {
    EXPECT_TRUE(at::equal(rows_of(state.tensor, held), cut(logical, held.box)))
        << state.slot << " of " << spec.name << " from row " << held.box.rows.begin;
  }
}

}  // namespace

Declarations toy_model() {
  Declarations model{.layers = 4};
  const ParamId embedding = Scope(model, {.name = "embedding"})
                                .declare({.name = "weight",
                                          .shape = {11, kWidth},
                                          .init = kNormal,
                                          .split = by_rows({{"tokens", 11, 1, Deal::uneven}})});
  for (int64_t index = 0; index < model.layers; ++index) {
    const Scope layer(model, {.name = fmt::format("layers.{}", index), .layer = index});
    index % 2 == 0 ? declare_attention(layer) : declare_experts(layer);
  }
  Scope(model, {.name = "head"}).share(embedding);
  return model;
}

NameMap toy_names() {
  NameMap names;
  names["embedding.weight"] = {
      .spellings = {{"embed"}}, .written_copies = {"embed_again"}, .unwritten_copies = {"lm_head"}};
  names["layers.0.qkv"] = {.spellings = {{"0.q", "0.k", "0.v"}}};
  names["layers.1.experts"] = {.spellings = {{"1.#.gate", "1.#.up"}, {"1.fused"}}};
  return names;
}

std::vector<Layout> toy_layouts() {
  return {{},
          {.data = 2},
          {.tensor = 4},
          {.data = 4, .expert = 2, .shard = 4},
          {.pipeline = 4},
          {.tensor = 2, .context = 2, .expert = 4},
          {.data = 2, .tensor = 2, .pipeline = 2, .expert = 2, .shard = 2}};
}

at::Tensor pattern(const ParamSpec& spec, int variant) {
  const auto start = static_cast<int64_t>(checksum(spec.name) % 10'000) * 100;
  return (at::arange(spec.elements()) + start + (variant * int64_t{1'000'000}))
      .view({spec.rows(), spec.columns()})
      .to(spec.storage == Storage::int64 ? at::kLong : at::kFloat);
}

ToyRank::ToyRank(const Plan& its_plan, World& world)
    : plan(its_plan), groups(plan, world), store(plan, groups, Purpose::training) {
  for (const Shard& shard : store.shards()) {
    if (shard.grad.defined()) moments.push_back({&shard, "moment", at::zeros_like(shard.value)});
  }
}

std::vector<StateTensor> ToyRank::state() const {
  std::vector<StateTensor> all = store.state();
  all.insert(all.end(), moments.begin(), moments.end());
  return all;
}

void ToyRank::set(int variant) const {
  for (const auto& [shard, slot, tensor] : state()) {
    const at::Tensor logical = pattern(plan.param(shard->id), variant);
    for (const HeldBox& held : shard->holding.boxes) {
      rows_of(tensor, held).copy_(cut(slot == kWeightSlot ? logical : -logical, held.box));
    }
  }
}

void ToyRank::expect_weights(const std::function<at::Tensor(const ParamSpec&)>& logical) const {
  for (const StateTensor& weight : store.state()) {
    const ParamSpec& spec = plan.param(weight.shard->id);
    expect_boxes(spec, weight, logical(spec));
  }
}

void ToyRank::expect_weights(int variant) const {
  expect_weights([&](const ParamSpec& spec) { return pattern(spec, variant); });
}

void ToyRank::expect_state(int variant) const {
  expect_weights(variant);
  for (const StateTensor& moment : moments) {
    const ParamSpec& spec = plan.param(moment.shard->id);
    expect_boxes(spec, moment, -pattern(spec, variant));
  }
}

void on_ranks(const Layout& layout, const std::function<void(ToyRank&)>& body,
              const Declarations& model) {
  const Plan plan = plan_for(layout, model);
  run_on_threads(plan.mesh.size(Axis::world), [&](World& world) {
    SCOPED_TRACE(fmt::format("rank {} under {}", world.rank(), to_string(layout)));
    ToyRank rank(plan, world);
    body(rank);
  });
}

void save_steps(const Path& checkpoints, const std::vector<int>& steps,
                const CheckpointSettings& settings, const Layout& layout) {
  on_ranks(layout, [&](const ToyRank& rank) {
    CheckpointWriter writer(checkpoints, settings, rank.context());
    for (const int step : steps) {
      rank.set(step);
      writer.save({.step = step}, rank.state());
    }
    writer.finish();
    EXPECT_EQ(writer.saved(), std::ssize(steps));
  });
}

void write_tensors(const Path& file, const Tensors& tensors) {
  std::vector<TensorInfo> header;
  for (const auto& [name, tensor] : tensors) {
    header.push_back({name, tensor.scalar_type(), tensor.sizes().vec()});
  }
  SafetensorsWriter writer(file, header);
  for (const auto& [name, tensor] : tensors) writer.append(tensor);
  writer.finish();
}

Tensors read_tensors(const Path& file) {
  const SafetensorsFile opened(file);
  Tensors tensors;
  for (const TensorInfo& info : opened.tensors()) {
    tensors[info.name] = opened.view(info.name).clone();
  }
  return tensors;
}

Names names_in(const Path& folder) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

void flip_last_byte(const Path& file) {
  std::string content = read_file(file);
  content.back() ^= 1;
  write_atomically(file, content);
}

ModelSource locate(const Path& from) {
  Recipe recipe;
  recipe.model.from = from;
  recipe.origins["model.from"] = {"model.from", {"run.yaml", 4}};
  return locate_model(recipe);
}

}  // namespace lockstep::testing
