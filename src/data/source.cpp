#include "data/source.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace lockstep::data {

int64_t held_out_samples(const Input& input, int64_t samples, double fraction) {
  if (samples < 2) {
    throw InputError(
        "{} gives {} sample{}, too few to hold some out for data.eval; add data, lower "
        "data.seq_length, or set data.eval=null",
        input.path.string(), samples, samples == 1 ? "" : "s");
  }
  return std::clamp<int64_t>(std::llround(fraction * static_cast<double>(samples)), 1, samples - 1);
}

}  // namespace lockstep::data
