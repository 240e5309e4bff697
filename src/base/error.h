#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace lockstep {

/// A failed run or verdict: exit status 1. The message gives the place, the values and a way out.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Input that cannot be read: exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// What errno means.
inline std::string system_cause() { return std::generic_category().message(errno); }

}  // namespace lockstep
