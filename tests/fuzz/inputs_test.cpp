// A file named valid-* seeds the fuzzer. One named fault-* is an input that once broke its parser.

#include <gtest/gtest.h>

#include "base/files.h"
#include "fuzz/targets.h"

namespace lockstep::testing {
namespace {

std::vector<Path> inputs_for(const std::string& target, std::string_view prefix) {
  std::vector<Path> paths;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/inputs/" + target)) {
    if (entry.path().filename().string().starts_with(prefix)) paths.push_back(entry.path());
  }
  return paths;
}

TEST(FuzzInputs, EachTargetHasSeedsThatItAccepts) {
  for (const auto& [name, parser] : fuzz_targets()) {
    const std::vector<Path> seeds = inputs_for(name, "valid-");
    EXPECT_FALSE(seeds.empty()) << name;
    for (const Path& seed : seeds) EXPECT_NO_THROW(parser(read_file(seed))) << seed;
  }
}

TEST(FuzzInputs, OldFaultsAndEveryTruncationAreReadOrRefused) {
  for (const auto& [name, parser] : fuzz_targets()) {
    for (const Path& path : inputs_for(name, "")) {
      const std::string bytes = read_file(path);
      for (size_t size = 0; size <= bytes.size(); ++size) {
        ASSERT_NO_THROW(accepts(parser, bytes.substr(0, size))) << path << ", cut to " << size;
      }
    }
  }
}

TEST(FuzzInputs, ATokenThatIsNoWholeNumberIsRefused) {
  EXPECT_FALSE(
      accepts(fuzz_targets().at("idx"), read_file("tests/fuzz/inputs/idx/fault-nan-token")));
}

}  // namespace
}  // namespace lockstep::testing
