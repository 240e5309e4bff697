#include "check/draws.h"

#include <iterator>

#include "models/families/family.h"

namespace lockstep::testing {
namespace {

class Dice {
 public:
  explicit Dice(int64_t seed) : stream_(seed, "layout draws") {}

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return *std::next(values.begin(), below(std::ssize(values)));
  }
  int64_t below(int64_t bound) { return static_cast<int64_t>(stream_.bits(rolls_++) % bound); }

  /// "key=value" for one of the values.
  std::string set(const char* key, std::initializer_list<const char*> values) {
    return fmt::format("{}={}", key, pick(values));
  }

 private:
  RandomStream stream_;
  int64_t rolls_ = 0;
};

Overrides draw_model(const std::string& family, int layers, Dice& dice) {
  Overrides model{fmt::format("model.config.num_hidden_layers={}", layers),
                  dice.set("model.config.vocab_size", {"64", "101"}),
                  dice.set("model.config.intermediate_size", {"20", "13"}),
                  dice.set("model.config.num_attention_heads", {"8", "8", "12"}),
                  dice.set("model.config.tie_word_embeddings", {"true", "false"}),
                  dice.set("model.config.attention_dropout", {"0", "0", "0.1"})};
  if (!family.starts_with("deepseek")) {
    model.push_back(dice.set("model.config.num_key_value_heads", {"1", "2", "4"}));
  }
  if (family == "llama") {
    model.push_back(dice.set("model.config.attention_bias", {"true", "false"}));
    model.push_back(dice.set("model.config.mlp_bias", {"true", "false"}));
  }
  if (family.starts_with("deepseek")) {
    model.push_back(dice.set("model.config.num_nextn_predict_layers", {"1", "1", "0"}));
  }
  if (family == "deepseek_v3" || family == "deepseek_v4_mla") {
    model.push_back(dice.set("model.config.q_lora_rank", {"12", "null"}));
  }
  if (family == "deepseek_v4" || family == "deepseek_v4_hybrid") {
    model.push_back(dice.set("model.config.o_groups", {"1", "2", "4"}));
  }
  if (family == "deepseek_v4")
    model.push_back(dice.set("model.config.train_mtp", {"true", "false"}));
  if (family == "deepseek_v4_mla" || family == "deepseek_v4_hybrid") {
    model.push_back(dice.set("model.config.hc_mult", {"0", "2", "4"}));
    model.push_back(dice.set("model.config.hc_head", {"true", "false"}));
    model.push_back(dice.set("model.config.hidden_dropout", {"0", "0.1"}));
    model.push_back(dice.set("model.config.scoring_func", {"sigmoid", "softmax", "sqrtsoftplus"}));
  }
  return model;
}

Overrides draw_training(int data_ranks, Dice& dice) {
  const int micro_batch = dice.pick({1, 1, 2});
  const int micro_batches = dice.pick({1, 2, 3, 5});
  return {fmt::format("train.micro_batch={}", micro_batch),
          fmt::format("train.global_batch={}", data_ranks * micro_batch * micro_batches),
          dice.set("data.seq_length", {"16", "24"}),
          dice.set("data.pack", {"true", "false"}),
          dice.set("data.eval", {"null", "0.1"}),
          dice.set("optimizer.type", {"adamw", "adamw", "muon"}),
          dice.set("optimizer.qk_clip", {"null", "0.5"}),
          dice.set("moe.balance_loss", {"0", "0.01"}),
          dice.set("moe.balance_scope", {"sequence", "batch"}),
          dice.set("moe.bias_update_rate", {"0", "0.002"}),
          dice.set("moe.force_balance", {"false", "false", "true"})};
}

/// Cuts the layers at random places into the ranges of `stages` stages.
std::string draw_stage_lists(int layers, int stages, int chunks, Dice& dice) {
  std::vector<int> sizes(static_cast<size_t>(stages) * chunks, 1);
  for (int spare = layers - (stages * chunks); spare > 0; --spare)
    ++sizes[dice.below(std::ssize(sizes))];
  std::vector<std::vector<std::string>> lists(stages);
  int next = 0;
  for (size_t index = 0; index < sizes.size(); next += sizes[index++]) {
    lists[index % stages].push_back(fmt::format("{}-{}", next, next + sizes[index] - 1));
  }
  return "parallel.stages=" + Json(lists).dump();
}

Overrides draw_recompute(Dice& dice) {
  switch (dice.below(5)) {
    case 0: return {"train.recompute=full"};
    case 1: return {"train.recompute=selective"};
    case 2:
      return {"train.recompute=selective", "train.recompute_layers=1",
              "train.recompute_modules={attention: 0-9, mlp.activation: 0-2, mlp.experts: 3-9, "
              "mlp.shared: 3-9}"};
    default: return {};
  }
}

Layout draw_degrees(Dice& dice) {
  constexpr int kMostRanks = 16;
  for (;;) {
    const Layout layout{.data = dice.pick({1, 1, 2, 2, 3, 4}),
                        .tensor = dice.pick({1, 1, 2, 2, 3, 4}),
                        .pipeline = dice.pick({1, 1, 2, 2, 3, 4}),
                        .context = dice.pick({1, 1, 2, 2, 3, 4}),
                        .expert = dice.pick({1, 2, 2, 4, 8}),
                        .shard = dice.pick({1, 2, -1})};
    if (layout.data * layout.tensor * layout.pipeline * layout.context <= kMostRanks) return layout;
  }
}

}  // namespace

Draw draw(int64_t seed) {
  Dice dice(seed);
  const std::string family(families()[dice.below(std::ssize(families()))].model_type);
  const Layout degrees = draw_degrees(dice);
  const bool has_experts = tiny_configs().at(family).find("experts") != std::string::npos;
  const int chunks = dice.pick({1, 2});
  const int layers = std::max(2, degrees.pipeline * chunks) + dice.pick({0, 0, 1, 2});

  Overrides layout{fmt::format("parallel.tensor={}", degrees.tensor),
                   fmt::format("parallel.pipeline={}", degrees.pipeline),
                   fmt::format("parallel.chunks={}", chunks),
                   fmt::format("parallel.context={}", degrees.context),
                   fmt::format("parallel.expert={}", has_experts ? degrees.expert : 1),
                   fmt::format("parallel.shard={}", degrees.shard),
                   dice.set("parallel.schedule", {"1f1b", "1f1b", "gpipe"}),
                   dice.set("parallel.overlap_p2p", {"true", "false"}),
                   dice.set("parallel.overlap_b_f", {"true", "false"}),
                   dice.set("parallel.context_method", {"colossal", "ulysses"}),
                   dice.set("parallel.accumulation", {"sharded", "whole"})};
  if (dice.pick({true, false})) {
    layout.push_back(draw_stage_lists(layers, degrees.pipeline, chunks, dice));
  }
  const Overrides model = draw_model(family, layers, dice);
  return {.family = family,
          .mathematics = model + draw_training(degrees.data, dice),
          .layout = layout + draw_recompute(dice),
          .ranks = degrees.data * degrees.tensor * degrees.pipeline * degrees.context};
}

}  // namespace lockstep::testing
