#include "base/files.h"

#include <gmock/gmock.h>

#include <csignal>

#include "base/process.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

using testing::error_of;
using ::testing::HasSubstr;
using testing::Scratch;

TEST(Files, PublishingReplacesAWholeFolder) {
  const Scratch scratch;
  scratch.write("export/old", "1");
  scratch.write("draft/new", "2");
  publish(scratch / "draft", scratch / "export");
  EXPECT_EQ(read_file(scratch / "export/new"), "2");
  EXPECT_FALSE(exists(scratch / "export/old"));
  EXPECT_FALSE(exists(scratch / "export.replaced"));
}

TEST(Files, AFailureNamesThePathAndTheCause) {
  EXPECT_THAT(error_of([] { read_file("no/such"); }), HasSubstr("no/such: No such file"));
  EXPECT_THAT(error_of([] { OutputFile("/dev/full").write("x"); }), HasSubstr("No space left"));
}

TEST(Process, ReportsHowTheChildEnded) {
  EXPECT_EQ(Process({{"sh", "-c", "exit $CODE"}, {{"CODE", "3"}}}).wait().code, 3);
  Process sleeper({{"sleep", "60"}});
  EXPECT_FALSE(sleeper.poll());
  sleeper.send_signal(SIGTERM);
  EXPECT_EQ(sleeper.wait().signal, SIGTERM);
  EXPECT_THAT(error_of([] { Process({{"no-such-program"}}); }), HasSubstr("no-such-program"));
}

}  // namespace
}  // namespace lockstep
