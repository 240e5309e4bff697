#include "cli/prepare.h"

namespace lockstep {

void add_prepare_flux_command(CLI::App& /*prepare*/) {}

}  // namespace lockstep
