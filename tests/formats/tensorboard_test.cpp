#include "formats/tensorboard.h"

#include <limits>

#include "formats/oracle.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

constexpr const char* kCheckScalars = R"(
import math, sys, time
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
def scalars(tag):
    return [(scalar.step, scalar.value) for scalar in events.Scalars(tag)]
assert events.file_version == 2
assert scalars("loss") == [(1, 2.5), (2, -0.125), (2**40, math.inf)], scalars("loss")
assert scalars("é/" + "x" * 200) == [(0, 7)]
assert abs(events.Scalars("loss")[0].wall_time - time.time()) < 3600
)";

TEST(TensorBoard, ItsOwnReaderSeesEveryScalar) {
  REQUIRE_ORACLES();
  const testing::Scratch scratch;
  EventFile events(scratch / "events");
  events.add_scalar("é/" + std::string(200, 'x'), 0, 7);
  events.add_scalar("loss", 1, 2.5);
  events.add_scalar("loss", 2, -0.125);
  events.add_scalar("loss", int64_t{1} << 40, std::numeric_limits<double>::infinity());
  EXPECT_TRUE(testing::python_accepts(kCheckScalars, scratch / "events"));
}

}  // namespace
}  // namespace lockstep
