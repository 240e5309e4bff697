#include "formats/hub.h"

#include <gmock/gmock.h>

#include "support/scoped_variable.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// Offline, with a Hub cache of its own.
class HubTest : public ::testing::Test {
 protected:
  /// Makes a revision of org/tiny the cache's `main`.
  Path add_revision(char digit, const std::vector<std::string>& files) {
    const std::string revision(40, digit);
    scratch.write("hub/models--org--tiny/refs/main", revision);
    const std::string folder = "hub/models--org--tiny/snapshots/" + revision;
    for (const std::string& file : files) scratch.write(fmt::format("{}/{}", folder, file), "{}");
    return scratch / folder;
  }

  static std::string refusal(const std::string& name) {
    return error_of([&] { fetch_from_hub(name); });
  }

  Scratch scratch;
  ScopedVariable cache{"LOCKSTEP_CACHE", scratch / "cache"};
  ScopedVariable hub_cache{"HF_HUB_CACHE", scratch / "hub"};
  ScopedVariable offline{"HF_HUB_OFFLINE", "1"};
};

TEST_F(HubTest, AFetchedModelNeedsNoPythonUntilItsRevisionChanges) {
  const Path first = add_revision('a', {"config.json", "model.safetensors"});
  EXPECT_EQ(fetch_from_hub("org/tiny"), first);
  {
    const ScopedVariable python("LOCKSTEP_PYTHON", "false");
    EXPECT_EQ(fetch_from_hub("org/tiny"), first);
    EXPECT_THAT(refusal("org/other"), AllOf(HasSubstr("status 1"), HasSubstr("LOCKSTEP_PYTHON")));
  }
  const Path second = add_revision('b', {"config.json", "model.safetensors"});
  EXPECT_EQ(fetch_from_hub("org/tiny"), second);
}

TEST_F(HubTest, APartOfAModelIsNotAModel) {
  add_revision('a', {"config.json", "tokenizer.json"});
  EXPECT_THAT(refusal("org/tiny"), HasSubstr("no weights"));
}

TEST_F(HubTest, AnUnknownNameIsSoughtHereAndOnTheHub) {
  EXPECT_THAT(refusal("org/absent"),
              AllOf(HasSubstr("no file or folder"), HasSubstr("HF_HUB_OFFLINE is set")));
}

TEST_F(HubTest, AMistypedPathIsNotBlamedOnTheHub) {
  scratch.write("model/config.json", "{}");
  EXPECT_THAT(refusal(scratch / "modle"),
              AllOf(HasSubstr("did you mean 'model'"), Not(HasSubstr("Hub"))));
  for (const char* name : {"./model", "runs/a/export", "tiny/config.json", ""}) {
    EXPECT_THAT(refusal(name), AllOf(HasSubstr("no file or folder"), Not(HasSubstr("Hub"))));
  }
}

}  // namespace
}  // namespace lockstep::testing
