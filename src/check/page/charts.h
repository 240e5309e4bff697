#pragma once

#include <optional>
#include <string>

#include "check/forecast.h"
#include "check/timing.h"

// The page's pictures, as inline SVG with their legends.

namespace lockstep {

std::string memory_chart(const Forecast& forecast, std::optional<int64_t> limit);
std::string timeline_chart(const StepTiming& timing);
std::string rank_grid(const Mesh& mesh);

}  // namespace lockstep
