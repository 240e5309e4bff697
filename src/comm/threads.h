#pragma once

#include <functional>

#include "comm/group.h"

namespace lockstep {

/// Runs `body` once for each rank, on threads of this process and on the CPU. With several ranks
/// each has one intra-op thread; a single rank runs on the calling thread.
///
/// These worlds are stricter than real ones, and never hang. Members whose collectives differ in
/// kind, label, dtype or size get an error that names both, as do a send and a receive that differ
/// in dtype or size; a deadlock is an error that says who waits in what. Sums are in rank order.
///
/// The first failure aborts every wait, and is rethrown with its type and its rank in the message.
/// Only a rank's own thread may use its groups and handles.
void run_on_threads(int ranks, const std::function<void(World&)>& body);

}  // namespace lockstep
