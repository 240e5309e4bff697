#pragma once

#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"

namespace lockstep::modelopt {

/// Whether the document is a training recipe for Model-Optimizer.
bool recognises(const Node& document);

/// Overrides in the dialect's keys apply before translation, and native ones after it.
Recipe translate(Node document, const Path& file, const std::vector<Override>& overrides,
                 Findings& findings);

}  // namespace lockstep::modelopt
