#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// The value of an environment variable, unless it is unset or empty.
std::optional<std::string> nonempty_variable(const char* name);

/// A program to start. No shell reads the arguments.
struct Command {
  std::vector<std::string> arguments;              ///< The first is looked up on PATH.
  std::map<std::string, std::string> environment;  ///< Added to this process's own.
  std::map<int, int> descriptors;                  ///< Child's number → our open descriptor.
};

struct ExitStatus {
  int code = 0;    ///< Meaningful when `signal` is 0.
  int signal = 0;  ///< The signal that ended the process.

  bool succeeded() const { return code == 0 && signal == 0; }
};

/// "exited with status 1" or "was killed by signal 9 (Killed)".
std::string to_string(const ExitStatus& status);

/// A child process. It is killed when this object, or the thread that started it, ends.
class Process {
 public:
  explicit Process(const Command& command);
  Process(Process&& other) noexcept;
  Process& operator=(Process&&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  void send_signal(int signal) const;

  /// The status if the child has ended.
  std::optional<ExitStatus> poll();
  ExitStatus wait();

 private:
  void reap(int flags) noexcept;

  pid_t id_ = 0;
  std::optional<ExitStatus> status_;
};

}  // namespace lockstep
