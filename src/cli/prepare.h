#pragma once

#include "cli/commands.h"

namespace lockstep {

/// Adds `prepare`, with a command for each kind of data.
void add_prepare_command(CLI::App& app, Invocation& invocation);

void add_prepare_flux_command(CLI::App& prepare);
void add_prepare_states_command(CLI::App& prepare, Invocation& invocation);

}  // namespace lockstep
