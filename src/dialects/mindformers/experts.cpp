// The model's routers and experts, and how their load is balanced.

#include "dialects/mindformers/model_parts.h"
#include "dialects/mindformers/sections.h"

namespace lockstep::mindformers {
namespace {

/// MindFormers discards `scoring_func`, Hugging Face's name for `moe_router_score_function`.
void translate_scoring(Translation& translation, Family family) {
  const std::string heeded = "model.moe_router_score_function";
  const std::string discarded = "model.scoring_func";
  const std::string native = config_key("scoring_func");
  const auto functions = one_of({"sigmoid", "softmax", "sqrtsoftplus"});
  const std::string key = translation.prevailing(heeded, discarded);
  const std::string fallback = family == Family::deepseek_v3 ? "sigmoid" : "sqrtsoftplus";
  const std::string function = translation.read(key, functions, native).value_or(fallback);
  translation.set(native, function, key);

  Findings& findings = translation.findings_for(native);
  if (key == discarded && function != fallback) {
    findings.warning(
        kDiffersUpstream, translation.origin(key),
        fmt::format("routers use {}, but MindFormers discards this key; write {} to get "
                    "the same model in both",
                    function, heeded));
  } else if (translation.read(discarded, text(), native).value_or(function) != function) {
    findings.warning(
        "no-effect", translation.origin(discarded),
        fmt::format("has no effect, because {} says {}; make them agree, or remove this one",
                    heeded, function));
  }
}

void translate_bias(Translation& translation) {
  const std::string key = "model.moe_router_enable_expert_bias";
  const std::string native = config_key("use_routing_bias");
  translation.copy({{key, native, true}});
  if (translation.effective(config_key("scoring_func"), text()) == "softmax" &&
      translation.effective(native, flag()) == true && !translation.is_superseded(native)) {
    translation.ignore({{key, "softmax routers have no bias", Severity::warning}});
    translation.set(native, false, key);
  }
  const std::string rate = "model.moe_router_bias_update_rate";
  if (translation.effective(native, flag()) == false) {
    translation.ignore({{rate, "routers have no bias"}});
  } else {
    translation.copy({{rate, "moe.bias_update_rate", 0.001}});
  }
}

void translate_balance(Translation& translation) {
  const std::string forced = "model.moe_router_force_expert_balance";
  translation.copy(
      {{"model.moe_aux_loss_coeff", "moe.balance_loss"}, {forced, "moe.force_balance"}});
  if (translation.effective("moe.force_balance", flag()) == true) {
    translation.findings_for("moe.force_balance")
        .note(
            kDiffersUpstream, translation.origin(forced),
            "experts follow each token's global position; in MindFormers they follow its position "
            "on its rank, and so change with the layout");
  }
  const std::string kind = "model.moe_router_load_balancing_type";
  if (translation.effective("moe.balance_loss", real(kNotNegative)).value_or(0) == 0) {
    translation.ignore({{kind, "the balance loss has no weight"}});
  } else if (translation.find(kind) != nullptr) {
    translation.choose(
        {kind, "moe.balance_scope", {{"seq_aux_loss", "sequence"}, {"aux_loss", "batch"}}});
  } else if (!translation.is_superseded("moe.balance_loss")) {
    translation.findings_for("moe.balance_scope")
        .error("missing-key", translation.origin("model.moe_aux_loss_coeff"),
               fmt::format("needs {}; set it to seq_aux_loss or aux_loss", kind));
  }
}

/// The source writes "no groups" as 0 groups, and a config as one.
void translate_groups(Translation& translation) {
  if (translation.effective(config_key("n_group"), whole(0, 1))) {
    translation.set(config_key("n_group"), 1, "model.n_group");
    translation.set(config_key("topk_group"), 1, "model.n_group");
    translation.ignore({{"model.topk_group", "experts are not in groups"}});
  }
}

}  // namespace

int64_t default_shared_width(Translation& translation) {
  return config_count(translation, "n_shared_experts") *
         config_count(translation, "moe_intermediate_size");
}

void translate_experts(Translation& translation, Family family) {
  const std::string scaling = config_key("routed_scaling_factor");
  const std::string scaling_key = translation.agreed_alias(
      "model.routed_scaling_factor", "model.moe_router_topk_scaling_factor", scaling);
  translation.copy({{scaling_key, scaling, 2.5}});

  const std::string width = "model.moe_shared_expert_intermediate_size";
  const std::string native_width = config_key("shared_intermediate_size");
  if (translation.effective(config_key("n_shared_experts"), whole(0)) == 0) {
    translation.set(native_width, 0, "model.n_shared_experts");
    translation.ignore({{width, "there are no shared experts"}});
  } else {
    translation.copy({{width, native_width, default_shared_width(translation)}});
  }
  translate_groups(translation);
  translate_scoring(translation, family);
  translate_bias(translation);
  translate_balance(translation);
}

}  // namespace lockstep::mindformers
