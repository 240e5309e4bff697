#include "formats/quantised.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

constexpr BlockSize kMicroscalingBlock{1, 32};
constexpr BlockSize kNvfp4Block{1, 16};
constexpr float kLargestE4m3 = 448;

bool is_fp8_code(at::ScalarType dtype) {
  return dtype == at::kFloat8_e4m3fn || dtype == at::kFloat8_e5m2;
}

bool is_fp4_pair(at::ScalarType dtype) {
  return dtype == at::kByte || dtype == at::kChar || dtype == at::kFloat4_e2m1fn_x2;
}

/// Scales in plain bytes are exponents too, never numbers.
bool is_exponent(at::ScalarType dtype) {
  return dtype == at::kFloat8_e8m0fnu || dtype == at::kByte;
}

const TensorInfo* find_scales(const std::string& name, const FindTensor& find) {
  constexpr std::string_view kWeight = "weight";
  for (const char* suffix : {"_scale_inv", "_scale"}) {
    if (const TensorInfo* scales = find(name + suffix)) return scales;
  }
  if (!name.ends_with(kWeight)) return nullptr;
  return find(name.substr(0, name.size() - kWeight.size()) + "scale");
}

std::vector<int64_t> grid_of(std::vector<int64_t> shape, BlockSize block) {
  shape.end()[-2] = divide_up(shape.end()[-2], block.rows);
  shape.back() = divide_up(shape.back(), block.columns);
  return shape;
}

/// The formats that tensors of these dtypes could be in.
std::vector<Quantisation> candidate_formats(const TensorInfo& codes, const TensorInfo& scales,
                                            const FindTensor& find, BlockSize fp8_block) {
  std::vector<int64_t> shape = codes.shape;
  if (shape.size() < 2 || c10::multiply_integers(shape) == 0) return {};
  if (is_fp8_code(codes.dtype) && is_exponent(scales.dtype)) {
    return {{"MXFP8", shape, kMicroscalingBlock}, {"block FP8", shape, fp8_block}};
  }
  if (is_fp8_code(codes.dtype) && at::isFloatingType(scales.dtype)) {
    // The last two have a scale for each row, and one for the matrix.
    return {{"block FP8", shape, fp8_block},
            {"block FP8", shape, {1, shape.back()}},
            {"block FP8", shape, {shape.end()[-2], shape.back()}}};
  }
  if (!is_fp4_pair(codes.dtype)) return {};
  shape.back() *= 2;
  if (is_exponent(scales.dtype)) return {{"MXFP4", shape, kMicroscalingBlock}};
  const TensorInfo* global = find(scales.name + "_2");
  const bool has_global = global != nullptr && at::isFloatingType(global->dtype) &&
                          c10::multiply_integers(global->shape) == 1;
  if (scales.dtype != at::kFloat8_e4m3fn || !has_global) return {};
  return {{"NVFP4", shape, kNvfp4Block, "", global->name}};
}

/// The value of each byte. Of FP4 pairs, that of its low half.
std::array<float, 256> code_values(at::ScalarType dtype) {
  constexpr std::array<float, 8> kFp4Magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  std::array<float, 256> values{};
  for (size_t byte = 0; byte < values.size(); ++byte) {
    if (dtype == at::kFloat8_e4m3fn) {
      values[byte] = c10::Float8_e4m3fn(byte, c10::Float8_e4m3fn::from_bits());
    } else if (dtype == at::kFloat8_e5m2) {
      values[byte] = c10::Float8_e5m2(byte, c10::Float8_e5m2::from_bits());
    } else {
      values[byte] = (byte & 8U) != 0 ? -kFp4Magnitudes[byte & 7U] : kFp4Magnitudes[byte & 7U];
    }
  }
  return values;
}

at::Tensor scale_values(const at::Tensor& scales) {
  const bool is_plain_byte = scales.scalar_type() == at::kByte;
  return (is_plain_byte ? scales.view(at::kFloat8_e8m0fnu) : scales).to(at::kFloat);
}

/// fp32 [row blocks, block rows, column blocks, block columns], with zeros past the edges.
at::Tensor in_blocks(const at::Tensor& matrix, BlockSize block) {
  const std::vector<int64_t> grid = grid_of(matrix.sizes().vec(), block);
  const at::Tensor padded = at::zeros({grid[0] * block.rows, grid[1] * block.columns}, at::kFloat);
  padded.narrow(0, 0, matrix.size(0)).narrow(1, 0, matrix.size(1)).copy_(matrix);
  return padded.view({grid[0], block.rows, grid[1], block.columns});
}

at::Tensor scales_of_blocks(const at::Tensor& blocks) {
  const at::Tensor scales = blocks.abs().amax({1, 3}) / kLargestE4m3;
  return scales.masked_fill(scales == 0, 1).clamp_min(std::numeric_limits<float>::min());
}

}  // namespace

std::optional<Quantisation> quantisation_of(const TensorInfo& codes, const FindTensor& find,
                                            BlockSize fp8_block) {
  if (c10::elementSize(codes.dtype) != 1) return std::nullopt;
  const TensorInfo* scales = find_scales(codes.name, find);
  if (scales == nullptr) return std::nullopt;
  for (Quantisation& candidate : candidate_formats(codes, *scales, find, fp8_block)) {
    const std::vector<int64_t> grid = grid_of(candidate.shape, candidate.block);
    const bool is_single =
        c10::multiply_integers(grid) == 1 && c10::multiply_integers(scales->shape) == 1;
    if (scales->shape != grid && !is_single) continue;
    candidate.scales = scales->name;
    return std::move(candidate);
  }
  throw InputError(
      "'{}' ({} {}) and its scales '{}' ({} {}) are not block FP8 in blocks of {}×{}, MXFP8, MXFP4 "
      "or NVFP4; check `quantization_config.weight_block_size`, or use an unquantised release",
      codes.name, dtype_name(codes.dtype), codes.shape, scales->name, dtype_name(scales->dtype),
      scales->shape, fp8_block.rows, fp8_block.columns);
}

at::Tensor dequantise(const Quantisation& quantisation, const at::Tensor& codes,
                      const at::Tensor& scales, float global_scale, const Range& rows) {
  const BlockSize block = quantisation.block;
  const int64_t matrix_rows = quantisation.shape.end()[-2];
  const int64_t columns = quantisation.shape.back();
  const int64_t column_blocks = divide_up(columns, block.columns);
  const auto scale_row = [&](int64_t row) {
    return (row / matrix_rows * divide_up(matrix_rows, block.rows)) +
           (row % matrix_rows / block.rows);
  };
  const int64_t first = scale_row(rows.begin);
  const at::Tensor needed =
      scales.view({-1, column_blocks}).slice(0, first, scale_row(rows.end - 1) + 1);
  const at::Tensor factors = (scale_values(needed) * global_scale).contiguous();
  if (!at::isfinite(factors).all().item<bool>()) {
    const std::string others =
        quantisation.global_scale ? fmt::format(" or '{}'", *quantisation.global_scale) : "";
    throw InputError("a scale in '{}'{} is NaN or infinite; fetch or quantise the model again",
                     quantisation.scales, others);
  }

  const std::array<float, 256> values = code_values(codes.scalar_type());
  const int64_t row_bytes = codes.size(-1);
  const bool is_paired = row_bytes != columns;
  at::Tensor weights = at::empty({rows.size(), columns}, at::kFloat);
  at::parallel_for(rows.begin, rows.end, 16, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto* bytes = static_cast<const uint8_t*>(codes.const_data_ptr()) + (row * row_bytes);
      const float* factor = factors.const_data_ptr<float>();
      factor += (scale_row(row) - first) * column_blocks;
      float* out = weights.data_ptr<float>() + ((row - rows.begin) * columns);
      for (int64_t left = 0; left < columns; left += block.columns, ++factor) {
        for (int64_t column = left; column < std::min(left + block.columns, columns); ++column) {
          const int code = is_paired ? bytes[column / 2] >> (column % 2 * 4) : bytes[column];
          out[column] = values[code] * *factor;
        }
      }
    }
  });
  return weights;
}

at::Tensor block_fp8_scales(const at::Tensor& matrix, BlockSize block) {
  return scales_of_blocks(in_blocks(matrix, block));
}

at::Tensor block_fp8_codes(const at::Tensor& matrix, BlockSize block) {
  const at::Tensor blocks = in_blocks(matrix, block);
  blocks.div_(scales_of_blocks(blocks).unsqueeze(1).unsqueeze(3));
  return blocks.clamp_(-kLargestE4m3, kLargestE4m3)
      .view({blocks.size(0) * block.rows, -1})
      .narrow(0, 0, matrix.size(0))
      .narrow(1, 0, matrix.size(1))
      .to(at::kFloat8_e4m3fn);
}

}  // namespace lockstep
