#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "parallel/store.h"
#include "plan/param.h"

namespace lockstep {

/// Gives any box of any parameter's logical matrix, holding little memory of its own.
class WeightReader {
 public:
  virtual ~WeightReader() = default;

  /// `into` is [box rows, box columns], with any dtype, strides and device.
  virtual void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) = 0;
};

/// Reads every box that the store holds.
void fill(const Plan& plan, const ParamStore& store, WeightReader& reader);

/// The dtype of the master copy: fp32, or int64.
at::ScalarType master_dtype(const ParamSpec& spec);

/// Cuts a box into runs of rows of a few megabytes each.
std::vector<Box> row_chunks(const Box& box);

/// The elements of `part` in a matrix that holds the box `whole`.
at::Tensor part_of(const at::Tensor& matrix, const Box& whole, const Box& part);

/// Of contiguous tensors on the CPU. A NaN equals itself.
bool same_bits(const at::Tensor& one, const at::Tensor& other);

/// Copies what the file's tensor, which holds the box `stored`, has of the box `wanted`, and leaves
/// none of the file in the resident set.
void copy_overlap(const SafetensorsFile& file, const std::string& tensor, const Box& stored,
                  const Box& wanted, const at::Tensor& into);

}  // namespace lockstep
