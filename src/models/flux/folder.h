#pragma once

#include <optional>

#include "base/files.h"
#include "plan/declarations.h"
#include "recipe/recipe.h"
#include "weights/model_files.h"
#include "weights/model_source.h"

namespace lockstep::flux {

/// A pipeline's `transformer` folder; any other folder itself.
Path transformer_folder(const Path& folder);

/// As find_weights(), also for diffusers' files and a pipeline's folder.
std::optional<ModelSource> find_transformer(const Path& folder);

/// What `model.from` names. Throws InputError.
ModelSource locate_transformer(const Recipe& recipe);

/// Adds the index by which diffusers finds the weight files that these settings give.
void add_diffusers_index(ModelFiles& files, const Declarations& model);

}  // namespace lockstep::flux
