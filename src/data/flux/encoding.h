#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "data/flux/samples.h"
#include "formats/npy.h"
#include "formats/webdataset.h"

// How a sample is stored: four .npy files whose uint16 are the bits of bfloat16, and a JSON
// sidecar. Faults are InputErrors, which do not name the sample.

namespace lockstep::flux_data {

struct ArrayName {
  std::string_view column;  ///< In an Arrow file.
  std::string_view field;   ///< In a shard.
};

constexpr std::array<ArrayName, 4> kArrays{{{"t5_encodings", "t5.bytes"},
                                            {"clip_encodings", "clip.bytes"},
                                            {"mean", "mean.bytes"},
                                            {"logvar", "logvar.bytes"}}};

constexpr std::string_view kEmptyT5 = "t5_empty.npy";
constexpr std::string_view kEmptyClip = "clip_empty.npy";
/// Beside generated empty encodings, which unlike real ones may be replaced.
constexpr std::string_view kSyntheticMark = ".synthetic";

struct StoredSample {
  std::string key;
  std::array<std::string_view, kArrays.size()> arrays;
  std::optional<int64_t> timestep;
};

NpyArray parse_stored_array(std::string_view name, std::string_view file);
std::string stored_array(const at::Tensor& bfloat16);
void require_timestep(int64_t timestep);

void write_sample(const StoredSample& sample, WebShardWriter& shard);

/// Leaves out the timestep, which only an evaluation asks for.
FluxSample decode_arrays(const WebSample& sample, const FluxShapes& shapes);
std::optional<int64_t> decode_timestep(const WebSample& sample);

/// These files hold true float16 or float32, which is rounded to the samples' bfloat16.
EmptyEncodings read_empty_encodings(const Path& folder, const FluxShapes& shapes);
void write_empty_encodings(const Path& folder, const EmptyEncodings& encodings);

}  // namespace lockstep::flux_data
