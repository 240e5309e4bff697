#include "cli/commands.h"

namespace lockstep {

void add_serve_command(CLI::App& /*app*/, Invocation& /*invocation*/) {}

}  // namespace lockstep
