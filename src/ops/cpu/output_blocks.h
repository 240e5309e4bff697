#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

#include "ops/span.h"

// How the result of a matrix product is shared among threads.

namespace lockstep::ops::cpu {

struct ProductShape {
  int64_t matrices = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

/// Blocks start at multiples of the granules.
struct OutputTiling {
  int64_t row_granule = 1;
  int64_t column_granule = 1;
  int64_t most_columns = 1;
};

struct OutputBlock {
  int64_t matrix = 0;
  Span rows;
  Span columns;
};

/// The size, a multiple of `granule`, that cuts `total` evenly into the fewest parts of at most
/// `most`.
int64_t even_size(int64_t total, int64_t most, int64_t granule);

/// Calls the body once for each block, on whichever thread is free. No size may be 0.
void for_each_block(const ProductShape& shape, const OutputTiling& tiling,
                    c10::function_ref<void(const OutputBlock&)> body);

}  // namespace lockstep::ops::cpu
