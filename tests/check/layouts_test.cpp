#include <gmock/gmock.h>

#include <cstdlib>
#include <iterator>

#include "check/forecast.h"
#include "check/rehearsal.h"
#include "models/families/family.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

/// A model with its training settings, and a layout for it.
struct Draw {
  std::string family;
  Overrides mathematics;
  Overrides layout;
  int ranks = 1;
};

class Dice {
 public:
  explicit Dice(int64_t seed) : stream_(seed, "layout draws") {}

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return *std::next(values.begin(), below(std::ssize(values)));
  }
  int64_t below(int64_t bound) { return static_cast<int64_t>(stream_.bits(rolls_++) % bound); }

  /// "key=value" for one of the values.
  std::string set(const char* key, std::initializer_list<const char*> values) {
    return fmt::format("{}={}", key, pick(values));
  }

 private:
  RandomStream stream_;
  int64_t rolls_ = 0;
};

Overrides draw_model(const std::string& family, int layers, Dice& dice) {
  Overrides model{fmt::format("model.config.num_hidden_layers={}", layers),
                  dice.set("model.config.vocab_size", {"64", "101"}),
                  dice.set("model.config.intermediate_size", {"20", "13"}),
                  dice.set("model.config.num_attention_heads", {"8", "8", "12"}),
                  dice.set("model.config.tie_word_embeddings", {"true", "false"}),
                  dice.set("model.config.attention_dropout", {"0", "0", "0.1"})};
  if (!family.starts_with("deepseek")) {
    model.push_back(dice.set("model.config.num_key_value_heads", {"1", "2", "4"}));
  }
  if (family == "llama") {
    model.push_back(dice.set("model.config.attention_bias", {"true", "false"}));
    model.push_back(dice.set("model.config.mlp_bias", {"true", "false"}));
  }
  if (family.starts_with("deepseek")) {
    model.push_back(dice.set("model.config.num_nextn_predict_layers", {"1", "1", "0"}));
  }
  if (family == "deepseek_v3" || family == "deepseek_v4_mla") {
    model.push_back(dice.set("model.config.q_lora_rank", {"12", "null"}));
  }
  if (family == "deepseek_v4" || family == "deepseek_v4_hybrid") {
    model.push_back(dice.set("model.config.o_groups", {"1", "2", "4"}));
  }
  if (family == "deepseek_v4")
    model.push_back(dice.set("model.config.train_mtp", {"true", "false"}));
  if (family == "deepseek_v4_mla" || family == "deepseek_v4_hybrid") {
    model.push_back(dice.set("model.config.hc_mult", {"0", "2", "4"}));
    model.push_back(dice.set("model.config.hc_head", {"true", "false"}));
    model.push_back(dice.set("model.config.hidden_dropout", {"0", "0.1"}));
    model.push_back(dice.set("model.config.scoring_func", {"sigmoid", "softmax", "sqrtsoftplus"}));
  }
  return model;
}

Overrides draw_training(int data_ranks, Dice& dice) {
  const int micro_batch = dice.pick({1, 1, 2});
  const int micro_batches = dice.pick({1, 2, 3, 5});
  return {fmt::format("train.micro_batch={}", micro_batch),
          fmt::format("train.global_batch={}", data_ranks * micro_batch * micro_batches),
          dice.set("data.seq_length", {"16", "24"}),
          dice.set("data.pack", {"true", "false"}),
          dice.set("data.eval", {"null", "0.1"}),
          dice.set("optimizer.type", {"adamw", "adamw", "muon"}),
          dice.set("optimizer.qk_clip", {"null", "0.5"}),
          dice.set("moe.balance_loss", {"0", "0.01"}),
          dice.set("moe.balance_scope", {"sequence", "batch"}),
          dice.set("moe.bias_update_rate", {"0", "0.002"}),
          dice.set("moe.force_balance", {"false", "false", "true"})};
}

/// Cuts the layers at random places into the ranges of `stages` stages.
std::string draw_stage_lists(int layers, int stages, int chunks, Dice& dice) {
  std::vector<int> sizes(static_cast<size_t>(stages) * chunks, 1);
  for (int spare = layers - (stages * chunks); spare > 0; --spare)
    ++sizes[dice.below(std::ssize(sizes))];
  std::vector<std::vector<std::string>> lists(stages);
  int next = 0;
  for (size_t index = 0; index < sizes.size(); next += sizes[index++]) {
    lists[index % stages].push_back(fmt::format("{}-{}", next, next + sizes[index] - 1));
  }
  return "parallel.stages=" + Json(lists).dump();
}

Overrides draw_recompute(Dice& dice) {
  switch (dice.below(5)) {
    case 0: return {"train.recompute=full"};
    case 1: return {"train.recompute=selective"};
    case 2:
      return {"train.recompute=selective", "train.recompute_layers=1",
              "train.recompute_modules={attention: 0-9, mlp.activation: 0-2, mlp.experts: 3-9, "
              "mlp.shared: 3-9}"};
    default: return {};
  }
}

Layout draw_degrees(Dice& dice) {
  constexpr int kMostRanks = 16;
  for (;;) {
    const Layout layout{.data = dice.pick({1, 1, 2, 2, 3, 4}),
                        .tensor = dice.pick({1, 1, 2, 2, 3, 4}),
                        .pipeline = dice.pick({1, 1, 2, 2, 3, 4}),
                        .context = dice.pick({1, 1, 2, 2, 3, 4}),
                        .expert = dice.pick({1, 2, 2, 4, 8}),
                        .shard = dice.pick({1, 2, -1})};
    if (layout.data * layout.tensor * layout.pipeline * layout.context <= kMostRanks) return layout;
  }
}

Draw draw(int64_t seed) {
  Dice dice(seed);
  const std::string family(families()[dice.below(std::ssize(families()))].model_type);
  const Layout degrees = draw_degrees(dice);
  const bool has_experts = tiny_configs().at(family).find("experts") != std::string::npos;
  const int chunks = dice.pick({1, 2});
  const int layers = std::max(2, degrees.pipeline * chunks) + dice.pick({0, 0, 1, 2});

  Overrides layout{fmt::format("parallel.tensor={}", degrees.tensor),
                   fmt::format("parallel.pipeline={}", degrees.pipeline),
                   fmt::format("parallel.chunks={}", chunks),
                   fmt::format("parallel.context={}", degrees.context),
                   fmt::format("parallel.expert={}", has_experts ? degrees.expert : 1),
                   fmt::format("parallel.shard={}", degrees.shard),
                   dice.set("parallel.schedule", {"1f1b", "1f1b", "gpipe"}),
                   dice.set("parallel.overlap_p2p", {"true", "false"}),
                   dice.set("parallel.overlap_b_f", {"true", "false"}),
                   dice.set("parallel.context_method", {"colossal", "ulysses"}),
                   dice.set("parallel.accumulation", {"sharded", "whole"})};
  if (dice.pick({true, false})) {
    layout.push_back(draw_stage_lists(layers, degrees.pipeline, chunks, dice));
  }
  const Overrides model = draw_model(family, layers, dice);
  return {.family = family,
          .mathematics = model + draw_training(degrees.data, dice),
          .layout = layout + draw_recompute(dice),
          .ranks = degrees.data * degrees.tensor * degrees.pipeline * degrees.context};
}

class Layouts : public TinyRuns {
 protected:
  /// A refusal must be for sizes that do not divide.
  bool is_accepted(const Draw& drawn) const {
    Findings findings;
    plan_task(recipe_of(drawn.family, drawn.mathematics + drawn.layout, findings), drawn.ranks,
              findings);
    for (const Finding& finding : findings.all()) {
      if (finding.severity != Severity::error) continue;
      EXPECT_EQ(finding.code, "layout-indivisible") << to_string(finding);
    }
    return !findings.has_errors();
  }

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

  /// Visits the first accepted draws from `seed` on. LOCKSTEP_DRAWS sets how many.
  void for_accepted_draws(int64_t seed, int usual_count,
                          const std::function<void(const Draw&)>& visit) const {
    const char* chosen = std::getenv("LOCKSTEP_DRAWS");
    for (int left = chosen != nullptr ? std::stoi(chosen) : usual_count; left > 0; ++seed) {
      const Draw drawn = draw(seed);
      SCOPED_TRACE(fmt::format("draw {}: {} on {} ranks: {}", seed, drawn.family, drawn.ranks,
                               fmt::join(drawn.mathematics + drawn.layout, " ")));
      if (!is_accepted(drawn)) continue;
      --left;
      visit(drawn);
    }
  }

  int near_ties = 0;
};

/// All that a trace says, a line for each phase and each event.
std::vector<std::string> lines_of_trace(const RankTrace& trace) {
  std::vector<std::string> lines;
  for (const Phase& phase : trace.phases) {
    lines.push_back(fmt::format("{}: {} {} {} {}", to_string(phase), phase.rise, phase.change,
                                phase.gradient_change, phase.flops));
    for (int64_t index = phase.events.begin; index < phase.events.end; ++index) {
      const auto [kind, number] = trace.recording.events[index];
      const RecordedCall& call = *trace.recording.calls[number];
      lines.push_back(fmt::format("{} {} {} on {}",
                                  kind == decltype(kind)::start ? "start" : "wait", number,
                                  to_string(call), call.group));
    }
  }
  return lines;
}

TEST_F(Layouts, AReplayedStepEqualsOneTracedActionByAction) {
  for_accepted_draws(1000, 12, [&](const Draw& drawn) {
    const TinyRun run = prepare(drawn.family, drawn.mathematics + drawn.layout, drawn.ranks);
    const Plan& plan = run.task->plan();
    const std::vector<Program> programs = make_programs(plan.pipeline, 13, Purpose::training);
    for (int stage = 0; stage < plan.pipeline.stages; ++stage) {
      const TraceRequest request{*run.task, run.recipe, stage * plan.mesh.size(Axis::stage),
                                 StepScript{programs[stage]}};
      ASSERT_EQ(lines_of_trace(trace_step(request)), lines_of_trace(trace_every_action(request)));
    }
  });
}

TEST_F(Layouts, EveryAcceptedDrawIsSoundAndPassesItsRehearsal) {
  for_accepted_draws(2000, 10, [&](const Draw& drawn) {
    const TinyRun run = prepare(drawn.family, drawn.mathematics + drawn.layout, drawn.ranks);
    const Forecast forecast =
        forecast_step(*run.task, run.recipe, programs_of(run.task->plan(), run.recipe));
    EXPECT_EQ(forecast.verdict.kind, Verdict::Kind::sound) << forecast.verdict.explanation;
    const RehearsalReport report =
        Rehearsal(*run.task, run.recipe, Scale::small).run([](std::string_view) {});
    EXPECT_TRUE(report.passed()) << to_string(report);
  });
}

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
