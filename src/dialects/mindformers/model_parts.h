#pragma once

#include <cstdint>

#include "dialects/translation.h"

// The parts of the model section. Each runs after the keys with one name in both formats are
// copied.

namespace lockstep::mindformers {

/// The source's `model_type`, which decides its defaults.
enum class Family : uint8_t { deepseek_v3, deepseek_v4 };

void translate_attention(Translation& translation, Family family);
void translate_experts(Translation& translation, Family family);

/// The width of the shared experts' one MLP, unless the source gives another.
int64_t default_shared_width(Translation& translation);

}  // namespace lockstep::mindformers
