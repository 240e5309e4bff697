#include "ops/cpu/output_blocks.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>

namespace lockstep::ops::cpu {
namespace {

int64_t parts_of(int64_t total, int64_t size) { return (total + size - 1) / size; }

int64_t threads_for(const ProductShape& shape) {
  constexpr int64_t kWorthAThread = 1 << 18;
  if (at::in_parallel_region()) return 1;
  const int64_t work = shape.matrices * shape.rows * shape.columns * shape.depth;
  return std::min<int64_t>(at::get_num_threads(), 1 + (work / kWorthAThread));
}

/// Each part packs the right factor again, so these are the fewest that keep the threads busy.
int64_t row_parts_for(int64_t blocks, int64_t threads) {
  constexpr double kBusyEnough = 0.95;
  for (int64_t parts = 1;; ++parts) {
    const int64_t turns = parts_of(blocks * parts, threads) * threads;
    if (static_cast<double>(blocks * parts) >= kBusyEnough * static_cast<double>(turns)) {
      return parts;
    }
  }
}

Span part_at(int64_t index, int64_t size, int64_t total) {
  return {index * size, std::min(size, total - (index * size))};
}

}  // namespace

int64_t even_size(int64_t total, int64_t most, int64_t granule) {
  return parts_of(parts_of(total, parts_of(total, most)), granule) * granule;
}

void for_each_block(const ProductShape& shape, const OutputTiling& tiling,
                    c10::function_ref<void(const OutputBlock&)> body) {
  const int64_t threads = threads_for(shape);
  const int64_t columns = even_size(shape.columns, tiling.most_columns, tiling.column_granule);
  const int64_t across = parts_of(shape.columns, columns);
  const int64_t most_rows = parts_of(shape.rows, row_parts_for(shape.matrices * across, threads));
  const int64_t rows = even_size(shape.rows, most_rows, tiling.row_granule);
  const int64_t down = parts_of(shape.rows, rows);

  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t index = next++; index < shape.matrices * across * down; index = next++) {
      body({.matrix = index / (across * down),
            .rows = part_at(index % down, rows, shape.rows),
            .columns = part_at(index / down % across, columns, shape.columns)});
    }
  });
}

}  // namespace lockstep::ops::cpu
