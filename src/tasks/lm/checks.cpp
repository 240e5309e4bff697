#include "tasks/lm/checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <variant>

#include "models/token_batch.h"
#include "plan/degrees.h"
#include "recipe/resolved.h"
#include "tasks/lm/terms.h"

namespace lockstep {
namespace {

bool lists_its_keys(const AttentionConfig& attention) {
  const auto* grouped = std::get_if<GroupedAttentionConfig>(&attention);
  return grouped != nullptr ? grouped->indexer.has_value()
                            : std::holds_alternative<CompressedAttentionConfig>(attention);
}

void check_ulysses(const Recipe& recipe, const ModelConfig& model, Findings& findings) {
  const ParallelSettings& parallel = recipe.parallel;
  if (parallel.context_method != ContextMethod::ulysses) return;
  if (parallel.context > 1 &&
      std::ranges::any_of(model.layers, lists_its_keys, &LayerConfig::attention)) {
    findings.warning("no-effect", recipe.origin("parallel.context_method"),
                     "has no effect on sparse or compressed attention, which always gathers its "
                     "keys; colossal shares that work out more evenly");
  }
  for (const LayerConfig& layer : model.layers) {
    if (lists_its_keys(layer.attention)) continue;
    const int64_t heads = std::visit([](const auto& kind) { return kind.heads; }, layer.attention);
    const int64_t tensor = layer.is_attention_whole ? 1 : parallel.tensor;
    if (heads % tensor != 0 || heads / tensor % parallel.context == 0) continue;
    findings.error(
        "layout-indivisible", recipe.origin("parallel.context"),
        fmt::format("ulysses cannot spread the {} heads of a tensor rank over {} ranks; "
                    "use one of {}, or parallel.context_method=colossal",
                    heads / tensor, parallel.context, fmt::join(divisors(heads / tensor), ", ")));
  }
}

bool has_module(const ModelConfig& model, Module module) {
  const auto any_moe = [&](const auto& is_wanted) {
    return std::ranges::any_of(model.layers, [&](const LayerConfig& layer) {
      const auto* moe = std::get_if<MoeConfig>(&layer.feed_forward);
      return moe != nullptr && is_wanted(*moe);
    });
  };
  switch (module) {
    case Module::residual: return model.hyper.has_value();
    case Module::mlp_experts:
    case Module::mlp_experts_activation: return has_experts(model);
    case Module::mlp_shared:
    case Module::mlp_shared_activation:
      return any_moe([](const MoeConfig& moe) { return moe.shared_width > 0; });
    default: return true;
  }
}

void check_idle_settings(const Recipe& recipe, const ModelConfig& model, Findings& findings) {
  const auto idle_if = [&](bool is_idle, std::string_view key, std::string_view reason) {
    if (is_idle)
      findings.warning("no-effect", recipe.origin(key), fmt::format("has no effect: {}", reason));
  };
  const bool is_dense = !has_experts(model);
  idle_if(is_dense && recipe.moe.balance_loss > 0, "moe.balance_loss", "the model has no experts");
  idle_if(is_dense && recipe.moe.force_balance, "moe.force_balance", "the model has no experts");
  idle_if(!model.mtp_layer && recipe.mtp.loss_weight != MtpSettings{}.loss_weight,
          "mtp.loss_weight", "the model has no multi-token prediction layer");
  idle_if(recipe.parallel.overlap_b_f && recipe.parallel.expert == 1, "parallel.overlap_b_f",
          "passes are paired, but without expert parallelism there is no all-to-all to hide");
  if (!recipe.train.recompute_modules) return;
  for (const auto& [module, layers] : *recipe.train.recompute_modules) {
    idle_if(!has_module(model, module), "train.recompute_modules",
            fmt::format("the model has no {}", name_of(module)));
  }
}

}  // namespace

void check_lm(const Recipe& recipe, const ModelConfig& model, Findings& findings) {
  check_token_split(recipe, findings);
  check_ulysses(recipe, model, findings);
  check_idle_settings(recipe, model, findings);
  if (recipe.data.seq_length > model.max_positions) {
    findings.warning(
        "past-max-positions", recipe.origin("data.seq_length"),
        fmt::format("rows of {} tokens are longer than the model's {} positions; shorten "
                    "them, or raise model.config.max_position_embeddings",
                    recipe.data.seq_length, model.max_positions));
  }
}

void check_image_tokens(const Recipe& recipe, const Json& config, const Rows& rows,
                        Findings& findings) {
  constexpr int64_t kRowsRead = 100;
  for (const char* key : {"image_token_index", "video_token_index"}) {
    const Json token = config.value(key, Json());
    if (!token.is_number_integer()) continue;
    for (int64_t index = 0; index < std::min(rows.size(), kRowsRead); ++index) {
      const Row row = rows.at(index);
      const auto end = row.ids.begin() + row.length;
      if (std::find(row.ids.begin(), end, token.get<int64_t>()) == end) continue;
      findings.warning("image-token", recipe.origin("data.train"),
                       fmt::format("has the token {}, the model's {}; image and video input is "
                                   "not implemented, so it trains as text; remove such samples",
                                   token.dump(), key));
      return;
    }
  }
}

}  // namespace lockstep
