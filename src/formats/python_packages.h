#pragma once

#include <optional>
#include <string_view>

#include "base/files.h"

namespace lockstep {

/// The folder of an installed Python package, found without running anything: on $PYTHONPATH, or
/// in the environment of $LOCKSTEP_PYTHON, of Lockstep's own Python, or of a `python3` on $PATH,
/// or among the user's own packages.
std::optional<Path> find_python_package(std::string_view name);

}  // namespace lockstep
