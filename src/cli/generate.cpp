#include "cli/commands.h"

namespace lockstep {

void add_generate_command(CLI::App& /*app*/, Invocation& /*invocation*/) {}

}  // namespace lockstep
