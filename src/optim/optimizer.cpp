#include "optim/optimizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "optim/adamw.h"
#include "optim/muon.h"
#include "optim/muon_plan.h"

namespace lockstep {
namespace {

void check_adamw_globs(const Recipe& recipe, const Declarations& model, Findings& findings) {
  constexpr std::string_view kKey = "optimizer.muon.adamw";
  const MuonSettings& muon = recipe.optimizer.muon;
  std::vector<std::string> names;
  for (const ParamSpec& spec : model.params) {
    if (spec.kind == ParamKind::trained) names.push_back(spec.name);
  }
  for (const std::string& glob : muon.adamw) {
    const auto matches = [&](const std::string& name) { return matches_glob(glob, name); };
    // The default list names the head, which a tied model does not have.
    if (std::ranges::count(MuonSettings{}.adamw, glob) > 0) continue;
    if (std::ranges::any_of(names, matches)) continue;
    findings.warning("unmatched-pattern", recipe.origin(kKey),
                     fmt::format("'{}' matches no trained parameter, so it keeps nothing from "
                                 "Muon; a pattern must match a whole name{}",
                                 glob, did_you_mean(glob, names)));
  }
  const auto is_taken = [&](const ParamSpec& spec) { return is_for_muon(spec, muon); };
  if (std::ranges::none_of(model.params, is_taken)) {
    findings.warning("muon-idle", recipe.origin(kKey),
                     "these patterns give every matrix to AdamW, so Muon updates nothing; narrow "
                     "them, or set optimizer.type to adamw");
  }
}

}  // namespace

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings, const Plan& plan,
                                          const Groups& groups, const ParamStore& store) {
  const bool uses_muon = settings.type == OptimizerKind::muon;
  std::vector<const Shard*> for_adamw;
  std::vector<const Shard*> for_muon;
  for (const Shard& shard : store.shards()) {
    const ParamSpec& spec = plan.param(shard.id);
    if (spec.kind != ParamKind::trained) continue;
    (uses_muon && is_for_muon(spec, settings.muon) ? for_muon : for_adamw).push_back(&shard);
  }
  AdamW adamw(settings, plan, for_adamw);
  if (!uses_muon) return std::make_unique<AdamW>(std::move(adamw));
  return std::make_unique<Muon>(settings, plan, groups, for_muon, std::move(adamw));
}

void check_optimizer(const Recipe& recipe, const Declarations& model, Findings& findings) {
  if (recipe.optimizer.type == OptimizerKind::muon) check_adamw_globs(recipe, model, findings);
  if (recipe.optimizer.qk_clip && model.clip_rules.empty()) {
    findings.warning("no-effect", recipe.origin("optimizer.qk_clip"),
                     "has no effect: this model normalises its queries and keys, so scaling their "
                     "weights cannot lower a logit; remove it");
  }
  if (recipe.moe.bias_update_rate > 0 && model.balance_rules.empty()) {
    findings.warning("no-effect", recipe.origin("moe.bias_update_rate"),
                     "has no effect: this model has no routing bias; remove it, or balance the "
                     "experts with moe.balance_loss");
  }
}

}  // namespace lockstep
