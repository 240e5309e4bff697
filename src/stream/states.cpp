#include "stream/states.h"

#include <fmt/ranges.h>

#include "base/error.h"

namespace lockstep {
namespace {

std::string describe_sizes(const TargetIdentity& target) {
  return fmt::format("a {} of {} layers, width {} and {} tokens", target.model_type, target.layers,
                     target.width, target.vocabulary);
}

}  // namespace

Json to_json(const StateOrigin& origin) {
  const TargetIdentity& target = origin.target;
  return {{"model_type", target.model_type},
          {"layers", target.layers},
          {"width", target.width},
          {"vocabulary", target.vocabulary},
          {"ends", target.ends},
          {"body", target.body},
          {"all", target.all},
          {"capture_layers", origin.capture_layers},
          {"is_normed", origin.final_state == FinalState::after_norm}};
}

StateOrigin state_origin_from(const Json& json, const std::string& source) {
  try {
    const bool is_normed = json.at("is_normed");
    return {.target = {.model_type = json.at("model_type"),
                       .layers = json.at("layers"),
                       .width = json.at("width"),
                       .vocabulary = json.at("vocabulary"),
                       .ends = json.at("ends"),
                       .body = json.at("body"),
                       .all = json.value("all", "")},
            .capture_layers = json.at("capture_layers").get<std::vector<int64_t>>(),
            .final_state = is_normed ? FinalState::after_norm : FinalState::before_norm};
  } catch (const Json::exception& error) {
    throw InputError("{} does not say what its hidden states are of: {}", source, error.what());
  }
}

void verify_origin(const StateOrigin& found, const StateOrigin& expected,
                   const std::string& source) {
  if (describe_sizes(found.target) != describe_sizes(expected.target)) {
    throw Error(
        "{} has the states of {}, but this run's target is {}; give both the same model.from",
        source, describe_sizes(found.target), describe_sizes(expected.target));
  }
  const bool know_bodies = !found.target.body.empty() && !expected.target.body.empty();
  if (found.target.ends != expected.target.ends ||
      (know_bodies && found.target.body != expected.target.body)) {
    throw Error(
        "{} has the states of a target with other weights (digest {}/{}; this run's is {}/{}); "
        "give both the same model.from",
        source, found.target.ends, found.target.body, expected.target.ends, expected.target.body);
  }
  if (!found.target.all.empty() && !expected.target.all.empty() &&
      found.target.all != expected.target.all) {
    throw Error(
        "{} has the states of a target with other weights, RoPE or norms (digest {}; this run's is "
        "{}); give both the same model.from and model.config",
        source, found.target.all, expected.target.all);
  }
  if (found.capture_layers != expected.capture_layers) {
    throw Error("{} captures layers {}, but this draft needs {}; give both the same draft.layers",
                source, found.capture_layers, expected.capture_layers);
  }
}

}  // namespace lockstep
