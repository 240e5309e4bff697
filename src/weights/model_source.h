#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "base/finding.h"
#include "recipe/node.h"
#include "recipe/recipe.h"

namespace lockstep {

/// What `model.from` names.
struct ModelSource {
  enum class Kind : uint8_t { fresh, folder, checkpoint, megatron };

  Kind kind = Kind::fresh;
  std::optional<Path> weights;     ///< The Hugging Face folder, `step-N`, or Megatron's iteration.
  std::optional<Path> companions;  ///< The folder with the tokenizer and generation files.
  Node config;                     ///< config.json; an empty map without one.
};

/// The error for weights that a recipe names at `origin`, in the form of a finding.
InputError source_error(std::string code, Origin origin, std::string message);

/// Downloads the model if `model.from` is a Hub name. Throws InputError.
ModelSource locate_model(const Recipe& recipe);

/// The weights in a folder, or in a run's latest checkpoint there. The config is left empty.
std::optional<ModelSource> find_weights(const Path& folder);

/// The same, but it throws InputError if there are none.
ModelSource require_weights(const Path& folder);

/// Throws InputError unless the file is a JSON object.
Node read_model_config(const Path& file);

}  // namespace lockstep
