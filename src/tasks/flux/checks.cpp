#include "tasks/flux/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "base/text.h"
#include "models/flux/pass.h"
#include "recipe/resolved.h"

namespace lockstep::flux {
namespace {

void refuse_unimplemented(const Recipe& recipe, Findings& findings) {
  const auto refuse_if = [&](bool is_asked, std::string_view key, std::string_view message) {
    if (is_asked) findings.error("not-implemented", recipe.origin(key), std::string(message));
  };
  refuse_if(recipe.parallel.context > 1, "parallel.context",
            "Flux has no context parallelism; use 1, and spread a sample's tokens with "
            "parallel.tensor");
  refuse_if(recipe.parallel.tensor > 1 && !recipe.parallel.plan.empty(), "parallel.plan",
            "Flux's blocks are always split by heads and channels; clear it with "
            "parallel.plan=null");
  refuse_if(recipe.lora.rank || recipe.lora.from, recipe.lora.rank ? "lora.rank" : "lora.from",
            "adapters are not implemented for Flux; clear this key to train all weights");
}

void report_idle_keys(const Recipe& recipe, Findings& findings) {
  const Json written = to_json(recipe);
  const Json defaults = to_json(Recipe{});
  const auto idle = [&](std::initializer_list<std::string> keys, std::string_view reason) {
    for (const std::string& key : keys) {
      std::string path = "/" + key;
      std::ranges::replace(path, '.', '/');
      const Json::json_pointer pointer(path);
      if (written.at(pointer) == defaults.at(pointer)) continue;
      findings.warning("no-effect", recipe.origin(key), fmt::format("has no effect: {}", reason));
    }
  };
  idle({"data.seq_length"}, "flux.text_tokens and flux.latent_size give a sample's tokens");
  idle({"data.columns", "data.tokenizer", "data.chat_template", "data.pack", "data.loss_on"},
       "Flux reads encoded samples, and no text");
  idle({"moe.balance_loss", "moe.force_balance"}, "Flux has no experts");
  idle({"parallel.overlap_b_f"}, "passes are paired, but Flux has no experts' traffic to hide");
  idle({"mtp.loss_weight", "train.loss_chunks"}, "Flux predicts no tokens");
}

void report_idle_modules(const Recipe& recipe, Findings& findings) {
  if (!recipe.train.recompute_modules) return;
  for (const auto& [module, layers] : *recipe.train.recompute_modules) {
    if (module == Module::attention || module == Module::mlp || module == Module::mlp_activation) {
      continue;
    }
    findings.warning("no-effect", recipe.origin("train.recompute_modules"),
                     fmt::format("has no effect: Flux has no {}; its modules are attention, mlp "
                                 "and mlp.activation",
                                 name_of(module)));
  }
}

void check_tokens_at_once(const Recipe& recipe, Findings& findings) {
  constexpr int64_t kMostTokens = int64_t{1} << 24;
  const int64_t tokens = recipe.train.micro_batch * Sequence(recipe.flux).joint();
  if (tokens <= kMostTokens) return;
  findings.error("out-of-range", recipe.origin("train.micro_batch"),
                 fmt::format("is {} tokens in one pass, and the limit is {}; lower it",
                             with_commas(tokens), with_commas(kMostTokens)));
}

}  // namespace

void check_recipe_for_flux(const Recipe& recipe, Findings& findings) {
  refuse_unimplemented(recipe, findings);
  report_idle_keys(recipe, findings);
  report_idle_modules(recipe, findings);
  check_tokens_at_once(recipe, findings);
}

}  // namespace lockstep::flux
