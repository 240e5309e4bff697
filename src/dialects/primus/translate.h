#pragma once

#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"

namespace lockstep::primus {

/// Whether the document is an experiment for Primus.
bool recognises(const Node& document);

/// Overrides in the dialect's keys, which are bare, apply before translation, and native ones after
/// it. Throws InputError if a preset or an extended file cannot be read.
Recipe translate(Node document, const Path& file, const std::vector<Override>& overrides,
                 Findings& findings);

/// Whether the recipe came from an experiment with `skip_train`, which only evaluates.
bool skips_training(const Recipe& recipe);

}  // namespace lockstep::primus
