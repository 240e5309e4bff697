#include "tasks/dflash/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <variant>

#include "base/error.h"
#include "data/tokenizer.h"
#include "models/draft/stored.h"
#include "models/families/config_reader.h"
#include "models/families/rope_settings.h"
#include "stream/address.h"
#include "tasks/lm/miniature.h"

namespace lockstep::dflash {
namespace {

void follow_attention(DraftConfig& draft, const AttentionConfig& attention) {
  if (const auto* grouped = std::get_if<GroupedAttentionConfig>(&attention)) {
    draft.heads = grouped->heads;
    draft.kv_heads = grouped->kv_heads;
    draft.head_width = grouped->head_width;
    return;
  }
  // Latent attention has no key/value heads to follow, so these are Qwen3's.
  const auto* latent = std::get_if<LatentAttentionConfig>(&attention);
  const int64_t width = latent != nullptr
                            ? latent->value_width
                            : std::get<CompressedAttentionConfig>(attention).head_width;
  draft.heads = std::visit([](const auto& kind) { return kind.heads; }, attention);
  draft.kv_heads = std::gcd(draft.heads, 8);
  draft.head_width = std::min<int64_t>(width + (width % 2), 128);
}

int64_t active_width(const LayerConfig& layer) {
  const auto* moe = std::get_if<MoeConfig>(&layer.feed_forward);
  if (moe == nullptr) return std::get<MlpConfig>(layer.feed_forward).inner_width;
  return (moe->choice.top_k * moe->inner_width) + moe->shared_width;
}

std::optional<int64_t> mask_token_of_tokenizer(const Recipe& recipe, const ModelSource& source) {
  const std::optional<Path> folder =
      data::Tokenizer(recipe.data.tokenizer, source.companions).folder();
  return folder ? data::mask_token_of(*folder) : std::nullopt;
}

DraftConfig sized_like_target(const Recipe& recipe, const DraftTarget& target, Findings& findings) {
  const ModelConfig& model = target.description.config;
  DraftConfig draft{.layers = recipe.draft.layers,
                    .width = model.width,
                    .inner_width = active_width(model.layers.back()),
                    .rope = {.theta = model.rope.theta},
                    .block_size = recipe.draft.block_size,
                    .vocabulary = model.vocabulary,
                    .max_positions = model.max_positions,
                    .target_layers = std::ssize(model.layers),
                    .tapped_layers = target.tapped_layers};
  follow_attention(draft, model.layers.back().attention);
  if (recipe.draft.mask_token) return draft;
  const std::optional<int64_t> mask_token = mask_token_of_tokenizer(recipe, target.source);
  draft.mask_token = mask_token.value_or(0);
  if (!mask_token) {
    findings.error(
        "no-mask-token", recipe.origin("draft.mask_token"),
        fmt::format("is unset, and the tokenizer has no mask token; give a token from 0 "
                    "to {} that the target never reads or writes, such as a reserved one",
                    model.vocabulary - 1));
  }
  return draft;
}

void check_sizes(const Recipe& recipe, const DraftConfig& draft, Findings& findings) {
  const auto refuse_if = [&](bool is_wrong, std::string_view key, const std::string& message) {
    if (is_wrong) findings.error("draft-config", recipe.origin(key), message);
  };
  refuse_if(draft.heads % draft.kv_heads != 0,
            recipe.draft.kv_heads ? "draft.kv_heads" : "draft.heads",
            fmt::format("{} query heads cannot share {} key/value heads; set draft.heads to a "
                        "multiple of draft.kv_heads",
                        draft.heads, draft.kv_heads));
  refuse_if(draft.head_width % 2 != 0, "draft.head_dim",
            fmt::format("RoPE turns pairs of channels, but there are {}; make it even",
                        draft.head_width));
  refuse_if(draft.mask_token >= draft.vocabulary, "draft.mask_token",
            fmt::format("is {}, but the target's tokens are 0 to {}; give one of them that it "
                        "never reads or writes",
                        draft.mask_token, draft.vocabulary - 1));
  refuse_if(draft.window && *draft.window < draft.block_size, "draft.window",
            fmt::format("is {}, less than a block; use at least {}", draft.window.value_or(0),
                        draft.block_size));
  refuse_if(recipe.data.seq_length < draft.block_size, "data.seq_length",
            fmt::format("rows of {} tokens have no room for a block; use at least {}",
                        recipe.data.seq_length, draft.block_size));
}

/// A scaling that no loader could read would otherwise be found only after training.
void check_export_scaling(const Recipe& recipe, const DraftConfig& draft, Findings& findings) {
  const Node& scaling = recipe.draft.export_rope_scaling;
  if (scaling.children.empty()) return;
  const Node nothing = from_json(Json::object(), scaling.origin);
  ConfigReader outer(nothing, findings);
  ConfigReader section(scaling, findings);
  RopeSettings(outer, section, draft.rope.theta)
      .read(draft.head_width, "head_dim", draft.max_positions);
  section.report_unread(&scaling, "RoPE");
  findings.note(
      "scaled-export", recipe.origin("draft.export_rope_scaling"),
      "the draft trains on unscaled RoPE, and scaling changes every position, so the "
      "export is not quite the function that was trained; measure it with `lockstep generate`");
}

void check_layout(const Recipe& recipe, Findings& findings) {
  const ParallelSettings& parallel = recipe.parallel;
  const std::map<std::string, int64_t> degrees{{"tensor", parallel.tensor},
                                               {"pipeline", parallel.pipeline},
                                               {"context", parallel.context},
                                               {"expert", parallel.expert}};
  for (const auto& [name, degree] : degrees) {
    if (degree == 1) continue;
    findings.error(
        "unsupported", recipe.origin("parallel." + name),
        fmt::format("is {}, but a draft's trainers are only data-parallel or sharded; use "
                    "parallel.shard, or stream from replicas with serve.tensor and serve.expert",
                    degree));
  }
}

void check_idle(const Recipe& recipe, Findings& findings) {
  const auto idle_if = [&](bool is_idle, std::string_view key, std::string_view reason) {
    if (!is_idle || !recipe.is_set(key)) return;
    findings.warning("no-effect", recipe.origin(key), fmt::format("has no effect: {}", reason));
  };
  const std::string_view frozen = "the target is frozen, and a draft is dense";
  const std::string_view whole = "a draft takes each row as one sample";
  idle_if(recipe.data.pack, "data.pack", "a draft takes one sample a row, and computes no padding");
  idle_if(recipe.data.megatron.reset_attention, "data.megatron.reset_attention", whole);
  idle_if(recipe.data.megatron.reset_positions, "data.megatron.reset_positions", whole);
  idle_if(recipe.moe.balance_loss > 0, "moe.balance_loss", frozen);
  idle_if(recipe.moe.bias_update_rate > 0, "moe.bias_update_rate", frozen);
  idle_if(recipe.moe.force_balance, "moe.force_balance", frozen);
  idle_if(true, "mtp.loss_weight", frozen);
  idle_if(recipe.parallel.overlap_b_f, "parallel.overlap_b_f", "there is no all-to-all to hide");
  idle_if(recipe.train.recompute == Recompute::selective && !recipe.train.recompute_layers,
          "train.recompute", "a draft recomputes whole layers; use `full`");
  idle_if(true, "train.recompute_modules", "a draft recomputes whole layers");
  idle_if(recipe.draft.dump && recipe.draft.states != StateSupply::offline, "draft.dump",
          "only draft.states=offline trains on a dump");
  for (const char* key : {"serve.tensor", "serve.expert"}) {
    if (recipe.draft.states != StateSupply::online || !recipe.is_set(key)) continue;
    findings.note("no-effect", recipe.origin(key),
                  "has no effect on online states; parallel.shard divides the trainers' target");
  }
  if (recipe.data.train.size() > 1 && recipe.data.train.front().weight) {
    findings.note("fixed-blend", recipe.origin("data.train"),
                  "a draft's every pass takes the same samples of the blend");
  }
}

void check_streaming(const Recipe& recipe, Findings& findings) {
  const auto check_address = [&](const auto& parse, const std::string& text, const char* key) {
    try {
      parse(text, "cannot be used");
    } catch (const InputError& error) {
      findings.error("bad-address", recipe.origin(key), error.what());
    }
  };
  check_address(stream::parse_address, recipe.serve.listen, "serve.listen");
  for (const std::string& replica : recipe.stream.replicas) {
    check_address(stream::parse_replica_address, replica, "stream.replicas");
  }
  if (recipe.serve.max_tokens.value_or(recipe.data.seq_length) < recipe.data.seq_length) {
    findings.error(
        "contradiction", recipe.origin("serve.max_tokens"),
        fmt::format("is {}, so replicas would refuse rows of {} tokens; raise it, or remove it",
                    *recipe.serve.max_tokens, recipe.data.seq_length));
  }
}

/// Training is never scaled, so a stored draft's scaling lasts only if the recipe repeats it.
void warn_of_lost_scaling(const Recipe& recipe, const DraftConfig& stored, Findings& findings) {
  if (!recipe.draft.export_rope_scaling.children.empty()) return;
  const RopeConfig plain = unscaled_rope(stored.rope.theta, stored.head_width);
  const auto is_close = [](float one, float other) { return std::abs(one / other - 1) < 1e-4F; };
  if (std::ranges::equal(stored.rope.frequencies, plain.frequencies, is_close)) return;
  findings.warning("scaling-dropped", recipe.origin("draft.from"),
                   "this draft's config scales RoPE, but training and the export will not; to "
                   "export the scaling, repeat it as draft.export_rope_scaling");
}

DraftConfig as_stored(const Recipe& recipe, const Path& folder, const DraftTarget& target,
                      Findings& findings) {
  const StoredDraft stored = locate_draft(folder, target.description.config);
  findings.add_all(stored.findings);
  warn_of_lost_scaling(recipe, stored.config, findings);
  return stored.config;
}

}  // namespace

DraftConfig configure_draft(const Recipe& recipe, const DraftTarget& target, Findings& findings) {
  const DraftSettings& settings = recipe.draft;
  DraftConfig draft = settings.from ? as_stored(recipe, *settings.from, target, findings)
                                    : sized_like_target(recipe, target, findings);
  if (recipe.is_set("draft.layers")) draft.layers = settings.layers;
  if (recipe.is_set("draft.block_size")) draft.block_size = settings.block_size;
  if (settings.window) draft.window = settings.window;
  draft.heads = settings.heads.value_or(draft.heads);
  draft.kv_heads = settings.kv_heads.value_or(draft.kv_heads);
  draft.head_width = settings.head_dim.value_or(draft.head_width);
  draft.inner_width = settings.intermediate_size.value_or(draft.inner_width);
  draft.mask_token = settings.mask_token.value_or(draft.mask_token);
  draft.rope = unscaled_rope(settings.rope_theta.value_or(draft.rope.theta), draft.head_width);
  check_sizes(recipe, draft, findings);
  return draft;
}

void check_settings(const Recipe& recipe, const DraftConfig& draft, Findings& findings) {
  check_layout(recipe, findings);
  check_idle(recipe, findings);
  check_export_scaling(recipe, draft, findings);
  if (recipe.lora.rank || recipe.lora.from) {
    findings.error("unsupported", recipe.origin(recipe.lora.rank ? "lora.rank" : "lora.from"),
                   "a draft is trained whole, for a frozen target; remove the lora section");
  }
  if (recipe.draft.states == StateSupply::offline && !recipe.draft.dump) {
    findings.error(
        "no-data", recipe.origin("draft.states"),
        "offline states need draft.dump: a folder of `lockstep prepare states`, or of .pt files");
  }
  if (recipe.draft.states == StateSupply::stream) check_streaming(recipe, findings);
  if (recipe.data.seq_length > draft.max_positions) {
    findings.warning(
        "past-max-positions", recipe.origin("data.seq_length"),
        fmt::format("rows of {} tokens are longer than the target's {} positions; shorten them",
                    recipe.data.seq_length, draft.max_positions));
  }
}

void shrink(DraftTarget& target, DraftConfig& draft, Recipe& small, Scale scale,
            Replacements& replacements) {
  // The recipe's layer numbers are the draft's, and must not follow the target's layers.
  Recipe of_target;
  of_target.data.seq_length = small.data.seq_length;
  ModelConfig& model = target.description.config;
  model = lockstep::shrink(model, 1, of_target, scale, replacements);
  target.source = {};
  small.data.seq_length = of_target.data.seq_length;
  small.draft.from.reset();

  const int64_t group = draft.heads > draft.kv_heads ? 2 : 1;
  replacements.cap("draft.kv_heads", draft.kv_heads, 2);
  replacements.set("draft.heads", draft.heads, group * draft.kv_heads);
  replacements.cap("draft.head_dim", draft.head_width, 8);
  replacements.cap("draft.intermediate_size", draft.inner_width, 24);
  replacements.cap("draft.block_size", draft.block_size, 4);
  replacements.cap("draft.anchors", small.draft.anchors, 6);
  if (draft.window) replacements.cap("draft.window", *draft.window, 2 * draft.block_size);
  draft.width = model.width;
  draft.init_deviation = model.init_deviation;
  draft.rope = unscaled_rope(draft.rope.theta, draft.head_width);
  draft.vocabulary = model.vocabulary;
  draft.mask_token %= model.vocabulary;
  for (int64_t& layer : draft.tapped_layers)
    layer = layer * std::ssize(model.layers) / draft.target_layers;
  draft.target_layers = std::ssize(model.layers);
  target.tapped_layers = draft.tapped_layers;
}

}  // namespace lockstep::dflash
