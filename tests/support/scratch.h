#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace lockstep::testing {

class Scratch : public TemporaryFolder {
 public:
  Path operator/(std::string_view name) const { return path() / name; }

  Path write(std::string_view name, std::string_view content) const {
    write_atomically(path() / name, content);
    return path() / name;
  }
};

/// The message of the Error that `action` throws, or a text that says that it threw none.
template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace lockstep::testing
