#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "recipe/node.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"

// Reading a native recipe. Problems become findings, and the result is the best Recipe that there
// is. InputError is thrown only for a file that cannot be read or parsed at all.

namespace lockstep {

/// A recipe in memory, which goes by the name "recipe.yaml".
Recipe parse_recipe(std::string_view yaml, const std::vector<std::string>& overrides,
                    Findings& findings);

/// The recipe whose file holds `document`: laid over the files that it extends, under the
/// overrides.
Recipe load_recipe(Node document, const Path& file, const std::vector<Override>& overrides,
                   Findings& findings);

/// Sets a native key in a tree. An override of `train.steps` clears a file's `train.epochs`, and
/// likewise for the other rivals.
void apply_override(Node& tree, const Override& change);

/// The key's rival, which an override of it supersedes; else nothing.
std::string_view rival_of(std::string_view key);

}  // namespace lockstep
