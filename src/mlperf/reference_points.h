#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/files.h"

// Reference convergence points (RCPs): how many samples the reference needed, by batch size.

namespace lockstep::mlperf {

struct ReferencePoint {
  double batch = 0;
  double mean = 0;       ///< Of the runs but the fastest and the slowest.
  double deviation = 0;  ///< Of all runs, as a population.
  /// The lowest mean that is not significantly faster, by a one-sided t-test at 5%.
  double bound = 0;
  std::vector<double> runs;  ///< Ascending. An interpolated point has none.
};

/// By ascending batch size. Throws InputError.
std::vector<ReferencePoint> read_reference_points(const Path& file);

/// Without the points below the fastest one's batch size, or above the line between their
/// neighbours.
std::vector<ReferencePoint> pruned(std::vector<ReferencePoint> points);

/// The point at this batch size, or one between its neighbours. Below all points it is the first,
/// and above them there is none.
std::optional<ReferencePoint> point_for(const std::vector<ReferencePoint>& points, double batch);

/// The mean without the lowest and the highest of at least three values.
double olympic_mean(std::vector<double> values);

/// The t below which Student's distribution has this probability, which is at least a half.
double student_quantile(double probability, int64_t degrees_of_freedom);

}  // namespace lockstep::mlperf
