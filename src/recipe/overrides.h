#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "recipe/node.h"

namespace lockstep {

/// The Place of every override.
constexpr const char* kCommandLine = "command line";

/// One `key=value` of the command line. A map is several: `a={b: 1, c: 2}` is `a.b=1 a.c=2`.
struct Override {
  std::string key;  ///< Dotted.
  Node value;       ///< With variables expanded. Null clears.
};

/// Reports, and leaves out, the arguments that are not `key=value` with a YAML value.
std::vector<Override> parse_overrides(const std::vector<std::string>& arguments,
                                      Findings& findings);

/// Sets the key in the tree. `dotted_map` is the path of the one map whose own keys have dots.
void put_override(Node& tree, const Override& change, std::string_view dotted_map);

}  // namespace lockstep
