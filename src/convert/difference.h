#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "plan/param.h"
#include "recipe/node.h"

namespace lockstep {

struct TensorDifference {
  enum class Kind : uint8_t { only_in_first, only_in_second, shape, values, rounding };

  std::string name;  ///< As a Hugging Face folder would have it.
  Kind kind = Kind::values;
  std::string detail;
  int64_t elements = 0;  ///< That differ.
  double largest = 0;    ///< Infinite where only one is a NaN.
};

/// Values are compared, so a tensor equals itself in a wider dtype.
struct ModelDifference {
  int64_t tensors = 0;       ///< In either.
  int64_t other_dtypes = 0;  ///< Equal tensors that are stored in different dtypes.
  std::vector<TensorDifference> differences;

  bool are_equal() const { return differences.empty(); }
};

/// Two models in any formats. One without a config takes the other's. Throws InputError.
ModelDifference compare_models(const Path& first, const Path& second,
                               const std::optional<Path>& config = std::nullopt);

std::string to_text(const ModelDifference& difference);
Json to_json(const ModelDifference& difference);

}  // namespace lockstep
