#include "formats/tensorboard.h"

#include <limits>

#include "formats/oracle.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

constexpr const char* kCheckScalars = R"(
import math, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
def scalars(tag):
    return [(scalar.step, scalar.value, scalar.wall_time) for scalar in events.Scalars(tag)]
assert events.file_version == 2
assert scalars("loss") == [(1, 2.5, 100.25), (2, -0.125, 300), (2**40, math.inf, 301)], scalars("loss")
assert scalars("é/" + "x" * 200) == [(0, 7, 1)]
)";

TEST(TensorBoard, ItsOwnReaderSeesEachStepOfAResumedRunOnce) {
  REQUIRE_ORACLES();
  const testing::Scratch scratch;
  EventFile first(scratch / "events");
  first.add_scalar("é/" + std::string(200, 'x'), 0, 7, 1);
  first.add_scalar("loss", 1, 2.5, 100.25);
  first.add_scalar("loss", 2, 9, 200);
  EventFile resumed(scratch / "events");
  resumed.restart_at(2, 299);
  resumed.add_scalar("loss", 2, -0.125, 300);
  resumed.add_scalar("loss", int64_t{1} << 40, std::numeric_limits<double>::infinity(), 301);
  EXPECT_TRUE(testing::python_accepts(kCheckScalars, scratch / "events"));
}

}  // namespace
}  // namespace lockstep
