#include "models/draft/target.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/checksum.h"
#include "base/error.h"
#include "models/draft/config.h"
#include "models/draft/stored.h"
#include "models/language_model.h"
#include "weights/digest.h"
#include "weights/file_tensors.h"
#include "weights/folder_files.h"
#include "weights/initialise.h"
#include "weights/stored_weights.h"

namespace lockstep {
namespace {

std::vector<int64_t> choose_taps(const Recipe& recipe, const ModelConfig& target) {
  if (recipe.draft.from) return locate_draft(*recipe.draft.from, target).config.tapped_layers;
  return spread_taps(std::ssize(target.layers), recipe.draft.layers);
}

void check_capture_layers(const Recipe& recipe, const DraftTarget& target, Findings& findings) {
  const int64_t layers = std::ssize(target.description.config.layers);
  const std::vector<int64_t> derived = capture_layers_of(target.tapped_layers, layers);
  const auto& given = recipe.draft.capture_layers;
  if (!given || *given == derived) return;
  findings.error(
      "capture-layers", recipe.origin("draft.capture_layers"),
      fmt::format("is [{}], but the target has {} layers, so a draft that taps {} of them "
                  "needs [{}]; use that list, or remove it",
                  fmt::join(*given, ","), layers, target.tapped_layers.size(),
                  fmt::join(derived, ",")));
}

bool holds_a_layer(const Path& folder, const Declarations& model, const NameMap& names) {
  const std::set<std::string> tensors = tensor_names(folder);
  for (const ParamId id : model.units[1].params) {
    for (const auto& spelling : rule_of(model.params[id], names).spellings) {
      if (tensors.contains(file_tensors(model.params[id], spelling).front().name)) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<DraftTarget> read_target(const Recipe& recipe, Findings& findings) {
  ModelSource source = locate_model(recipe);
  std::optional<ModelDescription> description = read_model(recipe, source, findings);
  if (!description) return std::nullopt;
  const int64_t layers = std::ssize(description->config.layers);
  if (!recipe.draft.from && layers < recipe.draft.layers) {
    findings.error(
        "draft-too-deep", recipe.origin("draft.layers"),
        fmt::format(
            "a draft of {0} layers taps {0} of the target's, which has {1}; use at most {1}",
            recipe.draft.layers, layers));
    return std::nullopt;
  }
  DraftTarget target{std::move(source), std::move(*description)};
  target.tapped_layers = choose_taps(recipe, target.description.config);
  check_capture_layers(recipe, target, findings);
  return target;
}

StateOrigin origin_of(const DraftTarget& target, const Recipe& recipe) {
  const TargetIdentity identity = TargetWeights(target, recipe.seed).identity();
  return {identity, capture_layers_of(target.tapped_layers, identity.layers)};
}

TargetEnds ends_of(const Declarations& target) {
  const auto last_of = [&](const char* unit) {
    return std::ranges::find(target.units, unit, &UnitSpec::name)->params.back();
  };
  return {last_of("embedding"), last_of("final"), last_of("head")};
}

TargetWeights::TargetWeights(const DraftTarget& target, int64_t seed)
    : whole_(LanguageModel(target.description.config, Recipe{}).declarations()),
      stored_(whole_),
      names_(target.description.names) {
  const ModelConfig& config = target.description.config;
  sizes_ = {target.description.exported_config.at("model_type"), std::ssize(config.layers),
            config.width, config.vocabulary};
  // Rounded, because machines may differ in a power's last bit.
  settings_ = fmt::format("{:.4g} {:.4g} {:.4g}", config.norm_eps, config.rope.amplitude,
                          config.rope.frequencies.empty() ? 0 : config.rope.frequencies.back());
  if (!target.source.weights) {
    reader_ = std::make_unique<InitialWeights>(seed);
    return;
  }
  has_layers_ = target.source.kind != ModelSource::Kind::folder ||
                holds_a_layer(*target.source.weights, whole_, names_);
  if (!has_layers_) {
    const auto [embedding, final_norm, head] = ends_of(whole_);
    stored_ = {};
    for (const ParamId id : std::set{embedding, final_norm, head})
      stored_.params.push_back(whole_.params[id]);
  }
  reader_ = open_weights(target.source, stored_, names_);
}

TargetIdentity TargetWeights::identity() {
  TargetIdentity identity = sizes_;
  const auto [embedding, final_norm, head] = ends_of(whole_);
  identity.ends = digest_of(*this, whole_, {embedding, final_norm, head});
  if (!has_layers_) return identity;

  std::vector<ParamId> matrices;
  const auto is_matrix = [&](ParamId id) {
    return whole_.params[id].name.find(".attention.") != std::string::npos &&
           !whole_.params[id].is_vector();
  };
  for (const UnitSpec& unit : whole_.units) {
    if (unit.layer && *unit.layer < whole_.layers)
      matrices.push_back(*std::ranges::find_if(unit.params, is_matrix));
  }
  identity.body = digest_of(*this, whole_, matrices);
  identity.all = as_hex(checksum(digest_of(*this, whole_) + settings_));
  return identity;
}

}  // namespace lockstep
