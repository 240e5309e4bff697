#pragma once

#include <map>
#include <string>
#include <vector>

namespace lockstep {

/// The exit status of a local rank that stops only because another did. Users never see it.
inline constexpr int kPeerFailedStatus = 3;

/// The variables that make so many ranks share this machine's cores.
std::map<std::string, std::string> thread_variables(int ranks);

/// Starts this executable `ranks` times with `arguments` (those after the program's name), each as
/// one rank of a world on loopback, and waits for them. The ranks share the cores evenly unless
/// OMP_NUM_THREADS is set. SIGINT, SIGTERM and SIGUSR1 are passed on; a second one kills.
///
/// When a rank fails the rest are stopped, and one line on standard error names the first to fail.
/// Returns 0, or 2 if that rank did, or else 1. No rank outlives the call.
int run_local_ranks(int ranks, const std::vector<std::string>& arguments);

}  // namespace lockstep
