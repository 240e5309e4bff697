#include "cli/prepare.h"

namespace lockstep {

void add_prepare_states_command(CLI::App& /*prepare*/, Invocation& /*invocation*/) {}

}  // namespace lockstep
