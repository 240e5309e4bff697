#include "stream/replicas.h"

namespace lockstep::stream {
namespace {

/// A UCX that was built in but cannot be loaded still fails the tests.
class SkipWithoutUcx : public ::testing::Environment {
  void SetUp() override {
    const std::string refusal = error_of(require_transport);
    if (refusal.find("built without UCX") != std::string::npos) GTEST_SKIP() << refusal;
  }
};

[[maybe_unused]] const auto* const kSkip = ::testing::AddGlobalTestEnvironment(new SkipWithoutUcx);

}  // namespace
}  // namespace lockstep::stream
