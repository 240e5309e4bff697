#pragma once

#include "cli/commands.h"

namespace lockstep {

void add_convert_command(CLI::App& app);

}  // namespace lockstep
