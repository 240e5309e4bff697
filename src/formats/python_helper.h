#pragma once

#include <cstdint>
#include <optional>

#include "base/files.h"
#include "base/process.h"
#include "recipe/node.h"

namespace lockstep {

/// The child process that runs python/lockstep_hugging_face.py, of which the library holds a copy.
/// The interpreter is $LOCKSTEP_PYTHON, else the package's, else the one named at build time.
class PythonHelper {
 public:
  PythonHelper();

  /// The helper's reply. Throws InputError with the helper's message when it refuses.
  Json call(const Json& request);

  /// Changes whenever the helper's source does.
  static uint64_t version();

 private:
  [[noreturn]] void fail();

  Descriptor channel_;
  std::optional<Process> process_;
};

}  // namespace lockstep
