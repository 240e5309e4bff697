#include "base/files.h"

#include <gmock/gmock.h>

#include <csignal>
#include <numeric>
#include <vector>

#include "base/process.h"
#include "base/uncached_file.h"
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
  EXPECT_FALSE(exists(scratch / "export.lockstep-replaced"));
}

TEST(Files, AFailureNamesThePathAndTheCause) {
  EXPECT_THAT(error_of([] { read_file("no/such"); }), HasSubstr("no/such: No such file"));
  EXPECT_THAT(error_of([] { OutputFile("/dev/full").write("x"); }), HasSubstr("No space left"));
}

/// Bytes in which every misplaced piece shows.
std::string counting_text(size_t bytes) {
  std::vector<uint32_t> numbers((bytes / sizeof(uint32_t)) + 1);
  std::iota(numbers.begin(), numbers.end(), 0);
  return {reinterpret_cast<const char*>(numbers.data()), bytes};
}

void write_uncached(const Path& path, std::string_view text, size_t piece) {
  UncachedFile file(path);
  for (size_t start = 0; start < text.size(); start += piece) {
    const std::string_view next = text.substr(start, piece);
    file.write(std::as_bytes(std::span(next)));
  }
  file.finish();
}

TEST(UncachedFiles, HoldWhatWasWrittenInPiecesOfAnySize) {
  constexpr size_t kBlock = UncachedFile::kBlockBytes;
  const Scratch scratch;
  // Each replaces a longer one.
  for (const size_t bytes : {(2 * kBlock) + 5, kBlock, kBlock - 1, size_t{0}}) {
    const std::string text = counting_text(bytes);
    for (const size_t piece : {size_t{100'003}, 3 * kBlock}) {
      write_uncached(scratch / "new/file", text, piece);
      EXPECT_TRUE(read_file(scratch / "new/file") == text) << bytes << " in pieces of " << piece;
    }
  }
}

TEST(UncachedFiles, AFullDiskIsAnErrorAtAnySize) {
  for (const size_t bytes : {size_t{1}, UncachedFile::kBlockBytes}) {
    EXPECT_THAT(error_of([&] { write_uncached("/dev/full", counting_text(bytes), bytes); }),
                HasSubstr("/dev/full: No space left"));
  }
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
