#include "mlperf/reference_points.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "mlperf/mllog.h"
#include "recipe/values.h"

namespace lockstep::mlperf {
namespace {

/// P(|T| ≤ t) where t = √degrees · tan(angle). For whole degrees it is a finite series in cos².
double central_probability(double angle, int64_t degrees) {
  const bool is_odd = degrees % 2 == 1;
  const double cosine = std::cos(angle);
  double term = is_odd ? cosine : 1;
  double sum = 0;
  for (int64_t power = degrees % 2; power <= degrees - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  return is_odd ? (angle + (std::sin(angle) * sum)) * 2 / std::numbers::pi : std::sin(angle) * sum;
}

/// The test takes a submission's deviation to be the reference's.
double lowest_passing_mean(double mean, double deviation, int64_t reference_runs) {
  constexpr int64_t kCountedRuns = kRunsInASubmission - 2;
  const double t = student_quantile(0.95, reference_runs + kCountedRuns - 2);
  const double spread =
      std::sqrt((1.0 / static_cast<double>(reference_runs)) + (1.0 / kCountedRuns));
  return std::max(0.0, mean - (t * deviation * spread));
}

ReferencePoint between(const ReferencePoint& low, const ReferencePoint& high, double batch) {
  const double share = (batch - low.batch) / (high.batch - low.batch);
  const double mean = std::lerp(low.mean, high.mean, share);
  const double deviation = std::lerp(low.deviation, high.deviation, share);
  return {batch, mean, deviation, lowest_passing_mean(mean, deviation, 2 * kRunsInASubmission)};
}

const Node& required_entry(const Node& point, std::string_view name) {
  if (const Node* entry = point.find(name)) return *entry;
  throw InputError("{}: the reference point has no \"{}\"", to_string(point.origin.place), name);
}

ReferencePoint read_point(const Node& node) {
  ReferencePoint point{.batch = real(kPositive).read(required_entry(node, "BS"))};
  const Node& runs = required_entry(node, "samples to converge");
  point.runs = list_of(real(kPositive)).read(runs);
  if (point.runs.size() < 3) refuse_type(runs, "at least three runs");
  std::ranges::sort(point.runs);
  const auto count = static_cast<double>(point.runs.size());
  const double centre = std::accumulate(point.runs.begin(), point.runs.end(), 0.0) / count;
  double squares = 0;
  for (const double samples : point.runs) squares += (samples - centre) * (samples - centre);
  point.mean = olympic_mean(point.runs);
  point.deviation = std::sqrt(squares / count);
  point.bound = lowest_passing_mean(point.mean, point.deviation, std::ssize(point.runs) - 2);
  return point;
}

}  // namespace

std::vector<ReferencePoint> read_reference_points(const Path& file) {
  const Node document = read_json_file(file);
  std::vector<ReferencePoint> points;
  points.reserve(document.children.size());
  for (const Node& entry : document.children) points.push_back(read_point(entry));
  std::ranges::sort(points, {}, &ReferencePoint::batch);
  if (points.empty()) throw InputError("{} holds no reference points", file.string());
  const auto twice = std::ranges::adjacent_find(points, {}, &ReferencePoint::batch);
  if (twice != points.end()) {
    throw InputError("{} has two points for the batch size {}", file.string(), twice->batch);
  }
  return points;
}

std::vector<ReferencePoint> pruned(std::vector<ReferencePoint> points) {
  points.erase(points.begin(), std::ranges::min_element(points, {}, &ReferencePoint::mean));
  // One sweep, as in the official checker: a point that was kept is not looked at again.
  for (size_t at = 1; at + 1 < points.size();) {
    if (points[at].mean > between(points[at - 1], points[at + 1], points[at].batch).mean) {
      points.erase(points.begin() + static_cast<std::ptrdiff_t>(at));
    } else {
      ++at;
    }
  }
  return points;
}

std::optional<ReferencePoint> point_for(const std::vector<ReferencePoint>& points, double batch) {
  const auto high = std::ranges::lower_bound(points, batch, {}, &ReferencePoint::batch);
  if (high == points.end()) return std::nullopt;
  if (high == points.begin() || high->batch == batch) return *high;
  return between(*std::prev(high), *high, batch);
}

double olympic_mean(std::vector<double> values) {
  std::ranges::sort(values);
  return std::accumulate(values.begin() + 1, values.end() - 1, 0.0) /
         static_cast<double>(values.size() - 2);
}

double student_quantile(double probability, int64_t degrees_of_freedom) {
  double low = 0;
  double high = std::numbers::pi / 2;
  for (int bit = 0; bit < std::numeric_limits<double>::digits; ++bit) {
    const double angle = std::midpoint(low, high);
    const bool is_below = central_probability(angle, degrees_of_freedom) < (2 * probability) - 1;
    (is_below ? low : high) = angle;
  }
  return std::sqrt(static_cast<double>(degrees_of_freedom)) * std::tan(std::midpoint(low, high));
}

}  // namespace lockstep::mlperf
