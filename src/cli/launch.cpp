#include "cli/commands.h"

namespace lockstep {

void add_launch_command(CLI::App& /*app*/, Invocation& /*invocation*/) {}

}  // namespace lockstep
