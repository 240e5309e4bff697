#include "ops/head_loss.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "ops/compare.h"
#include "ops/memory.h"

namespace lockstep::ops {
namespace {

constexpr int64_t kVocabulary = 1203;
constexpr double kScale = 0.25;

/// Random tokens, a third of them without a target, and ATen's own loss and gradients for them.
class HeadLossTest : public InEachDtype {
 protected:
  HeadLossTest() {
    labels.masked_fill_(at::rand({70}) < 0.3, -100);
    const at::Tensor x = hidden.to(at::kDouble).requires_grad_();
    const at::Tensor w = head.to(at::kDouble).requires_grad_();
    logits = at::linear(x, w);
    loss = at::cross_entropy_loss(logits, labels, {}, at::Reduction::Sum);
    run_backward({loss * kScale}, {at::ones_like(loss)});
    hidden_grad = x.grad();
    head_grad = w.grad();
  }

  static double tolerance() { return GetParam() == at::kFloat ? 5e-6 : 5e-3; }

  at::Tensor hidden = activation({70, 21});
  at::Tensor head = activation({kVocabulary, 21});
  at::Tensor labels = at::randint(kVocabulary, {70}, at::kLong);
  at::Tensor logits, loss, hidden_grad, head_grad;
};

TEST_IN_EACH_DTYPE(HeadLossTest);

TEST_P(HeadLossTest, MatchesInAnyNumberOfChunks) {
  const ThreadCount three(3);
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    for (const int64_t chunks : {1, 4, 1000}) {
      const Weight weight{head, at::ones(head.sizes())};
      const HeadLoss result = head_loss(
          hidden, weight, labels,
          {.vocabulary = kVocabulary, .gradient_scale = kScale, .least_chunks = chunks}, backend);
      EXPECT_TRUE(is_close(result.sum, loss, 1e-6));
      EXPECT_TRUE(is_close(result.hidden_grad, hidden_grad, tolerance()));
      EXPECT_TRUE(is_close(weight.grad, head_grad + 1, 1e-6));
      EXPECT_EQ(result.hidden_grad.scalar_type(), GetParam());
    }
  }
}

TEST_P(HeadLossTest, PartsOfTheVocabularySumToTheWhole) {
  const at::Tensor totals = logits.detach().index({labels >= 0}).logsumexp(1).to(at::kFloat);
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    HeadLoss whole{at::zeros_like(loss), at::zeros_like(hidden_grad)};
    const at::Tensor grad = at::zeros(head.sizes());
    Tensors offered;
    const auto merge = [&](const at::Tensor& own) {
      offered.push_back(own);
      return at::Tensor(totals);
    };
    for (const auto& [first, end] : {std::pair{0, 500}, {500, 500}, {500, kVocabulary}}) {
      const HeadLoss part =
          head_loss(hidden, {head.slice(0, first, end), grad.slice(0, first, end)}, labels,
                    {first, kVocabulary, merge, kScale}, backend);
      whole.sum += part.sum;
      whole.hidden_grad += part.hidden_grad;
    }
    EXPECT_TRUE(is_close(at::stack(offered).logsumexp(0), totals, 1e-6));
    EXPECT_TRUE(is_close(whole.sum, loss, 1e-6));
    EXPECT_TRUE(is_close(whole.hidden_grad, hidden_grad, tolerance()));
    EXPECT_TRUE(is_close(grad, head_grad, 5e-6));
  }
}

TEST_P(HeadLossTest, GradientsAreMadeOnlyWhereWanted) {
  const Weight weight{head, at::zeros(head.sizes())};
  const HeadLoss scored = head_loss(hidden, weight, labels, {.vocabulary = kVocabulary});
  EXPECT_TRUE(is_close(scored.sum, loss, 1e-6));
  EXPECT_FALSE(scored.hidden_grad.defined());

  const HeadLossOptions training{.vocabulary = kVocabulary, .gradient_scale = kScale};
  EXPECT_TRUE(
      is_close(head_loss(hidden, {head}, labels, training).hidden_grad, hidden_grad, tolerance()));
  const HeadLoss unlabelled = head_loss(hidden, weight, at::full_like(labels, -1), training);
  EXPECT_EQ(unlabelled.sum.item<double>(), 0);
  EXPECT_FALSE(unlabelled.hidden_grad.any().item<bool>());
  EXPECT_FALSE(weight.grad.any().item<bool>());
}

TEST_P(HeadLossTest, ALabelPastTheVocabularyOrAnUnmergedPartIsRefused) {
  EXPECT_THROW(head_loss(hidden, {head}, labels, {.vocabulary = kVocabulary + 1}), Error);
  labels[3] = kVocabulary;
  EXPECT_THAT([&] { head_loss(hidden, {head}, labels, {.vocabulary = kVocabulary}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("position 3 has the label 1203")));
}

TEST(HeadLossMemory, LogitsExistOnlyAChunkAtATime) {
  const at::Tensor hidden = at::empty({8192, 16}, at::kMeta);
  const Weight head{at::empty({131072, 16}, at::kMeta), at::empty({131072, 16}, at::kMeta)};
  const MemoryAccount account(at::kMeta);
  head_loss(hidden, head, at::zeros({8192}, at::kLong),
            {.vocabulary = 131072, .gradient_scale = 1});
  EXPECT_GT(account.peak_bytes(), 64 << 20);
  EXPECT_LT(account.peak_bytes(), 128 << 20);
}

}  // namespace
}  // namespace lockstep::ops
