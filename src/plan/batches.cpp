#include "plan/batches.h"

#include <algorithm>
#include <cmath>

#include "plan/degrees.h"

namespace lockstep {

BatchSchedule schedule_batches(const TrainSettings& train, int64_t rows_in_a_pass,
                               const Progress& done) {
  BatchSchedule schedule{.steps = train.steps};
  if (train.epochs) {
    const double rows = *train.epochs * static_cast<double>(rows_in_a_pass);
    schedule.row_limit = std::max<int64_t>(1, std::llround(rows));
  }
  int64_t step = done.step;
  int64_t used = done.rows;
  const auto goes_on = [&] {
    return train.epochs ? used < schedule.row_limit : step < train.steps;
  };
  for (; goes_on() && global_batch_at(train, used) < train.global_batch; ++step) {
    used += global_batch_at(train, used);
  }
  if (train.epochs) {
    schedule.rows = schedule.row_limit;
    schedule.steps =
        step + divide_up(std::max<int64_t>(0, schedule.rows - used), train.global_batch);
  } else {
    schedule.rows = used + ((train.steps - step) * train.global_batch);
  }
  return schedule;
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
