#include <gmock/gmock.h>

#include "base/error.h"
#include "data/tokenizer.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

TEST(MaskToken, IsFoundWhereverTheFilesPutIt) {
  const Scratch scratch;
  const Path folder =
      scratch.write("tokenizer_config.json", R"({"mask_token": null})").parent_path();
  EXPECT_EQ(data::mask_token_of(folder), std::nullopt);
  scratch.write("special_tokens_map.json", R"({"mask_token": {"content": "<m>"}})");
  EXPECT_THROW(data::mask_token_of(folder), InputError);
  scratch.write("tokenizer.json", R"({"model": {"vocab": [["a", 0.0], ["<m>", -1.0]]}})");
  EXPECT_EQ(data::mask_token_of(folder), 1);
  scratch.write("tokenizer.json", R"({"added_tokens": [], "model": {"vocab": {"<m>": 5}}})");
  EXPECT_EQ(data::mask_token_of(folder), 5);
  scratch.write("tokenizer.json", R"({"added_tokens": [{"id": 7, "content": "<m>"}]})");
  EXPECT_EQ(data::mask_token_of(folder), 7);
  scratch.write("tokenizer_config.json",
                R"({"mask_token": "<n>", "added_tokens_decoder": {"9": {"content": "<n>"}}})");
  EXPECT_EQ(data::mask_token_of(folder), 9);
}

}  // namespace
}  // namespace lockstep::testing
