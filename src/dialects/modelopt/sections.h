#pragma once

#include <string>

#include "dialects/modelopt/translate.h"
#include "dialects/translation.h"

namespace lockstep::modelopt {

constexpr const char* kBatchPerRank = "training.per_device_train_batch_size";

/// A translation that also knows what to say of keys that nobody wrote.
class RecipeTranslation : public Translation {
 public:
  RecipeTranslation(RecipeSource source, Findings& findings);

  bool has_defaults_of_dflash_yaml() const { return defaults_ == Defaults::dflash_yaml; }

  /// The key, at its own line or else that of the nearest section that is written.
  Origin near(const std::string& key) const;

  /// The override as the user would type it.
  std::string typed(const std::string& change) const { return join_keys(task_, change); }

  /// Whether the key is written and has this value.
  bool is(const std::string& key, const Json& value);

 private:
  Place home_;
  Defaults defaults_;
  std::string task_;
};

// Later sections depend on the results of earlier ones.
void translate_states(RecipeTranslation& translation);
void translate_target(RecipeTranslation& translation);
void translate_training(RecipeTranslation& translation);
void translate_draft(RecipeTranslation& translation);

}  // namespace lockstep::modelopt
