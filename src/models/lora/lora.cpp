#include "models/lora/lora.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "models/language_model.h"
#include "models/lora/targets.h"
#include "plan/tp_notation.h"
#include "recipe/resolved.h"
#include "weights/adapted_source.h"
#include "weights/manifest.h"

namespace lockstep {
namespace {

std::shared_ptr<const PeftReader> open_start(const Recipe& recipe, const ModelDescription& model) {
  try {
    const LanguageModel plain(model.config, recipe);
    return std::make_shared<PeftReader>(*recipe.lora.from, plain.declarations(), model.names);
  } catch (const InputError& error) {
    throw source_error("lora-source", recipe.origin("lora.from"), error.what());
  }
}

std::vector<AdapterSite> fresh_adapters(const Recipe& recipe, const std::vector<AdapterSite>& sites,
                                        Findings& findings) {
  std::vector<AdapterSite> chosen = targeted_sites(recipe, sites, findings);
  for (AdapterSite& site : chosen) {
    site.adapter.rank = *recipe.lora.rank;
    site.adapter.alpha = recipe.lora.alpha.value_or(static_cast<double>(*recipe.lora.rank));
  }
  return chosen;
}

/// Adapters on the parts of a fused weight become one, whose rank is the sum of theirs.
std::vector<AdapterSite> stored_adapters(const Recipe& recipe, const PeftReader& start,
                                         const std::vector<AdapterSite>& sites,
                                         Findings& findings) {
  std::vector<AdapterSite> chosen;
  std::map<std::string, size_t> placed;
  for (AdapterSite site : sites) {
    AdapterSpec& adapter = site.adapter;
    adapter.rank = 0;
    for (int64_t matrix = 0; matrix < site.matrices; ++matrix) {
      const auto deltas =
          start.deltas_within(adapter.weight, shifted(adapter.rows, matrix * site.matrix_rows));
      placed[adapter.weight] += deltas.size();
      int64_t rank = 0;
      for (const LowRankDelta* delta : deltas) rank += delta->rank();
      if (rank <= adapter.rank) continue;
      adapter.rank = rank;
      const LowRankDelta& first = *deltas.front();
      adapter.alpha = first.alpha * (static_cast<double>(rank) / static_cast<double>(first.rank()));
    }
    if (adapter.rank > 0) chosen.push_back(std::move(site));
  }
  for (const auto& [weight, deltas] : start.deltas()) {
    if (placed[weight] == deltas.size()) continue;
    findings.error("unsupported", recipe.origin("lora.from"),
                   fmt::format("has an adapter on {}, which cannot be trained; only attention, MLP "
                               "and expert weights can; `lockstep convert --adapter` merges it",
                               tp::generic_name(weight)));
  }
  return chosen;
}

void check_against_start(const Recipe& recipe, const std::vector<AdapterSite>& stored,
                         const std::vector<AdapterSite>& sites, const PeftConfig& config,
                         Findings& findings) {
  const LoraSettings& lora = recipe.lora;
  const auto differs = [&](std::string_view key, const auto& theirs) {
    findings.error("contradiction", recipe.origin(key),
                   fmt::format("the adapter in {} has {}; remove this key, or start without "
                               "lora.from",
                               *lora.from, theirs));
  };
  std::set<std::string> theirs;
  for (const AdapterSite& site : stored) {
    if (lora.rank && *lora.rank != site.adapter.rank) differs("lora.rank", site.adapter.rank);
    if (lora.alpha && *lora.alpha != site.adapter.alpha) differs("lora.alpha", site.adapter.alpha);
    theirs.insert(site.adapter.target);
  }
  if (lora.targets) {
    std::set<std::string> ours;
    for (const AdapterSite& site : targeted_sites(recipe, sites, findings)) {
      ours.insert(site.adapter.target);
    }
    if (ours != theirs) differs("lora.targets", "other targets");
  }
  if (config.dropout() != lora.dropout && !recipe.is_set("lora.dropout")) {
    findings.warning("lora-dropout", recipe.origin("lora.from"),
                     fmt::format("was trained with a dropout of {}, and this run has none; set "
                                 "lora.dropout to say which is meant",
                                 config.dropout()));
  }
}

/// An adapter's folder must hold all that the run changed.
void check_lora_run(const Recipe& recipe, const std::vector<AdapterSite>& chosen,
                    Findings& findings) {
  if (recipe.optimizer.qk_clip) {
    findings.error("contradiction", recipe.origin("optimizer.qk_clip"),
                   "would scale weights that LoRA freezes; remove it");
  }
  if (recipe.moe.bias_update_rate > 0) {
    findings.error("contradiction", recipe.origin("moe.bias_update_rate"),
                   "would move routing biases, which an adapter cannot carry; set it to 0");
  }
  if (recipe.lora.dropout > 0 && std::ranges::any_of(chosen, &AdapterSite::is_stack)) {
    findings.error("unsupported", recipe.origin("lora.dropout"),
                   "dropout is not implemented for adapters on experts, and PEFT could not load "
                   "them; set it to 0, or leave the experts out of lora.targets");
  }
}

/// The factors' shapes tell the rank and the targets, but not the scale that they were trained at.
void check_saved_scale(const Recipe& recipe, const ModelSource& source, Findings& findings) {
  const Json saved = read_manifest(*source.weights).recipe.value("lora", Json::object());
  const Json now = to_json(recipe).at("lora");
  const auto alpha_of = [](const Json& lora) {
    const Json alpha = lora.value("alpha", Json());
    return alpha.is_null() ? lora.value("rank", Json()) : alpha;
  };
  const Json start = saved.value("from", Json());
  if (start != now.at("from")) {
    findings.warning("lora-differs", recipe.origin("lora.from"),
                     fmt::format("is {}, but the adapters come from {}, whose run had {}",
                                 now.at("from").dump(), source.weights->string(), start.dump()));
  } else if (start.is_null() && alpha_of(saved) != alpha_of(now)) {
    findings.warning(
        "lora-differs", recipe.origin("lora.alpha"),
        fmt::format("is {}, but the adapters in {} were trained with {}", alpha_of(now).dump(),
                    source.weights->string(), alpha_of(saved).dump()));
  }
}

}  // namespace

std::optional<Lora> add_lora(const Recipe& recipe, const ModelSource& source,
                             ModelDescription& model, Findings& findings) {
  if (!recipe.lora.rank && !recipe.lora.from) return std::nullopt;
  const std::vector<AdapterSite> sites = adapter_sites(recipe, model);
  Lora lora;
  std::vector<AdapterSite> chosen;
  if (recipe.lora.from) {
    lora.start = open_start(recipe, model);
    chosen = stored_adapters(recipe, *lora.start, sites, findings);
    check_against_start(recipe, chosen, sites, lora.start->config(), findings);
  } else {
    chosen = fresh_adapters(recipe, sites, findings);
  }
  check_lora_run(recipe, chosen, findings);
  if (has_adapters(source)) check_saved_scale(recipe, source, findings);
  if (chosen.empty()) return std::nullopt;

  for (const AdapterSite& site : chosen) {
    add_adapter(site, model.config);
    lora.files.adapters.push_back(site.adapter);
  }
  Json& config = lora.files.config;
  config = peft_config_of(lora.files.adapters, recipe.lora.dropout);
  config.update(peft_targets(lora.files.adapters, sites));
  config["base_model_name_or_path"] = recipe.model.from ? Json(*recipe.model.from) : Json();
  if (source.weights && !recipe.model.config.children.empty()) {
    lora.files.base_config = model.exported_config;
    findings.warning(
        "lora-base-config", recipe.origin("model.config"),
        fmt::format("changes the base model, which an adapter cannot say. The export's "
                    "{} has the result: `convert --adapter` uses it, but for PEFT "
                    "you must load the base model with it",
                    kBaseConfigFile));
  }
  return lora;
}

}  // namespace lockstep
