#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "base/files.h"
#include "base/process.h"

namespace lockstep::testing {

/// Whether a Python script succeeds, given `path` as its argument.
inline bool python_accepts(const std::string& script, const Path& path) {
  return Process({{"python", "-c", script, path}}).wait().succeeded();
}

}  // namespace lockstep::testing

/// Skips the test outside the environment that has the reference packages.
#define REQUIRE_ORACLES()                                            \
  if (std::getenv("LOCKSTEP_ENV") == nullptr) {                      \
    GTEST_SKIP() << "needs Python packages; run it with ./run exec"; \
  }
