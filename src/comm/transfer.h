#pragma once

#include <string>
#include <vector>

#include "comm/operation.h"

namespace lockstep {

/// Whether two members' calls can belong to one operation.
bool calls_match(const Operation& one, const Operation& other);

/// All that `calls_match` compares: "all_reduce 'norm' (max) of 8 Float elements".
std::string describe_call(const Operation& operation);

/// The end of that: " (max) of 8 Float elements".
std::string describe_payload(const Operation& operation);

/// Carries out an operation whose calls are all in this process: one for each member, or a send
/// and then its receive. It allocates no tensor memory. `ranks` names the callers in errors.
void transfer(const std::vector<const Operation*>& calls, const std::vector<int>& ranks);

}  // namespace lockstep
