#pragma once

#include <string>
#include <string_view>

#include "base/files.h"
#include "base/finding.h"
#include "recipe/node.h"

namespace lockstep {

/// Reads one YAML document, in UTF-8 or UTF-16, expanding aliases and merge keys. Of duplicate keys
/// the last wins, with a warning. Places name `file`. Throws InputError if the text is not YAML, or
/// is far larger or deeper than any recipe.
Node parse_yaml(std::string_view text, const std::string& file, Findings& findings);

Node read_yaml_file(const Path& path, Findings& findings);

}  // namespace lockstep
