#include "base/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/files.h"

namespace lockstep {
namespace {

constexpr int kCannotExecute = 127;

std::vector<std::string> environment_of(const Command& command) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (!command.environment.contains(name)) entries.emplace_back(text);
  }
  for (const auto& [name, value] : command.environment) {
    entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Runs between fork and exec, where nothing may allocate. Reports errno through `failure_pipe`.
[[noreturn]] void become(const Command& command, char** arguments, char** environment, pid_t parent,
                         int failure_pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kCannotExecute);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  bool is_connected = true;
  for (const auto& [theirs, ours] : command.descriptors) {
    is_connected = is_connected && dup2(ours, theirs) >= 0 && fcntl(theirs, F_SETFD, 0) == 0;
  }
  if (is_connected) execvpe(arguments[0], arguments, environment);
  const int cause = errno;
  [[maybe_unused]] const ssize_t written = write(failure_pipe, &cause, sizeof cause);
  _exit(kCannotExecute);
}

[[noreturn]] void fail_to_start(const Command& command, int cause) {
  throw Error("cannot start {}: {}", command.arguments.front(),
              std::generic_category().message(cause));
}

}  // namespace

std::optional<std::string> nonempty_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string to_string(const ExitStatus& status) {
  if (status.signal == 0) return fmt::format("exited with status {}", status.code);
  return fmt::format("was killed by signal {} ({})", status.signal, strsignal(status.signal));
}

Process::Process(const Command& command) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = environment_of(command);
  std::vector<char*> argument_pointers = null_terminated(arguments);
  std::vector<char*> environment_pointers = null_terminated(environment);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start(command, errno);
  const Descriptor failures(ends[0]);
  {
    const Descriptor write_end(ends[1]);
    const pid_t parent = getpid();
    id_ = fork();
    if (id_ < 0) fail_to_start(command, errno);
    if (id_ == 0) {
      become(command, argument_pointers.data(), environment_pointers.data(), parent, ends[1]);
    }
  }
  int cause = 0;
  if (TEMP_FAILURE_RETRY(read(failures.number(), &cause, sizeof cause)) == sizeof cause) {
    reap(0);
    fail_to_start(command, cause);
  }
}

Process::Process(Process&& other) noexcept
    : id_(std::exchange(other.id_, 0)), status_(other.status_) {}

Process::~Process() {
  send_signal(SIGKILL);
  reap(0);
}

void Process::send_signal(int signal) const {
  if (id_ > 0 && !status_) kill(id_, signal);
}

std::optional<ExitStatus> Process::poll() {
  reap(WNOHANG);
  return status_;
}

ExitStatus Process::wait() {
  reap(0);
  if (!status_) throw Error("lost track of child process {}", id_);
  return *status_;
}

void Process::reap(int flags) noexcept {
  if (id_ <= 0 || status_) return;
  int raw = 0;
  pid_t ended = 0;
  do {
    ended = waitpid(id_, &raw, flags);
  } while (ended < 0 && errno == EINTR);
  if (ended != id_) return;
  status_ =
      WIFSIGNALED(raw) ? ExitStatus{.signal = WTERMSIG(raw)} : ExitStatus{.code = WEXITSTATUS(raw)};
}

}  // namespace lockstep
