#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "base/files.h"
#include "base/process.h"
#include "launch/job_steps.h"

namespace lockstep::jobs {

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
