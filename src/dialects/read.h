#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Reads a native recipe, another tool's, or a model's config.json, told apart by content, under
/// `key=value` overrides. Of a job it reads the one training task.
/// Problems become findings, and the result is the best Recipe that there is. Throws InputError
/// only for a file that cannot be read or parsed at all.
Recipe read_recipe(const Path& path, const std::vector<std::string>& overrides, Findings& findings);

/// The same for a file that has been parsed, and is no job.
Recipe read_recipe(Node document, const Path& path, const std::vector<Override>& changes,
                   Findings& findings);

}  // namespace lockstep
