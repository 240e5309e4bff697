#include "dialects/modelopt/translate.h"

#include "dialects/modelopt/sections.h"
#include "recipe/bind.h"

namespace lockstep::modelopt {

void RecipeSource::apply(const Override& change) {
  if (starts_as_native_key(change.key, {"model", "data"})) {
    native_overrides.push_back(change);
  } else if (change.value.kind == Node::Kind::null && document.has(change.key)) {
    // Clearing removes the key, so that a key that is not known can be cleared too.
    document.erase(change.key);
  } else {
    document.put(change.key, change.value);
  }
}

RecipeTranslation::RecipeTranslation(RecipeSource source, Findings& findings)
    : Translation(std::move(source.document), source.home.file, std::move(source.native_overrides),
                  findings),
      home_(source.home),
      defaults_(source.defaults),
      task_(source.task) {}

Origin RecipeTranslation::near(const std::string& key) const {
  Origin own = origin(key);
  if (own.place != Place{home_.file}) return own;
  for (size_t dot = key.rfind('.'); dot != std::string::npos; dot = key.rfind('.', dot - 1)) {
    const Place section = origin(key.substr(0, dot)).place;
    // In a job's arguments a section has no line of its own.
    if (section.line > 0 && task_.empty()) return {typed(key), section};
  }
  return {typed(key), home_};
}

bool RecipeTranslation::is(const std::string& key, const Json& value) {
  const Node* written = find(key);
  return written != nullptr && written->scalar == value;
}

bool recognises(const Node& document) {
  return document.has("metadata.recipe_type") ||
         (document.has("dflash") && document.has("training"));
}

Recipe translate(RecipeSource source, Findings& findings) {
  const std::string file = source.home.file;
  RecipeTranslation translation(std::move(source), findings);
  translation.require({{"metadata.recipe_type", "speculative_dflash"}}, "task");
  translation.find("metadata.description");
  translation.set("task", "dflash", "metadata.recipe_type");
  translate_states(translation);
  translate_target(translation);
  translate_training(translation);
  translate_draft(translation);
  return bind_recipe(translation.finish(), file, findings);
}

Recipe translate(Node document, const Path& file, const std::vector<Override>& overrides,
                 Findings& findings) {
  RecipeSource source{.document = std::move(document), .home = {file.string()}};
  for (const Override& change : overrides) source.apply(change);
  return translate(std::move(source), findings);
}

bool has_batch_per_rank(const Recipe& recipe) {
  return recipe.origin("train.global_batch").key.ends_with(kBatchPerRank);
}

}  // namespace lockstep::modelopt
