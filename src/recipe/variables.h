#pragma once

#include <string>

#include "base/finding.h"
#include "recipe/node.h"

namespace lockstep {

/// Replaces `${NAME}` and `${NAME:default}` in the tree's text from the environment, and `$${` by
/// `${`. A value that is one reference and nothing else is typed as unquoted text is. A value with
/// a reference that cannot be resolved becomes null, with an error.
void expand_variables(Node& node, Findings& findings);

/// What to write so that expansion gives this very text.
std::string escape_variables(std::string text);

}  // namespace lockstep
