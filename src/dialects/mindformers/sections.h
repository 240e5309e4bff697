#pragma once

#include <cstdint>
#include <string>

#include "dialects/translation.h"

// One translator for each section of a MindFormers recipe.

namespace lockstep::mindformers {

constexpr const char* kAscendOnly = "it is a hint for Ascend hardware";

void translate_training(Translation& translation);
void translate_checkpoint(Translation& translation);
void translate_parallelism(Translation& translation);
void translate_profiler(Translation& translation);
void translate_model(Translation& translation);
void translate_optimizer(Translation& translation);
void translate_lr_scheduler(Translation& translation);
void translate_recompute(Translation& translation);
void translate_dataset(Translation& translation);

/// The native key of a key of the model's config.
inline std::string config_key(std::string_view name) { return join_keys("model.config", name); }

/// A value in the translated and overridden config; null if it is unset.
inline Json config_value(Translation& translation, std::string_view name) {
  const ValueType<Json> anything{.read = [](const Node& node) { return to_json(node); }};
  return translation.effective(config_key(name), anything).value_or(Json());
}

/// A count in the translated and overridden config; 0 if it is unset or bad.
inline int64_t config_count(Translation& translation, std::string_view name) {
  return translation.effective(config_key(name), whole(0, INT32_MAX)).value_or(0);
}

}  // namespace lockstep::mindformers
