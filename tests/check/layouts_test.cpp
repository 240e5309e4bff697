#include <gmock/gmock.h>

#include <cstdlib>

#include "check/draws.h"
#include "models/families/family.h"

namespace lockstep::testing {
namespace {

class Layouts : public DrawnRuns {
 protected:
  /// After a near tie the rest cannot be compared, so the draw runs again with other weights.
  Comparison compare_with_one_rank(const Draw& drawn) {
    for (int seed = 1;; ++seed) {
      const Overrides mathematics = drawn.mathematics + Overrides{fmt::format("seed={}", seed)};
      const TinyRun reference = prepare(drawn.family, mathematics, 1);
      const TinyRun candidate = prepare(drawn.family, mathematics + drawn.layout, drawn.ranks);
      Comparison comparison = compare(reference, reference.capture(), candidate.capture());
      if (!comparison.near_tie || comparison.first_failure() || seed == 3) return comparison;
      ++near_ties;
    }
  }

  int near_ties = 0;
};

// LOCKSTEP_DRAWS sets the number of accepted draws.
TEST_F(Layouts, EveryAcceptedDrawMatchesOneRank) {
  const char* chosen = std::getenv("LOCKSTEP_DRAWS");
  const int wanted = chosen != nullptr ? std::stoi(chosen) : 30;
  int64_t seed = 0;
  Difference worst;
  for (int accepted = 0; accepted < wanted; ++seed) {
    const Draw drawn = draw(seed);
    SCOPED_TRACE(fmt::format("draw {}: {} on {} ranks: {}", seed, drawn.family, drawn.ranks,
                             fmt::join(drawn.mathematics + drawn.layout, " ")));
    if (!is_accepted(drawn)) continue;
    ++accepted;
    const Comparison comparison = compare_with_one_rank(drawn);
    EXPECT_TRUE(matches(comparison));
    if (comparison.worst().severity() > worst.severity()) worst = comparison.worst();
  }
  fmt::print("{} of {} draws accepted, {} near ties; at worst {}\n", wanted, seed, near_ties,
             to_string(worst));
}

class SparseLayouts : public Layouts, public ::testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Families, SparseLayouts,
                         ::testing::Values("minimax_m3_vl", "deepseek_v4"));

TEST_P(SparseLayouts, MuonOnRepeatedHeadsResumesElsewhereAndLeavesIndexersAlone) {
  const Overrides common{"optimizer.type=muon", "train.steps=2",
                         "model.config.attention_dropout=0.1"};
  const TinyRun plain = prepare(GetParam(), common, 1);
  const TinyRun first =
      prepare(GetParam(), common + Overrides{"parallel={tensor: 4, shard: 2}"}, 8);
  const TinyRun second =
      prepare(GetParam(), common + Overrides{"parallel={pipeline: 2, context: 2, expert: 2}"}, 4);
  const Capture capture = capture_run({first.leg(1), second.leg()});
  EXPECT_TRUE(matches(compare(plain, plain.capture(), capture)));
  const std::vector<ParamSpec>& params = plain.task->plan().model.params;
  for (size_t id = 0; id < params.size(); ++id) {
    if (params[id].kind != ParamKind::frozen) continue;
    EXPECT_FALSE(capture.first_updates[id].any().item<bool>()) << params[id].name;
  }
}

TEST_P(SparseLayouts, AttentionMayBeHeldWhole) {
  const Overrides layout{"parallel={tensor: 2, context: 2, plan: {layers.*.self_attn: replicate}}"};
  EXPECT_TRUE(matches_one_rank(GetParam(), {"train.steps=2"}, layout, 4));
}

TEST_P(SparseLayouts, AnIndexersNearTieIsToldFromAFault) {
  const TinyRun run = prepare(GetParam(), {"train.steps=1"}, 1);
  const Capture reference = run.capture();
  const auto after_a_flip = [&](float change) {
    Capture flipped = reference;
    for (auto& [key, record] : flipped.routing) {
      if (!key.router.ends_with("indexer.choice") || record.scores.back() == 0) continue;
      ++record.experts.back();
      record.scores.back() += change;
      break;
    }
    return compare(run, reference, flipped);
  };
  EXPECT_TRUE(after_a_flip(1e-6F).near_tie);
  EXPECT_FALSE(after_a_flip(1e-2F).near_tie);
}

TEST_P(SparseLayouts, Bf16StaysNearFp32) {
  const Overrides common{"moe.force_balance=true", "train.steps=2"};
  const Capture exact = prepare(GetParam(), common, 1).capture();
  const Overrides layout{"precision=bf16", "parallel={tensor: 2, context: 2, expert: 2}"};
  const Capture rounded = prepare(GetParam(), common + layout, 4).capture();
  EXPECT_THAT(rounded.drifted, ::testing::IsEmpty());
  EXPECT_NE(rounded.steps.front().grad_norm, exact.steps.front().grad_norm);
  EXPECT_NEAR(rounded.steps.back().losses[0].second, exact.steps.back().losses[0].second, 0.02);
}

TEST_F(Layouts, RecomputeChangesNoBit) {
  for (const Family& family : families()) {
    const std::string name(family.model_type);
    const Overrides common{"train.steps=2", "model.config.attention_dropout=0.1",
                           "moe.balance_loss=0.01", "moe.bias_update_rate=0.01",
                           "optimizer.qk_clip=0.5"};
    const TinyRun plain = prepare(name, common, 1);
    const Capture expected = plain.capture();
    for (const Overrides& recompute :
         {Overrides{"train.recompute=full"}, Overrides{"train.recompute=selective"},
          Overrides{"train.recompute=selective",
                    "train.recompute_modules={attention: 0-4, mlp.activation: 0-4}"}}) {
      const Capture actual = prepare(name, common + recompute, 1).capture();
      const Difference worst = compare(plain, expected, actual).worst();
      EXPECT_EQ(worst.error, 0) << name << " " << recompute.back() << ": " << worst.name;
      EXPECT_LT(actual.steps.back().peak_bytes, expected.steps.back().peak_bytes) << name;
    }
  }
}

TEST_F(Layouts, ShardingDividesTheStateAmongTheRanks) {
  const Overrides wide{"train.steps=1", "model.config.hidden_size=128",
                       "model.config.intermediate_size=512", "model.config.num_hidden_layers=12"};
  const int64_t whole = prepare("llama", wide, 4).capture().steps.back().peak_bytes;
  const int64_t sharded =
      prepare("llama", wide + Overrides{"parallel.shard=4"}, 4).capture().steps.back().peak_bytes;
  EXPECT_LT(sharded, whole * 0.45);
}

TEST_F(Layouts, Bf16StaysNearFp32UnderEveryAxis) {
  const Overrides common{"moe.force_balance=true", "optimizer.type=muon"};
  const Overrides layout{"precision=bf16",
                         "parallel={tensor: 2, pipeline: 2, context: 2, expert: 2}"};
  const Capture exact = prepare("deepseek_v4_mla", common, 1).capture();
  const Capture rounded = prepare("deepseek_v4_mla", common + layout, 8).capture();
  EXPECT_THAT(rounded.drifted, ::testing::IsEmpty());
  EXPECT_NE(rounded.steps.front().grad_norm, exact.steps.front().grad_norm);
  for (size_t step = 0; step < exact.steps.size(); ++step) {
    EXPECT_NEAR(rounded.steps[step].losses[0].second, exact.steps[step].losses[0].second, 0.02);
  }
}

}  // namespace
}  // namespace lockstep::testing
