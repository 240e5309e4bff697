#pragma once

#include <cstdint>
#include <optional>

#include "base/files.h"
#include "recipe/node.h"
#include "recipe/recipe.h"

namespace lockstep {

/// What `model.from` names.
struct ModelSource {
  enum class Kind : uint8_t { fresh, folder, checkpoint };

  Kind kind = Kind::fresh;
  std::optional<Path> weights;     ///< The Hugging Face folder, or the step-N checkpoint.
  std::optional<Path> companions;  ///< The folder with the tokenizer and generation files.
  Node config;                     ///< config.json; an empty map without `model.from`.
};

/// Downloads the model if `model.from` is a Hub name. Throws InputError.
ModelSource locate_model(const Recipe& recipe);

}  // namespace lockstep
