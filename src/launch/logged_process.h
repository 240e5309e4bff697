#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "base/files.h"
#include "base/process.h"
#include "launch/job_steps.h"

namespace lockstep::jobs {

/// For one of a child's standard streams. Throws Error with the path and the cause.
Descriptor open_for_child(const Path& path, int flags);

/// A step on this machine, which appends what it prints to its log.
class LoggedProcess {
 public:
  LoggedProcess(const Path& program, const Step& step,
                std::map<std::string, std::string> environment);

  Process& process() { return process_; }

  /// What it has added to the log since the last call.
  std::string new_output();

 private:
  Descriptor log_;
  off_t read_up_to_;
  Process process_;
};

}  // namespace lockstep::jobs
