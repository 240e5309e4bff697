#pragma once

#include <optional>

#include "convert/open_model.h"
#include "weights/model_files.h"

namespace lockstep {

/// Sets the dtype in which each parameter is written, and says so in the config. `chosen` applies
/// to real-valued weights, and never to buffers. E4M3 means block FP8, and applies only to the
/// projections of attention, MLPs and experts.
void choose_dtypes(OpenModel& model, std::optional<at::ScalarType> chosen, ModelFiles& files);

}  // namespace lockstep
