#pragma once

#include <map>
#include <string>
#include <vector>

#include "launch/program.h"

namespace lockstep {

/// The variables that make so many ranks share this machine's cores.
std::map<std::string, std::string> thread_variables(int ranks);

/// Starts this executable `ranks` times with `arguments` (those after the program's name), each as
/// one rank of a world on loopback, and waits for them. The ranks share the cores evenly unless
/// OMP_NUM_THREADS is set. SIGINT, SIGTERM and SIGUSR1 are passed on; the same one again kills.
///
/// When a rank fails the rest are stopped, and one line on standard error names the first to fail.
/// All then start again, up to `restarts` times, unless the cause was a signal, the input or a
/// refusal. Returns 0; or 128 + the signal that stopped the ranks; or 2 if the first to fail did;
/// or else 1. No rank outlives the call.
int run_local_ranks(int ranks, const std::vector<std::string>& arguments, int restarts = 0);

}  // namespace lockstep
