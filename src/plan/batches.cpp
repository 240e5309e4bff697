#include "plan/batches.h"

#include <algorithm>
#include <cmath>

#include "plan/degrees.h"

namespace lockstep {

BatchSchedule schedule_batches(const TrainSettings& train, int64_t rows_in_a_pass) {
  if (!train.epochs) return {.steps = train.steps};
  const int64_t rows =
      std::max<int64_t>(1, std::llround(*train.epochs * static_cast<double>(rows_in_a_pass)));
  int64_t steps = 0;
  int64_t used = 0;
  for (; used < rows && global_batch_at(train, used) < train.global_batch; ++steps) {
    used += global_batch_at(train, used);
  }
  steps += divide_up(std::max<int64_t>(0, rows - used), train.global_batch);
  return {.steps = steps, .row_limit = rows};
}

int64_t global_batch_at(const TrainSettings& train, int64_t rows_used) {
  if (!train.batch_ramp || rows_used >= train.batch_ramp->samples) return train.global_batch;
  const BatchRamp& ramp = *train.batch_ramp;
  const int64_t increments = (train.global_batch - ramp.start) / ramp.increment;
  return ramp.start + (rows_used * increments / ramp.samples * ramp.increment);
}

Range micro_batch_rows(int64_t first_row, int64_t micro_batch, int data_ranks, int data_rank,
                       int64_t index) {
  const int64_t begin = first_row + (((index * data_ranks) + data_rank) * micro_batch);
  return {begin, begin + micro_batch};
}

}  // namespace lockstep
