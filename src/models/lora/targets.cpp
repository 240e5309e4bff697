#include "models/lora/targets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "models/language_model.h"
#include "models/tensor_plan/placement.h"
#include "plan/tp_notation.h"
#include "weights/file_tensors.h"

namespace lockstep {
namespace {

std::string without_weight(const std::string& tensor) {
  return tensor.ends_with(".weight") ? std::string(tp::parent_of(tensor)) : tensor;
}

Range parts_within(const ParamSpec& spec, Range rows) {
  Range parts;
  for (const Range& part : spec.part_rows()) {
    if (part.begin < rows.begin) ++parts.begin;
    if (part.end <= rows.end) ++parts.end;
  }
  return parts;
}

/// One for each of the weight's tensors in transformers' memory, which the last spelling names.
std::vector<AdapterSite> sites_of_weight(const ParamSpec& spec, const NameRule& rule,
                                         int64_t layer) {
  const Range first_matrix{0, spec.rows() / spec.stack()};
  std::vector<AdapterSite> sites;
  for (const FileTensor& tensor : file_tensors(spec, rule.spellings.back())) {
    const Range rows = intersection(tensor.box.rows, first_matrix);
    if (rows.empty()) continue;
    AdapterSite site{.adapter = {spec.name, rows, without_weight(tensor.name)},
                     .layer = layer,
                     .parts = parts_within(spec, rows),
                     .matrices = spec.stack(),
                     .matrix_rows = first_matrix.size(),
                     .is_stack = spec.shape.size() == 3};
    for (const std::vector<std::string>& spelling : rule.spellings) {
      std::vector<std::string>& modules = site.modules.emplace_back();
      for (const FileTensor& part : file_tensors(spec, spelling)) {
        if (!intersection(part.box.rows, rows).empty())
          modules.push_back(without_weight(part.name));
      }
    }
    sites.push_back(std::move(site));
  }
  return sites;
}

/// A target is some consecutive whole segments of a module's name.
bool names_module(const std::string& target, std::string_view module) {
  if (target == "all-linear") return true;
  for (size_t start = 0; start < module.size(); ++start) {
    const bool is_segment = start == 0 || module[start - 1] == '.';
    if (is_segment && tp::segments_beyond(target, module.substr(start)) >= 0) return true;
  }
  return false;
}

void report_idle_target(const Recipe& recipe, const std::string& target,
                        const std::vector<AdapterSite>& sites, Findings& findings) {
  std::set<std::string> leaves;
  for (const AdapterSite& site : sites) {
    for (const std::vector<std::string>& modules : site.modules) {
      const auto is_named = [&](const std::string& module) { return names_module(target, module); };
      if (std::ranges::any_of(modules, is_named)) return;
    }
    leaves.emplace(tp::leaf_of(site.adapter.target));
  }
  findings.error(
      "lora-target", recipe.origin("lora.targets"),
      fmt::format("'{}' names nothing that can take an adapter; embeddings, the head and "
                  "routers cannot, and this model's {} can{}",
                  target, fmt::join(leaves, ", "),
                  did_you_mean(target, {leaves.begin(), leaves.end()})));
}

bool is_targeted(const Recipe& recipe, const AdapterSite& site, Findings& findings) {
  const auto is_named = [&](const std::string& module) {
    return std::ranges::any_of(*recipe.lora.targets, [&](const std::string& target) {
      return names_module(target, module);
    });
  };
  for (const std::vector<std::string>& modules : site.modules) {
    if (std::ranges::all_of(modules, is_named)) return true;
  }
  for (const std::vector<std::string>& modules : site.modules) {
    if (std::ranges::none_of(modules, is_named)) continue;
    findings.error("lora-target", recipe.origin("lora.targets"),
                   fmt::format("names only a part of {}, which has one adapter in PEFT; add {}, or "
                               "name the other modules more narrowly",
                               tp::generic_name(site.adapter.target),
                               tp::leaf_of(*std::ranges::find_if_not(modules, is_named))));
    break;
  }
  return false;
}

}  // namespace

void add_adapter(const AdapterSite& site, ModelConfig& model) {
  const AdapterSpec& adapter = site.adapter;
  const size_t prefix = fmt::formatted_size("layers.{}.", site.layer);
  model.layers[site.layer].adapters.push_back(
      {adapter.weight.substr(prefix), site.parts, adapter.name(), adapter.rank, adapter.scale()});
}

std::vector<AdapterSite> adapter_sites(const Recipe& recipe, const ModelDescription& model) {
  std::vector<AdapterSite> sites;
  ModelConfig offered = model.config;
  const LanguageModel plain(model.config, recipe);
  const Declarations& weights = plain.declarations();
  for (const UnitSpec& unit : weights.units) {
    // transformers drops the multi-token prediction layer, so PEFT could not load its adapters.
    if (!unit.layer || *unit.layer >= weights.layers) continue;
    for (const ParamId id : unit.params) {
      const ParamSpec& spec = weights.params[id];
      // Routers are the matrices that stay in fp32.
      const bool is_projection = !spec.is_vector() && spec.storage == Storage::compute;
      if (block_of(spec).empty() || !is_projection || spec.kind != ParamKind::trained) continue;
      for (AdapterSite& site : sites_of_weight(spec, rule_of(spec, model.names), *unit.layer)) {
        add_adapter(site, offered);
        sites.push_back(std::move(site));
      }
    }
  }
  // Offered an adapter for every matrix, the blocks declare those that they can apply.
  const LanguageModel adapted(std::move(offered), recipe);
  std::set<std::string> declared;
  for (const ParamSpec& spec : adapted.declarations().params) declared.insert(spec.name);
  std::erase_if(sites,
                [&](const AdapterSite& site) { return !declared.contains(site.adapter.a_name()); });
  return sites;
}

std::vector<AdapterSite> targeted_sites(const Recipe& recipe, const std::vector<AdapterSite>& sites,
                                        Findings& findings) {
  if (!recipe.lora.targets) return sites;
  for (const std::string& target : *recipe.lora.targets) {
    report_idle_target(recipe, target, sites, findings);
  }
  if (recipe.lora.targets->empty()) {
    findings.error("lora-target", recipe.origin("lora.targets"),
                   "is empty, so nothing would be trained; name some modules, or clear it for all");
  }
  std::vector<AdapterSite> chosen;
  for (const AdapterSite& site : sites) {
    if (is_targeted(recipe, site, findings)) chosen.push_back(site);
  }
  return chosen;
}

Json peft_targets(const std::vector<AdapterSpec>& adapters, const std::vector<AdapterSite>& sites) {
  std::set<std::string> adapted;
  std::set<std::string> leaves;
  for (const AdapterSpec& adapter : adapters) {
    adapted.insert(adapter.target);
    leaves.emplace(tp::leaf_of(adapter.target));
  }
  // PEFT extends a short name to the experts, so a model that has some needs whole names.
  bool do_leaves_suffice = true;
  std::vector<std::string> modules;
  std::vector<std::string> parameters;
  for (const AdapterSite& site : sites) {
    const std::string& target = site.adapter.target;
    const bool is_adapted = adapted.contains(target);
    if (is_adapted) (site.is_stack ? parameters : modules).push_back(target);
    if (site.is_stack || is_adapted != leaves.contains(std::string(tp::leaf_of(target)))) {
      do_leaves_suffice = false;
    }
  }
  return {{"target_modules", do_leaves_suffice ? Json(leaves) : Json(modules)},
          {"target_parameters", parameters.empty() ? Json() : Json(parameters)}};
}

}  // namespace lockstep
