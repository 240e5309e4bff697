#pragma once

#include <memory>
#include <optional>

#include "base/finding.h"
#include "models/families/read_model.h"
#include "recipe/recipe.h"
#include "weights/peft_reader.h"
#include "weights/peft_writer.h"

namespace lockstep {

/// The adapters that a recipe trains, and where they start.
struct Lora {
  AdapterFiles files;
  std::shared_ptr<const PeftReader> start;  ///< Of `lora.from`; else null.
};

/// Puts the recipe's adapters into the model's config. Nothing if there are none. Throws InputError
/// if `lora.from` cannot be read or is for another model.
std::optional<Lora> add_lora(const Recipe& recipe, const ModelSource& source,
                             ModelDescription& model, Findings& findings);

}  // namespace lockstep
