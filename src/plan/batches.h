#pragma once

#include <cstdint>
#include <limits>

#include "plan/range.h"
#include "recipe/recipe.h"

namespace lockstep {

/// How far a run has come. A checkpoint stores it, and it means the same under every layout.
struct Progress {
  int64_t step = 0;  ///< The last finished step, from 1.
  int64_t rows = 0;  ///< Rows of data used, and so the number of the next.
  int64_t samples = 0;
  int64_t tokens = 0;  ///< Without padding.

  bool operator==(const Progress&) const = default;
};

/// Which rows of the data each step takes.
struct BatchSchedule {
  int64_t steps = 0;
  int64_t rows = 0;  ///< In all steps.
  /// A run measured in epochs ends here; the rest of its last batch is padding.
  int64_t row_limit = std::numeric_limits<int64_t>::max();
};

/// The whole run, given the part of it that is `done`, which may have had other batch sizes.
BatchSchedule schedule_batches(const TrainSettings& train, int64_t rows_in_a_pass,
                               const Progress& done = {});

/// The global batch of the step that starts after `rows_used` rows.
int64_t global_batch_at(const TrainSettings& train, int64_t rows_used);

/// The rows of one data-parallel rank's `index`th micro-batch. Micro-batches are consecutive rows
/// dealt to the ranks in turn, so every layout makes the same ones.
Range micro_batch_rows(int64_t first_row, int64_t micro_batch, int data_ranks, int data_rank,
                       int64_t index);

}  // namespace lockstep
