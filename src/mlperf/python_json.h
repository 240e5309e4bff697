#pragma once

#include <string_view>

#include "recipe/node.h"

namespace lockstep::mlperf {

/// Reads Latin-1 text as Python's `json.loads` would: with NaN, Infinity, numbers that overflow,
/// and half surrogates. Throws InputError with the cause, also beyond kMaxNesting levels.
Json parse_python_json(std::string_view latin1);

}  // namespace lockstep::mlperf
