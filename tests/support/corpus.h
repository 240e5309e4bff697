#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace lockstep::testing {

/// The folder of real third-party files, which the project does not ship.
inline std::filesystem::path corpus() {
  const char* chosen = std::getenv("LOCKSTEP_CORPUS");
  return chosen != nullptr ? chosen : "../shared/corpus";
}

}  // namespace lockstep::testing

/// Skips the test without the corpus; fails instead when LOCKSTEP_REQUIRE_CORPUS is set.
#define REQUIRE_CORPUS()                                                                       \
  if (!std::filesystem::exists(lockstep::testing::corpus())) {                                 \
    ASSERT_EQ(std::getenv("LOCKSTEP_REQUIRE_CORPUS"), nullptr) << "the corpus is missing";     \
    GTEST_SKIP() << "no corpus at " << lockstep::testing::corpus() << "; set LOCKSTEP_CORPUS"; \
  }
