#pragma once

#include <cstdint>

namespace lockstep {

/// Whether a run may go on with other mathematics than its checkpoint was trained with.
enum class Changes : uint8_t { refused, accepted };

}  // namespace lockstep
