#pragma once

#include <filesystem>

#include "base/files.h"

// Lockstep as a child process of its own.

namespace lockstep {

inline Path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

/// The exit status after an InputError.
inline constexpr int kUnreadableStatus = 2;

// The exit statuses by which a local rank tells its launcher more than 1 would. Users never see
// them.

/// It stops only because another did.
inline constexpr int kPeerFailedStatus = 3;
/// Another start would fail in the same way.
inline constexpr int kRefusedStatus = 4;

}  // namespace lockstep
