#include "base/random.h"

#include <gtest/gtest.h>

#include <set>

namespace lockstep {
namespace {

TEST(RandomStream, BitsAreThoseOfSplitMix64) {
  EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdafULL);
  EXPECT_EQ(random_bits(0, 1), 0x6e789e6aa1b965f4ULL);
}

TEST(RandomStream, SeedPurposeAndStepEachGiveAnotherStream) {
  const std::set<uint64_t> draws{RandomStream(1, "a", 2).bits(0), RandomStream(2, "a", 1).bits(0),
                                 RandomStream(1, "b", 2).bits(0), RandomStream(1, "a", 3).bits(0),
                                 RandomStream(1, "a", 2).bits(1)};
  EXPECT_EQ(draws.size(), 5);
}

TEST(RandomStream, NormalDrawsHaveTheMomentsOfANormal) {
  const RandomStream stream(7, "moments");
  constexpr int kDraws = 200'000;
  double sum = 0;
  double squares = 0;
  double fourth_powers = 0;
  for (int index = 0; index < kDraws; ++index) {
    const double draw = stream.normal(index);
    sum += draw;
    squares += draw * draw;
    fourth_powers += draw * draw * draw * draw;
  }
  EXPECT_NEAR(sum / kDraws, 0, 0.01);
  EXPECT_NEAR(squares / kDraws, 1, 0.01);
  EXPECT_NEAR(fourth_powers / kDraws, 3, 0.1);
}

TEST(PermutedIndex, VisitsEveryIndexOnce) {
  for (const int64_t size : {1, 2, 3, 16, 17, 1000}) {
    const RandomStream stream(3, "order");
    std::set<int64_t> seen;
    for (int64_t index = 0; index < size; ++index) seen.insert(permuted_index(stream, size, index));
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

}  // namespace
}  // namespace lockstep
