#include "ops/cuda/documents.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "base/random.h"

namespace lockstep::ops::cuda {
namespace {

/// What flash attention computes for these documents, less the padding that is discarded.
KeyRanges ranges_of(const Documents& documents) {
  KeyRanges mask;
  for (int64_t index = 0; index < documents.count(); ++index) {
    const int32_t first = documents.bounds[index];
    const int32_t end = documents.bounds[index + 1];
    EXPECT_LE(end - first, documents.longest);
    for (int32_t token = first; token < end; ++token) {
      const bool is_padding = std::ranges::binary_search(documents.padding, token);
      const int32_t oldest =
          documents.window ? std::max(first, token + 1 - *documents.window) : first;
      mask.begin.push_back(is_padding ? 0 : oldest);
      mask.end.push_back(is_padding ? 0 : (documents.is_causal ? token + 1 : end));
    }
  }
  return mask;
}

KeyRanges draw_packed_rows(const RandomStream& stream) {
  int64_t draws = 0;
  const auto below = [&](int limit) { return static_cast<int32_t>(stream.bits(draws++) % limit); };
  const int32_t window = 1 + below(12);
  KeyRanges mask;
  for (int runs = 1 + below(5); runs > 0; --runs) {
    const bool is_padding = below(4) == 0;
    const auto first = static_cast<int32_t>(mask.begin.size());
    const int32_t end = first + 1 + below(8);
    for (int32_t token = first; token < end; ++token) {
      mask.begin.push_back(is_padding ? 0 : std::max(first, token + 1 - window));
      mask.end.push_back(is_padding ? 0 : token + 1);
    }
  }
  return mask;
}

TEST(Documents, DescribePackedRowsExactlyAndNoOtherMaskWrongly) {
  int refused = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    KeyRanges mask = draw_packed_rows(RandomStream(seed, "rows"));
    const int64_t tokens = std::ssize(mask.begin);
    const bool is_changed = seed % 2 == 1;
    if (is_changed) {
      const RandomStream stream(seed, "change");
      const uint64_t token = stream.bits(0) % tokens;
      mask.end[token] = static_cast<int32_t>(1 + (stream.bits(1) % tokens));
      mask.begin[token] = static_cast<int32_t>(stream.bits(2) % mask.end[token]);
    }
    const std::optional<Documents> documents = as_documents(mask, tokens);
    ASSERT_TRUE(documents || is_changed) << "seed " << seed;
    refused += documents ? 0 : 1;
    if (!documents) continue;
    const KeyRanges described = ranges_of(*documents);
    ASSERT_EQ(described.begin, mask.begin) << "seed " << seed;
    ASSERT_EQ(described.end, mask.end) << "seed " << seed;
  }
  EXPECT_GT(refused, 500);
}

TEST(Documents, NeedTheQueriesToBeTheKeys) {
  EXPECT_FALSE(as_documents({{0, 0}, {1, 2}}, /*keys=*/4));
  EXPECT_FALSE(as_documents({}, /*keys=*/0));
}

}  // namespace
}  // namespace lockstep::ops::cuda
