#pragma once

#include <cstdint>
#include <string_view>

#include "base/files.h"

namespace lockstep {

/// A new TensorBoard event file. Each scalar reaches the file as it is added.
class EventFile {
 public:
  /// Makes the folder if need be. Earlier event files there are kept, and sort before this one.
  explicit EventFile(const Path& folder);

  /// The format stores `value` as a 32-bit float.
  void add_scalar(std::string_view tag, int64_t step, double value);

 private:
  OutputFile file_;
};

}  // namespace lockstep
