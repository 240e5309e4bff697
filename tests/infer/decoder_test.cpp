#include <gmock/gmock.h>

#include "infer/frozen_models.h"

namespace lockstep::testing {
namespace {

using DecoderTest = FrozenModels;

std::vector<Prompt> ragged_prompts() {
  std::vector<Prompt> prompts;
  for (const int64_t length : {7, 1, 40, 3}) {
    prompts.push_back({std::ssize(prompts), drawn_ids(length, length)});
  }
  return prompts;
}

std::vector<Answer> answers_of(Runner& runner, Drafter* drafter, const std::vector<Prompt>& prompts,
                               const DecodeOptions& options) {
  std::vector<Answer> answers(prompts.size());
  decode(runner, drafter, prompts, options,
         [&](const Prompt& prompt, const Answer& answer) { answers[prompt.row] = answer; });
  return answers;
}

/// Runs the whole text again for each token.
TokenIds without_cache(Runner& runner, TokenIds text, const DecodeOptions& options) {
  TokenIds answer;
  do {
    const at::Tensor last = runner.capture(text, {4}).planes[-1];
    text.push_back(runner.own_logits(last).argmax().item<int64_t>());
    answer.push_back(text.back());
  } while (std::ssize(answer) < options.max_tokens && !options.stop_tokens.contains(text.back()));
  return answer;
}

TEST_F(DecoderTest, BatchesAndRanksGiveEachPromptItsOwnAnswer) {
  const std::vector<Prompt> prompts = ragged_prompts();
  for (const std::string family : {"qwen2", "deepseek_v4"}) {
    DecodeOptions options{.max_tokens = 10, .batch = 2};
    std::vector<TokenIds> expected;
    on_replica(family, {}, [&](Runner& runner) {
      options.stop_tokens = {without_cache(runner, prompts[0].ids, options)[3]};
      for (const Prompt& prompt : prompts)
        expected.push_back(without_cache(runner, prompt.ids, options));
    });
    for (const char* layout : {"serve.tensor=1", "serve.tensor=4"}) {
      on_replica(family, {layout}, [&](Runner& runner) {
        const std::vector<Answer> answers = answers_of(runner, nullptr, prompts, options);
        for (size_t row = 0; row < prompts.size(); ++row) {
          EXPECT_EQ(answers[row].ids, expected[row]) << family << " " << layout;
          EXPECT_EQ(answers[row].target_passes, expected[row].size());
          EXPECT_EQ(answers[row].has_stopped, options.stop_tokens.contains(expected[row].back()));
        }
      });
    }
  }
}

/// Knows the texts, and proposes four tokens of which the first `right` are right. It checks that
/// it is shown the states of the text, and no others.
class ScriptedDrafter final : public Drafter {
 public:
  ScriptedDrafter(Runner& runner, std::vector<TokenIds> texts, int64_t right)
      : texts_(std::move(texts)), right_(right) {
    for (const TokenIds& text : texts_) {
      taps_.push_back(runner.capture(text, capture_layers()).planes.slice(1, 0, 2).flatten(1));
    }
  }

  std::vector<int64_t> capture_layers() const override { return {1, 3, 4}; }
  void reset(int64_t slot) override { places_[slot] = {.text = next_text_++}; }

  void extend(int64_t slot, const at::Tensor& tapped) override {
    auto& [text, length] = places_.at(slot);
    EXPECT_LT(largest_difference(tapped, taps_[text].narrow(0, length, tapped.size(0))), 2e-4);
    length += tapped.size(0);
  }

  std::vector<TokenIds> propose(const std::vector<Anchor>& anchors) override {
    std::vector<TokenIds> proposals;
    for (const auto& [slot, token] : anchors) {
      const auto [text, length] = places_.at(slot);
      EXPECT_EQ(token, texts_[text][length]);
      TokenIds& ids = proposals.emplace_back(texts_[text].begin() + length + 1, texts_[text].end());
      ids.resize(4);
      if (right_ < 4) ids[right_] = (ids[right_] + 1) % 64;
    }
    return proposals;
  }

 private:
  struct Place {
    int64_t text = 0;
    int64_t length = 0;
  };

  std::vector<TokenIds> texts_;
  int64_t right_;
  std::vector<at::Tensor> taps_;
  std::map<int64_t, Place> places_;
  int64_t next_text_ = 0;
};

void expect_drafts_to_save_passes(Runner& runner, const DecodeOptions& options) {
  const std::vector<Prompt> prompts = ragged_prompts();
  const std::vector<Answer> plain = answers_of(runner, nullptr, prompts, options);
  std::vector<TokenIds> texts;
  for (const Prompt& prompt : prompts) {
    TokenIds& text = texts.emplace_back(prompt.ids);
    text.insert(text.end(), plain[prompt.row].ids.begin(), plain[prompt.row].ids.end());
  }
  for (const int64_t right : {0, 2, 4}) {
    ScriptedDrafter drafter(runner, texts, right);
    const std::vector<Answer> answers = answers_of(runner, &drafter, prompts, options);
    for (size_t row = 0; row < prompts.size(); ++row) {
      EXPECT_EQ(answers[row].ids, plain[row].ids);
      EXPECT_EQ(answers[row].target_passes,
                1 + ((std::ssize(plain[row].ids) - 1 + right) / (right + 1)));
    }
  }
}

TEST_F(DecoderTest, ADraftChangesOnlyTheNumberOfPasses) {
  for (const std::string family : {"llama", "minimax_m3_vl", "deepseek_v4"}) {
    SCOPED_TRACE(family);
    on_replica(family, {}, [&](Runner& runner) {
      DecodeOptions options{.max_tokens = 12, .batch = 3};
      options.stop_tokens = {without_cache(runner, ragged_prompts()[0].ids, options)[2]};
      expect_drafts_to_save_passes(runner, options);
    });
  }
}

TEST_F(DecoderTest, InBf16ADraftChangesNoTokenEither) {
  on_replica("llama", {"precision=bf16"}, [&](Runner& runner) {
    EXPECT_EQ(runner.store().find(0)->value.data_ptr(), runner.store().weight(0).value.data_ptr());
    KvCache whole(1);
    KvCache by_token(1);
    const TokenIds ids = drawn_ids(4, 16);
    const at::Tensor together = runner.extend(whole, {{0, ids}}, {4});
    for (int64_t place = 0; place < std::ssize(ids); ++place) {
      EXPECT_TRUE(at::equal(runner.extend(by_token, {{0, {ids[place]}}}, {4})[0], together[place]));
    }
  });
}

TEST(DecodeTotalsTest, AcceptanceLeavesOutThePassesOverPrompts) {
  DecodeTotals totals;
  totals.add({.ids = {1}, .target_passes = 1});
  EXPECT_EQ(totals.acceptance_length(), 1);
  totals.add({.ids = TokenIds(9), .target_passes = 2});
  totals.add({.ids = TokenIds(4), .target_passes = 4});
  EXPECT_EQ(totals.acceptance_length(), 11.0 / 4);
}

}  // namespace
}  // namespace lockstep::testing
