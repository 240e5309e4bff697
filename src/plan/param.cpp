#include "plan/param.h"

#include <functional>
#include <numeric>

namespace lockstep {

bool Segment::can_split(int64_t degree) const {
  switch (deal) {
    case Deal::equal: return granules % degree == 0;
    case Deal::uneven: return granules >= degree;
    case Deal::repeated: return granules % degree == 0 || degree % granules == 0;
  }
  return false;
}

Range Segment::granules_of(int64_t degree, int64_t index) const {
  if (granules >= degree) return even_part(granules, degree, index);
  const int64_t granule = index * granules / degree;
  return {granule, granule + 1};
}

int64_t ParamSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::vector<Range> ParamSpec::part_rows() const {
  if (parts.empty()) return {{0, rows() / stack()}};
  std::vector<Range> ranges;
  int64_t next = 0;
  for (const int64_t size : parts) {
    ranges.push_back({next, next + size});
    next += size;
  }
  return ranges;
}

}  // namespace lockstep
