#include "cli/commands.h"

namespace lockstep {

void add_mlperf_command(CLI::App& /*app*/, Invocation& /*invocation*/) {}

}  // namespace lockstep
