#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/finding.h"
#include "models/families/read_model.h"
#include "models/lora/lora.h"
#include "plan/declarations.h"
#include "weights/model_source.h"
#include "weights/stored_weights.h"

namespace lockstep {

/// A config.json, or a folder that has one. Throws InputError.
Node read_chosen_config(const Path& path);

/// The weights in a folder of any format. Throws InputError if there are none.
ModelSource require_model(const Path& folder);

/// Gives the source the config in `chosen`, or else its own if it has one. Throws InputError.
ModelSource with_config(ModelSource source, const std::optional<Path>& chosen);

/// A stored model outside any recipe.
class OpenModel {
 public:
  /// Reads the config alone. Throws InputError if there is none, or Lockstep lacks that model.
  explicit OpenModel(ModelSource source);
  OpenModel(const OpenModel&) = delete;
  OpenModel& operator=(const OpenModel&) = delete;

  const ModelSource& source() const { return source_; }
  const ModelDescription& description() const { return description_; }
  const NameMap& names() const { return description_.names; }
  const Declarations& declarations() const { return declarations_; }
  /// Of a Flux model or a draft, the description has only the names and the exported config.
  bool is_flux() const;
  bool is_draft() const { return source_.config.has("dflash_config"); }
  std::string family() const;
  const Findings& findings() const { return findings_; }

  /// The first call opens them, and throws InputError unless they fit the config and every copy
  /// equals its original.
  StoredWeights& weights();

  /// Whether it is a checkpoint of a run with LoRA. The declarations are then its base model's.
  bool has_own_adapter() const { return lora_.has_value(); }
  /// Those adapters as a PEFT folder, which lasts as long as this object.
  Path own_adapter();

 private:
  void describe_flux();
  void describe_draft();
  void describe_language_model();

  ModelSource source_;
  Findings findings_;
  ModelDescription description_;
  Declarations declarations_;
  std::optional<Lora> lora_;
  Declarations stored_declarations_;  ///< With any adapters.
  std::optional<TemporaryFolder> adapter_folder_;
  std::unique_ptr<StoredWeights> weights_;
};

}  // namespace lockstep
