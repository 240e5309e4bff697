#pragma once

#include <cstdint>

#include "parallel/store.h"
#include "plan/adapter.h"
#include "weights/model_files.h"
#include "weights/peft_reader.h"

// Where a model with adapters starts. A checkpoint that has adapters gives all the weights. Any
// other source gives only the frozen ones.

namespace lockstep {

/// Whether it is a checkpoint of a run with adapters.
bool has_adapters(const ModelSource& source);

/// The parameters that the source must have. It is good only for readers, which go by name: the ids
/// may have moved. Throws InputError if the source has adapters and the model has none.
Declarations model_in_source(const ModelSource& source, Declarations model);

/// load_weights(), where the adapters come from `start`, or are fresh if that is null.
void load_adapted_weights(const ModelSource& source, const Plan& plan, const ModelFiles& files,
                          const PeftReader* start, const ParamStore& store, int64_t seed);

}  // namespace lockstep
