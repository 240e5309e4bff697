#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// The content of a NumPy `.npy` file.
struct NpyArray {
  std::string dtype;  ///< As NumPy spells it, such as "<f4".
  std::vector<int64_t> shape;
  std::string_view data;  ///< Row-major, and not aligned.
};

/// The result points into `file`. Takes arrays of numbers in row-major order with at most 32
/// dimensions, and otherwise throws InputError, which does not name the place.
NpyArray parse_npy(std::string_view file);

/// A file of version 1.0.
std::string to_npy(const NpyArray& array);

}  // namespace lockstep
