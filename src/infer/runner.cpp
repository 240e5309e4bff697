#include "infer/runner.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <variant>

#include "base/error.h"
#include "ops/linear.h"
#include "parallel/collectives.h"
#include "plan/degrees.h"
#include "weights/model_files.h"

namespace lockstep {
namespace {

constexpr int64_t kLongestSequence = int64_t{1} << 24;

Recipe recipe_for_running(const Recipe& given, int ranks) {
  Recipe recipe{.seed = given.seed,
                .device = given.device,
                .precision = given.precision,
                .model = given.model,
                .file = given.file};
  recipe.parallel.tensor = given.serve.tensor;
  recipe.parallel.expert = given.serve.expert;
  recipe.train.global_batch = ranks;
  // An indexer chooses no more blocks than a row of this length has.
  recipe.data.seq_length = kLongestSequence;
  for (const auto& [key, origin] : given.origins) {
    if (key.starts_with("model.")) recipe.origins[key] = origin;
  }
  recipe.origins["parallel.tensor"] = given.origin("serve.tensor");
  recipe.origins["parallel.expert"] = given.origin("serve.expert");
  return recipe;
}

/// The most ranks, of these, that every layer's experts divide among.
int64_t widest_expert_degree(const ModelConfig& model, int64_t ranks) {
  int64_t experts = 0;
  for (const LayerConfig& layer : model.layers) {
    const auto* moe = std::get_if<MoeConfig>(&layer.feed_forward);
    if (moe != nullptr) experts = std::gcd(experts, moe->experts);
  }
  return experts > 0 ? std::gcd(experts, ranks) : 1;
}

void check_capture_ids(const std::vector<int64_t>& layers, int64_t depth) {
  const auto exists = [&](int64_t layer) { return layer >= 0 && layer <= depth; };
  if (!layers.empty() && layers.back() == depth && std::ranges::all_of(layers, exists)) return;
  throw InputError("cannot capture [{}] of {} layers; each must be from 0 to {}, and the last {}",
                   fmt::join(layers, ", "), depth, depth, depth);
}

/// One document, padded so that it divides among the tensor ranks.
Row padded_row(std::span<const int64_t> ids, int64_t tensor_ranks) {
  const int64_t length = std::ssize(ids);
  const int64_t padded = round_up(std::max<int64_t>(length, 1), tensor_ranks);
  Row row = empty_row(padded);
  std::ranges::copy(ids, row.ids.begin());
  row.length = length;
  mark_document(row, length, padded);
  return row;
}

void run_whole_unit(const LanguageModel& model, UnitId unit, Bundle& bundle,
                    const ForwardContext& context) {
  for (int segment = 0;; ++segment) {
    Flow flow{.bundle = std::move(bundle)};
    model.forward(unit, segment, flow, context);
    bundle = std::move(flow.bundle);
    if (!flow.exchange) return;
    flow.exchange->start(bundle.at(kExchangedRows)).wait();
  }
}

}  // namespace

int replica_ranks(const Recipe& recipe) {
  return static_cast<int>(std::lcm(recipe.serve.tensor, recipe.serve.expert));
}

std::unique_ptr<FrozenModel> plan_frozen_model(const Recipe& recipe, int ranks,
                                               Findings& findings) {
  Recipe running = recipe_for_running(recipe, ranks);
  ModelSource source = locate_model(running);
  std::optional<ModelDescription> description = read_model(running, source, findings);
  if (!description) return nullptr;
  const int64_t widest = widest_expert_degree(description->config, ranks);
  if (recipe.serve.expert == 1 && !recipe.is_set("serve.expert")) running.parallel.expert = widest;
  LanguageModel model(std::move(description->config), running);
  Plan plan = make_plan(running, ranks, model.declarations(), findings);
  if (plan.mesh.size(Axis::expert_shard) > 1 && running.parallel.expert < widest) {
    findings.note(
        "experts-gathered", recipe.origin("serve.expert"),
        fmt::format("the tensor ranks gather the experts' weights for every pass; with {} "
                    "only tokens would travel",
                    widest));
  }
  return std::make_unique<FrozenModel>(
      FrozenModel{.recipe = std::move(running),
                  .source = std::move(source),
                  .names = std::move(description->names),
                  .exported_config = std::move(description->exported_config),
                  .model = std::move(model),
                  .plan = std::move(plan)});
}

void check_token_ids(std::span<const int64_t> ids, const ModelConfig& config) {
  if (ids.empty()) throw InputError("there is no token to run the model on");
  for (const int64_t id : ids) {
    if (id >= 0 && id < config.vocabulary) continue;
    throw InputError("the token {} is outside the model's vocabulary of {}; use its own tokenizer",
                     id, config.vocabulary);
  }
}

Runner::Runner(const FrozenModel& model, World& world)
    : model_(model), groups_(model.plan, world), store_(model.plan, groups_, Purpose::evaluation) {
  check_source(model.source, model.plan.model, model.names);
  load_weights(model.source, model.plan, model.names, store_, model.recipe.seed);
  store_.refresh();
}

at::Tensor Runner::run_layers(Row row, const CachedPass* cache,
                              const std::vector<int64_t>& capture_layers) {
  TokenBatch batch({std::move(row)}, 0, model_.plan.mesh, groups_.rank(), ContextMethod::colossal);
  const ForwardContext context(store_, groups_, std::move(batch), model_.config().rope,
                               std::nullopt, cache);
  // Unit n, counted from the embedding, ends with n layers applied. The final norm follows.
  std::vector<at::Tensor> planes(capture_layers.size());
  Bundle bundle;
  for (UnitId unit = 0; unit <= model_.plan.model.layers + 1; ++unit) {
    store_.request(unit);
    store_.await(unit);
    run_whole_unit(model_.model, unit, bundle, context);
    store_.release(unit);
    for (size_t plane = 0; plane + 1 < planes.size(); ++plane) {
      if (capture_layers[plane] == unit) planes[plane] = tapped_state(bundle.at(kHidden));
    }
  }
  planes.back() = bundle.at(kHidden);
  return gather_rows(at::stack(planes, 1), groups_.along(Axis::tensor), "captured states");
}

HiddenStates Runner::capture(std::span<const int64_t> ids,
                             const std::vector<int64_t>& capture_layers) {
  check_token_ids(ids, model_.config());
  check_capture_ids(capture_layers, model_.plan.model.layers);
  const at::NoGradGuard no_gradients;
  // Ranks past the tensor degree bring only padding, and lend their experts.
  const bool has_sample = groups_.along(Axis::data).rank() == 0;
  Row row = padded_row(has_sample ? ids : ids.first(0), groups_.along(Axis::tensor).size());
  const at::Tensor planes = run_layers(std::move(row), nullptr, capture_layers);
  if (!has_sample) return {};
  return {.planes = planes.narrow(0, 0, std::ssize(ids)).cpu(),
          .final_state = FinalState::after_norm};
}

at::Tensor Runner::extend(KvCache& cache, const std::vector<Continuation>& continuations,
                          const std::vector<int64_t>& capture_layers) {
  const int tensor_ranks = groups_.along(Axis::tensor).size();
  if (groups_.along(Axis::data).size() > 1) {
    throw Error("cannot decode on {} ranks with a tensor degree of {}; make them equal",
                groups_.along(Axis::world).size(), tensor_ranks);
  }
  if (continuations.empty()) throw Error("a pass needs a sequence to continue");
  for (const Continuation& more : continuations) check_token_ids(more.ids, model_.config());
  check_capture_ids(capture_layers, model_.plan.model.layers);
  const c10::InferenceMode inference;
  const CachedPass pass(cache, continuations);
  const Row row = pass.as_row(tensor_ranks);
  return run_layers(row, &pass, capture_layers).narrow(0, 0, row.length);
}

int64_t Runner::first_token_of(ParamId table) const {
  const Group& tensor = groups_.along(Axis::tensor);
  const Segment& tokens = model_.plan.param(table).split.segments.front();
  return tokens.granules_of(tensor.size(), tensor.rank()).begin;
}

at::Tensor Runner::embed(const std::vector<int64_t>& ids) const {
  const c10::InferenceMode inference;
  const ParamId table = model_.plan.model.units.front().params.front();
  const at::Tensor own =
      ops::embedding(at::tensor(ids), store_.weight(table), first_token_of(table));
  return sum_over(own, groups_.along(Axis::tensor), "embedding");
}

at::Tensor Runner::own_logits(const at::Tensor& states) const {
  const c10::InferenceMode inference;
  return ops::linear(states, store_.weight(model_.plan.model.units.back().params.front()));
}

std::vector<int64_t> Runner::best_tokens(const at::Tensor& states) const {
  const c10::InferenceMode inference;
  const int64_t first_token = first_token_of(model_.plan.model.units.back().params.front());
  const auto [logits, tokens] = own_logits(states).max(1);
  Group& tensor = groups_.along(Axis::tensor);
  // Both are [ranks, rows], and a lower rank has lower tokens.
  const at::Tensor rank_logits = gather_rows(logits.unsqueeze(0), tensor, "best logits");
  const at::Tensor rank_tokens =
      gather_rows(tokens.unsqueeze(0) + first_token, tensor, "best tokens");
  const auto [largest, rank] = rank_logits.max(0, /*keepdim=*/true);
  if (!largest.isfinite().all().item<bool>()) {
    throw Error("the logits are not finite; check the weights for NaN and infinity");
  }
  const at::Tensor best = rank_tokens.gather(0, rank).cpu();
  const int64_t* first = best.const_data_ptr<int64_t>();
  return {first, first + best.numel()};
}

}  // namespace lockstep
