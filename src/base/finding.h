#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Where the user wrote something. `file` may also be "command line"; line 0 means no line.
struct Place {
  std::string file;
  int line = 0;

  bool operator==(const Place&) const = default;
};

/// "file:line", "file", or nothing.
std::string to_string(const Place& place);

/// A setting as the user spelt it, in the user's own file.
struct Origin {
  std::string key;
  Place place;
};

enum class Severity : uint8_t {
  error,    ///< Cannot run, or would run as something else.
  warning,  ///< Runs as written, which is probably not what was meant.
  note,     ///< Has no effect here, or differs from another tool.
};

struct Finding {
  Severity severity = Severity::error;
  std::string code;  ///< Stable and kebab-case, such as "unknown-key".
  Origin origin;
  std::string message;  ///< The values, the consequence and the fix.
};

std::string_view name_of(Severity severity);

/// "file:line: error: key: message [code]"
std::string to_string(const Finding& finding);

/// Collects problems so that the user sees all of them at once.
class Findings {
 public:
  /// A finding equal to an earlier one is dropped: every layer may report the same fault.
  void add(Finding finding);
  void add_all(const Findings& others);
  void error(std::string code, Origin origin, std::string message);
  void warning(std::string code, Origin origin, std::string message);
  void note(std::string code, Origin origin, std::string message);

  const std::vector<Finding>& all() const { return findings_; }
  bool has_errors() const;
  int64_t count(Severity severity) const;

  /// One line for each error.
  std::string describe_errors() const;

  /// Throws a `Failure` (Error or InputError) that lists every error, if there is one.
  template <typename Failure>
  void throw_if_errors() const {
    if (has_errors()) throw Failure("{}", describe_errors());
  }

 private:
  std::vector<Finding> findings_;
};

}  // namespace lockstep
