#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "check/trace.h"

namespace lockstep {

struct Verdict {
  enum class Kind : uint8_t { sound, mismatch, deadlock };

  Kind kind = Kind::sound;
  std::string explanation;  ///< Both calls of a mismatch; a line for each wait of a deadlock.
};

std::string_view name_of(Verdict::Kind kind);

/// Plays the ranks' calls against each other, with sends unbuffered. A member of a group that has
/// no trace is taken to do as those that have one; both ends of a transfer need one.
Verdict judge(std::span<const RankTrace> traces);

}  // namespace lockstep
