#include "recipe/compounds.h"
#include "recipe/setting_table.h"

namespace lockstep {
namespace {

constexpr int64_t kMostOfASize = int64_t{1} << 20;

void add_draft_model(SettingTable& table, DraftSettings& draft, const Condition& used) {
  const auto size = optional(whole(1, kMostOfASize));
  table.add("from", draft.from, optional(text("a folder")),
            "An exported draft to start from. Unset: fresh weights.", used);
  table.add("layers", draft.layers, whole(1, kMostOfASize),
            "The draft's layers, and how many of the target's it taps.", used);
  table.add("heads", draft.heads, size, "Query heads. Unset: the target's.", used);
  table.add("kv_heads", draft.kv_heads, size, "Key/value heads. Unset: the target's.", used);
  table.add("head_dim", draft.head_dim, size, "A head's width. Unset: the target's.", used);
  table.add("intermediate_size", draft.intermediate_size, size,
            "The MLP's width. Unset: what one token passes through in a layer of the target.",
            used);
  table.add("rope_theta", draft.rope_theta, optional(real(kPositive)),
            "RoPE's base. Unset: the target's.", used);
  table.add("window", draft.window, optional(whole(2, int64_t{1} << 30)),
            "A slot sees the context only within this many positions. Unset: all of it.", used);
  table.add("block_size", draft.block_size, whole(2, 1024),
            "The anchor and the tokens proposed after it.", used);
  table.add("mask_token", draft.mask_token, optional(whole(0)),
            "The token whose embedding fills a block. Unset: the tokenizer's mask token.", used);
  table.add("export_rope_scaling", draft.export_rope_scaling, config_tree(),
            "Written as the export's `rope_scaling`. Training is never scaled.", used);
}

void add_draft_loss(SettingTable& table, DraftSettings& draft, const Condition& used) {
  table.add("anchors", draft.anchors, whole(1, kMostOfASize), "The most blocks in a row.", used);
  table.add("distill", draft.distill, flag(),
            "Learns the target's distribution. False: learns the data's tokens.", used);
  table.add("weights", draft.weights, choice<SlotWeights>({"dpace", "decay"}),
            "How the slots of a block are weighted in the loss.", used);
  table.add("dpace_alpha", draft.dpace_alpha, real({.most = 1, .includes_least = false}),
            "D-PACE's smoothing: the least factor that a slot passes on to the next.",
            {{"task is dflash and draft.weights is dpace",
              used.holds && draft.weights == SlotWeights::dpace}});
  table.add("decay", draft.decay, real(kNotNegative),
            "Slot k weighs exp(-(k - 1) / decay). 0 weighs all alike.",
            {{"task is dflash and draft.weights is decay",
              used.holds && draft.weights == SlotWeights::decay}});
}

void add_draft_states(SettingTable& table, DraftSettings& draft, const Condition& used) {
  table.add("states", draft.states, choice<StateSupply>({"online", "offline", "stream"}),
            "The target's hidden states come from a copy in each trainer, a dump, or replicas.",
            used);
  table.add("capture_layers", draft.capture_layers, optional(list_of(whole(0))),
            "Must equal the list that is derived from the two models' depths.", used);
  table.add(
      "dump", draft.dump, optional(text("a folder")),
      "What `lockstep prepare states` writes, and `offline` reads; or Model-Optimizer's .pt files.",
      used);
  table.add(
      "dump_final_state", draft.dump_final_state,
      optional(choice<FinalState>({"before_norm", "after_norm"})),
      "For .pt files that do not say where their last state was taken. Unset: after the norm.",
      {{"draft.states is offline", draft.states == StateSupply::offline}});
  table.add("max_samples", draft.max_samples, optional(whole(1)),
            "Uses only the first so many training samples.", used);
}

void add_streaming(SettingTable& table, StreamSettings& stream, ServeSettings& serve,
                   const Condition& used) {
  table.enter("stream");
  table.add("folder", stream.folder, optional(text("a folder")),
            "Where replicas announce themselves, and the job's token lies. Unset: `replicas` in "
            "the output.",
            used);
  table.add("replicas", stream.replicas, list_of(text("HOST:PORT")),
            "Replicas to use besides those in the folder.", used);
  table.add("prefetch", stream.prefetch, whole(0, 4096),
            "Samples that a trainer rank asks for ahead of need.", used);
  table.add("timeout_seconds", stream.timeout_seconds, whole(1, int64_t{1} << 30),
            "How long a sample may take, over all its attempts.", used);
  table.enter("serve");
  table.add("tensor", serve.tensor, parallel_degree(),
            "Tensor parallelism of a replica, or of a dump.");
  table.add("expert", serve.expert, parallel_degree(),
            "Its ranks that share a layer's experts. Unset: as many as divide them.");
  table.add("slots", serve.slots, whole(1, 4096), "Samples that a replica's pool holds.", used);
  table.add("max_tokens", serve.max_tokens, optional(whole(1, int64_t{1} << 24)),
            "The longest request that a replica takes. Unset: data.seq_length.", used);
  table.add("listen", serve.listen, text("HOST or HOST:PORT"),
            "A replica's address. Without a port it takes a free one.", used);
}

}  // namespace

void add_draft_sections(SettingTable& table, Recipe& recipe) {
  // Only a warning would let the run train the target itself instead.
  const Condition used{"task is dflash", recipe.task == TaskKind::dflash, Severity::error};
  table.enter("draft");
  add_draft_model(table, recipe.draft, used);
  add_draft_loss(table, recipe.draft, used);
  add_draft_states(table, recipe.draft, used);
  add_streaming(
      table, recipe.stream, recipe.serve,
      {"draft.states is stream", recipe.draft.states == StateSupply::stream, Severity::note});
}

}  // namespace lockstep
