#include "dialects/mindformers/translate.h"

#include <algorithm>

#include "dialects/mindformers/sections.h"
#include "recipe/bind.h"

namespace lockstep::mindformers {
namespace {

bool is_native(const std::string& key) {
  if (key == "optimizer.type") return false;  // It decides which of the source's keys count.
  return starts_as_native_key(key, {"model", "optimizer", "checkpoint"});
}

void apply_to_source(Node& document, const Override& change) {
  // Clearing removes the key, so that a key that is not known can be cleared too.
  const bool clears = change.value.kind == Node::Kind::null;
  if (clears && document.has(change.key)) {
    document.erase(change.key);
  } else {
    put_override(document, change, "recompute.select_module");
  }
}

}  // namespace

bool recognises(const Node& document) {
  const auto count = [&](std::initializer_list<std::string_view> keys) {
    return std::ranges::count_if(keys, [&](std::string_view key) { return document.has(key); });
  };
  // One foreign section is more likely a slip in a native recipe.
  const auto foreign = count({"training", "parallelism", "lr_scheduler", "train_dataset",
                              "recompute", "profiler", "model.model_type"});
  return foreign > 1 && foreign > count({"extends", "output", "data", "train", "schedule",
                                         "parallel", "model.from", "model.config"});
}

Recipe translate(Node document, const Path& file, const std::vector<Override>& overrides,
                 Findings& findings) {
  std::vector<Override> native_overrides;
  for (const Override& change : overrides) {
    if (is_native(change.key)) {
      native_overrides.push_back(change);
    } else {
      apply_to_source(document, change);
    }
  }
  Translation translation(std::move(document), file.string(), std::move(native_overrides),
                          findings);
  // Later sections depend on the results of earlier ones.
  translate_training(translation);
  translate_checkpoint(translation);
  translate_parallelism(translation);
  translate_profiler(translation);
  translate_model(translation);
  translate_optimizer(translation);
  translate_lr_scheduler(translation);
  translate_recompute(translation);
  translate_dataset(translation);
  return bind_recipe(translation.finish(), file.string(), findings);
}

}  // namespace lockstep::mindformers
