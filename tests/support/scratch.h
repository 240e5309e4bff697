#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace lockstep::testing {

/// A temporary folder that is removed with its contents.
class Scratch {
 public:
  Scratch() {
    std::string pattern = std::filesystem::temp_directory_path() / "lockstep-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot make {}", pattern);
    path_ = pattern;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }
  Path operator/(std::string_view name) const { return path_ / name; }

  Path write(std::string_view name, std::string_view content) const {
    write_atomically(path_ / name, content);
    return path_ / name;
  }

 private:
  Path path_;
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
