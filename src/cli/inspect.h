#pragma once

#include "cli/commands.h"

namespace lockstep {

void add_inspect_command(CLI::App& app, Invocation& invocation);

}  // namespace lockstep
