#include "launch/logged_process.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/shell.h"

namespace lockstep::jobs {
namespace {

/// Each start begins with its command, since a log holds all of them.
Descriptor begin_log(const Step& step) {
  OutputFile(step.log, OutputFile::Mode::append)
      .write(fmt::format("$ lockstep {}\n", shell_line(step.local_arguments())));
  return open_for_child(step.log, O_RDWR | O_APPEND);
}

Process start_step(const Path& program, const Step& step,
                   std::map<std::string, std::string> environment, const Descriptor& log) {
  const Descriptor no_input = open_for_child("/dev/null", O_RDONLY);
  const Descriptor result =
      step.result ? open_for_child(*step.result, O_WRONLY | O_CREAT | O_TRUNC) : Descriptor();
  Command command{step.local_arguments(),
                  std::move(environment),
                  {{STDIN_FILENO, no_input.number()},
                   {STDOUT_FILENO, (step.result ? result : log).number()},
                   {STDERR_FILENO, log.number()}}};
  command.arguments.insert(command.arguments.begin(), program);
  return Process(command);
}

}  // namespace

Descriptor open_for_child(const Path& path, int flags) {
  constexpr mode_t kPermissions = 0666;
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC, kPermissions));
  if (file.number() < 0) {
    throw Error("cannot open {}: {}", path.string(), system_cause());
  }
  return file;
}

LoggedProcess::LoggedProcess(const Path& program, const Step& step,
                             std::map<std::string, std::string> environment)
    : log_(begin_log(step)),
      read_up_to_(lseek(log_.number(), 0, SEEK_END)),
      process_(start_step(program, step, std::move(environment), log_)) {}

std::string LoggedProcess::new_output() {
  std::string output;
  std::array<char, 4096> block{};
  while (true) {
    const ssize_t count = pread(log_.number(), block.data(), block.size(), read_up_to_);
    if (count <= 0) return output;
    output.append(block.data(), count);
    read_up_to_ += count;
  }
}

}  // namespace lockstep::jobs
