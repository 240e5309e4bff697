#pragma once

#include <string>
#include <vector>

#include "base/finding.h"
#include "recipe/node.h"

namespace lockstep {

/// One `key=value` of the command line. A map is several: `a={b: 1, c: 2}` is `a.b=1 a.c=2`.
struct Override {
  std::string key;  ///< Dotted.
  Node value;       ///< With variables expanded. Null clears.
};

/// Reports, and leaves out, the arguments that are not `key=value` with a YAML value.
std::vector<Override> parse_overrides(const std::vector<std::string>& arguments,
                                      Findings& findings);

}  // namespace lockstep
