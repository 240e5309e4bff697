#pragma once

#include <string>
#include <vector>

#include "plan/declarations.h"
#include "weights/model_source.h"
#include "weights/name_map.h"
#include "weights/reader.h"

// Digests tell one set of weights from another by a few rows, whatever files they lie in.

namespace lockstep {

std::string digest_of(WeightReader& reader, const Declarations& model,
                      const std::vector<ParamId>& params);

/// Of up to 64 of the model's matrices, which depend only on their names.
std::string digest_of(WeightReader& reader, const Declarations& model);

/// The same of a Hugging Face folder. Empty for other sources, where a row may cost a whole file.
std::string digest_of(const ModelSource& source, const Declarations& model, const NameMap& names);

}  // namespace lockstep
