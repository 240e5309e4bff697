// The section `dflash`: the draft's sizes, its loss and its export.

#include <fmt/ranges.h>

#include <array>

#include "dialects/modelopt/sections.h"

namespace lockstep::modelopt {
namespace {

std::string in_architecture(std::string_view name) {
  return join_keys("dflash.dflash_architecture_config", name);
}

/// Where the draft's sizes are written, or would be.
Origin origin_of_sizes(const RecipeTranslation& translation) {
  const std::string section = "dflash.dflash_architecture_config";
  return {translation.typed(section), translation.near(section).place};
}

void translate_sizes(RecipeTranslation& translation) {
  struct Size {
    const char* name;
    const char* native;
    int64_t of_qwen3_config;
  };
  constexpr std::array kSizes{Size{"num_attention_heads", "draft.heads", 32},
                              Size{"num_key_value_heads", "draft.kv_heads", 32},
                              Size{"head_dim", "draft.head_dim", 128},
                              Size{"intermediate_size", "draft.intermediate_size", 22016}};
  std::vector<std::string> assumed;
  std::vector<std::string> fixes;
  for (const auto& [name, native, usual] : kSizes) {
    translation.copy({{in_architecture(name), native, usual}});
    if (translation.find(in_architecture(name)) != nullptr || translation.is_superseded(native)) {
      continue;
    }
    assumed.push_back(fmt::format("{} {}", name, usual));
    fixes.push_back(translation.typed(fmt::format("{}=null", native)));
  }
  if (assumed.empty()) return;
  translation.findings_for().warning(
      "upstream-default", origin_of_sizes(translation),
      fmt::format("the draft has {}: as in Model-Optimizer, unset sizes are Qwen3Config's defaults "
                  "and not the target's. To follow the target, add {}",
                  fmt::join(assumed, ", "), fmt::join(fixes, " ")));
}

void translate_rope(RecipeTranslation& translation) {
  const std::string base = in_architecture("rope_theta");
  translation.copy({{base, "draft.rope_theta"}});
  const bool is_written = translation.find(base) != nullptr;
  translation.findings_for("draft.rope_theta")
      .note(kDiffersUpstream, {translation.typed(base), origin_of_sizes(translation).place},
            is_written ? "this RoPE base is trained and exported; Model-Optimizer exports the "
                         "target's, whichever it trained"
                       : "the target's RoPE base is trained and exported; under transformers 5 "
                         "Model-Optimizer trains with 10000, and still exports the target's");

  const std::string scaling = "dflash.dflash_export_rope_scaling";
  if (const Node* given = translation.find(scaling)) {
    // In a job's arguments the section has the key of its first entry.
    Node section = *given;
    section.origin.key = translation.typed(scaling);
    translation.set_tree("draft.export_rope_scaling", std::move(section));
  }
}

void translate_loss(RecipeTranslation& translation) {
  const std::string objective = "dflash.dflash_loss_objective";
  const std::string decay = "dflash.dflash_loss_decay_factor";
  translation.copy({{"dflash.dflash_num_anchors", "draft.anchors", 512},
                    {"dflash.dflash_self_logit_distillation", "draft.distill", true},
                    {"dflash.dflash_dpace_alpha", "draft.dpace_alpha"}});
  translation.choose({objective, "draft.weights", {{"dpace", "dpace"}, {"decay", "decay"}}});
  if (translation.effective("draft.weights", text()) == "decay") {
    translation.copy({{decay, "draft.decay", translation.has_defaults_of_dflash_yaml() ? 4 : 0}});
  } else {
    const bool is_chosen =
        translation.find(objective) != nullptr || translation.is_superseded("draft.weights");
    translation.ignore({{decay,
                         fmt::format("slots are weighted by D-PACE, which is Model-Optimizer's "
                                     "default too and ignores it; to use it, add {}",
                                     translation.typed(objective + "=decay")),
                         is_chosen ? Severity::note : Severity::warning}});
  }
  translation.findings_for().note(
      kDiffersUpstream, translation.near(objective),
      "the loss is one weighted mean over the whole step; Model-Optimizer averages a mean for each "
      "rank and micro-batch, which depends on the layout");
}

}  // namespace

void translate_draft(RecipeTranslation& translation) {
  const std::string mask = translation.agreed_alias(
      "dflash.dflash_mask_token_id", in_architecture("mask_token_id"), "draft.mask_token");
  translation.copy({{in_architecture("num_hidden_layers"), "draft.layers", 5},
                    {"dflash.dflash_block_size", "draft.block_size", 8},
                    {"dflash.dflash_swa_window_size", "draft.window"},
                    {mask, "draft.mask_token"}});
  translation.ignore({{"dflash.dflash_use_torch_compile", "the draft's operations are built in"}});
  translate_sizes(translation);
  translate_rope(translation);
  translate_loss(translation);
}

}  // namespace lockstep::modelopt
