#pragma once

#include <deque>
#include <set>
#include <string>

#include "base/files.h"
#include "formats/quantised.h"
#include "formats/safetensors.h"

// What a Hugging Face folder holds, without knowing the model. Faults throw InputError.

namespace lockstep {

/// The one file, or all that the index lists. Each tensor is in just one. Reads only headers.
std::deque<SafetensorsFile> open_weight_files(const Path& folder);

/// The names of a folder's tensors, from its index or its one file.
std::set<std::string> tensor_names(const Path& folder);

/// What quantised tensors do not say themselves.
struct QuantisedSettings {
  BlockSize fp8_block;
  at::ScalarType dtype = at::kBFloat16;  ///< That of the model before it was quantised.
};

/// From the folder's own config.json, if it has one.
QuantisedSettings quantised_settings(const Path& folder);

}  // namespace lockstep
