#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/safetensors.h"
#include "plan/range.h"

// Weights stored as small codes, with a scale for each block: weight = value of the code × scale.

namespace lockstep {

struct BlockSize {
  int64_t rows = 128;
  int64_t columns = 128;
};

/// How one matrix, or stack of them, is stored. Blocks at the edges may be partial.
struct Quantisation {
  std::string_view format;     ///< "block FP8", "MXFP8", "MXFP4" or "NVFP4".
  std::vector<int64_t> shape;  ///< Of the weights. Two FP4 codes share a byte.
  BlockSize block;
  std::string scales;  ///< The names of tensors.
  std::optional<std::string> global_scale;
};

using FindTensor = std::function<const TensorInfo*(const std::string& name)>;

/// Decides by the dtypes and shapes of a tensor and its scales. Nothing if it has none, or is not
/// made of single bytes. Throws InputError if they fit no format.
std::optional<Quantisation> quantisation_of(const TensorInfo& codes, const FindTensor& find,
                                            BlockSize fp8_block);

/// Some rows, counted through the stack, in fp32.
at::Tensor dequantise(const Quantisation& quantisation, const at::Tensor& codes,
                      const at::Tensor& scales, float global_scale, const Range& rows);

/// fp32 [row blocks, column blocks], which take each block's largest magnitude to E4M3's. The
/// matrix starts at the top of a block.
at::Tensor block_fp8_scales(const at::Tensor& matrix, BlockSize block);

/// The nearest E4M3 codes under those scales.
at::Tensor block_fp8_codes(const at::Tensor& matrix, BlockSize block);

}  // namespace lockstep
