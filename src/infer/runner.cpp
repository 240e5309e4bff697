#include "infer/runner.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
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

void check_ids(std::span<const int64_t> ids, const ModelConfig& config) {
  if (ids.empty()) throw InputError("there is no token to run the model on");
  for (const int64_t id : ids) {
    if (id >= 0 && id < config.vocabulary) continue;
    throw InputError("the token {} is outside the model's vocabulary of {}; use its own tokenizer",
                     id, config.vocabulary);
  }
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
  const int64_t padded = divide_up(std::max<int64_t>(length, 1), tensor_ranks) * tensor_ranks;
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
  LanguageModel model(std::move(description->config), running);
  Plan plan = make_plan(running, ranks, model.declarations(), findings);
  return std::make_unique<FrozenModel>(
      FrozenModel{.recipe = std::move(running),
                  .source = std::move(source),
                  .names = std::move(description->names),
                  .exported_config = std::move(description->exported_config),
                  .model = std::move(model),
                  .plan = std::move(plan)});
}

Runner::Runner(const FrozenModel& model, World& world)
    : model_(model), groups_(model.plan, world), store_(model.plan, groups_, Purpose::evaluation) {
  check_source(model.source, model.plan.model, model.names);
  load_weights(model.source, model.plan, model.names, store_, model.recipe.seed);
  store_.refresh();
}

HiddenStates Runner::capture(std::span<const int64_t> ids,
                             const std::vector<int64_t>& capture_layers) {
  const ModelConfig& config = model_.config();
  const int64_t depth = std::ssize(config.layers);
  check_ids(ids, config);
  check_capture_ids(capture_layers, depth);
  const at::NoGradGuard no_gradients;

  // Ranks past the tensor degree bring only padding, and lend their experts.
  const bool has_sample = groups_.along(Axis::data).rank() == 0;
  Group& tensor = groups_.along(Axis::tensor);
  TokenBatch batch({padded_row(has_sample ? ids : ids.first(0), tensor.size())}, 0,
                   model_.plan.mesh, groups_.rank(), ContextMethod::colossal);
  const ForwardContext context(store_, groups_, std::move(batch), config.rope, std::nullopt);

  // Unit n, counted from the embedding, ends with n layers applied. The final norm follows.
  std::vector<at::Tensor> planes(capture_layers.size());
  Bundle bundle;
  for (UnitId unit = 0; unit <= depth + 1; ++unit) {
    run_whole_unit(model_.model, unit, bundle, context);
    for (size_t plane = 0; plane + 1 < planes.size(); ++plane) {
      if (capture_layers[plane] == unit) planes[plane] = tapped_state(bundle.at(kHidden));
    }
  }
  planes.back() = bundle.at(kHidden);
  if (!has_sample) return {};
  const at::Tensor all = gather_rows(at::stack(planes, 1), tensor, "captured states");
  return {.planes = all.narrow(0, 0, std::ssize(ids)).cpu(), .final_state = FinalState::after_norm};
}

}  // namespace lockstep
