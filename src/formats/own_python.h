#pragma once

#include <filesystem>

#include "base/files.h"
#include "python_helper_source.h"

namespace lockstep {

/// The Python that a package's `setup` made beside the program, or else the one named when Lockstep
/// was built. Only this folder's sources can include this header.
inline Path own_python() {
  std::error_code absent;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", absent);
  const Path packaged = program.parent_path().parent_path() / "lib/lockstep/env/bin/python";
  return packaged.is_absolute() && exists(packaged, absent) ? packaged : Path(kBuiltInPython);
}

}  // namespace lockstep
