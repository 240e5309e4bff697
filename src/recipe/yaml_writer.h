#pragma once

#include <string>

#include "recipe/node.h"

// YAML that reads back as the same values, here and in PyYAML.

namespace lockstep {

/// The value on one line, in flow style.
std::string yaml_line(const Json& value);

/// A map as a document, in block style.
std::string yaml_document(const Json& map);

}  // namespace lockstep
