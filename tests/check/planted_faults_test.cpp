// Faults are planted between the trainer and its groups, or in its programs.

#include <gmock/gmock.h>

#include "check/faulty_world.h"
#include "check/forecast.h"
#include "check/rehearsal.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class PlantedFaults : public TinyRuns {
 protected:
  static RehearsalReport rehearse(const TinyRun& run, const Fault& fault) {
    const Rehearsal rehearsal(*run.task, run.recipe, Scale::small);
    RehearsalReport report = rehearsal.run([](std::string_view) {}, planting(fault));
    EXPECT_FALSE(report.passed());
    EXPECT_FALSE(to_json(report).at("passed"));
    return report;
  }

  static Verdict verdict_on(const TinyRun& run, const Fault& fault) {
    return forecast_step(*run.task, run.recipe, programs(run), planting(fault)).verdict;
  }

  static std::vector<Program> programs(const TinyRun& run) {
    return programs_of(run.task->plan(), run.recipe);
  }

  static Program::iterator find(Program& program, Action::Kind kind, const Pass& pass) {
    return std::ranges::find_if(program, [&](const Action& action) {
      return action.kind == kind && action.passes.front() == pass;
    });
  }
};

TEST_F(PlantedFaults, AGroupWithNoFaultPasses) {
  const TinyRun run = prepare("mixtral", {"parallel={pipeline: 2, expert: 2}"}, 4);
  const Fault none = [](auto& /*group*/, auto& call, auto& carry_out) { return carry_out(call); };
  const Rehearsal rehearsal(*run.task, run.recipe, Scale::small);
  EXPECT_TRUE(rehearsal.run([](std::string_view) {}, planting(none)).passed());
  EXPECT_EQ(verdict_on(run, none).kind, Verdict::Kind::sound);
}

// All ranks drop it, so nothing hangs and the loss is right.
TEST_F(PlantedFaults, ADroppedReductionNamesItsGradient) {
  const RehearsalReport report =
      rehearse(prepare("qwen3", {"parallel.tensor=2"}, 2), [](auto&, auto& call, auto& carry_out) {
        return call.label.starts_with("final.norm.weight") ? Handle() : carry_out(call);
      });
  EXPECT_EQ(report.comparison.first_failure()->name, "gradient of final.norm.weight");
  EXPECT_THAT(to_string(report), HasSubstr("FAILED: gradient of final.norm.weight differs by"));
}

// Neither optimizer shows a constant factor in its updates.
TEST_F(PlantedFaults, ADoubledExpertGradientNamesTheExperts) {
  for (const char* optimizer : {"optimizer.type=adamw", "optimizer.type=muon"}) {
    const TinyRun run = prepare("mixtral", {"parallel.expert=2", optimizer}, 4);
    const RehearsalReport report = rehearse(run, [](auto& group, auto& call, auto& carry_out) {
      if (group.name.starts_with("expert_replica")) call.input.mul_(2);
      return carry_out(call);
    });
    EXPECT_THAT(report.comparison.first_failure()->name,
                AllOf(StartsWith("gradient of layers."), HasSubstr(".mlp.experts.")));
  }
}

/// Holds back the activations of the first micro-batch until those of the second have gone.
Fault swap_first_sends() {
  return [held = std::optional<Operation>()](auto& group, auto& call, auto& carry_out) mutable {
    if (call.kind != Operation::Kind::send || !group.name.starts_with("activations")) {
      return carry_out(call);
    }
    if (call.label.ends_with("micro-batch 0")) {
      held = call;
      return Handle();
    }
    Handle own = carry_out(call);
    if (!held) return own;
    return Handle([own, late = carry_out(*std::exchange(held, std::nullopt))]() mutable {
      own.wait();
      late.wait();
    });
  };
}

TEST_F(PlantedFaults, SwappedSendsAreNamedByCheckAndFailTheRehearsal) {
  const TinyRun run =
      prepare("llama", {"parallel={pipeline: 2, schedule: gpipe}", "train.global_batch=2"}, 2);
  const Verdict verdict = verdict_on(run, swap_first_sends());
  EXPECT_EQ(verdict.kind, Verdict::Kind::mismatch);
  EXPECT_THAT(verdict.explanation,
              AllOf(HasSubstr("rank 0 makes send 'hidden of micro-batch 1'"),
                    HasSubstr("rank 1 makes receive 'hidden of micro-batch 0'")));
  const RehearsalReport report = rehearse(run, swap_first_sends());
  EXPECT_EQ(report.comparison.first_failure()->name, "loss at step 1");
  EXPECT_THAT(to_string(report), HasSubstr("The first tensor: gradient of head.weight"));
}

TEST_F(PlantedFaults, SendsSwappedLateInALongProgramAreFoundInItsReplay) {
  const TinyRun run =
      prepare("llama", {"parallel={pipeline: 2, schedule: gpipe}", "train.global_batch=40"}, 2);
  std::vector<Program> edited = programs(run);
  Program& first = edited.front();
  const auto send = find(first, Action::Kind::start_send, {Direction::forward, 0, 30});
  const auto next = find(first, Action::Kind::start_send, {Direction::forward, 0, 31});
  const auto finish = find(first, Action::Kind::finish_send, {Direction::forward, 0, 30});
  // Both actions of the earlier send move behind the later one's start.
  std::stable_partition(send, std::max(next, finish) + 1, [](const Action& action) {
    return action.passes.front().micro_batch != 30;
  });
  const Verdict verdict = forecast_step(*run.task, run.recipe, edited).verdict;
  EXPECT_THAT(verdict.explanation, AllOf(HasSubstr("send 'hidden of micro-batch 31'"),
                                         HasSubstr("receive 'hidden of micro-batch 30'")));
}

// Schedules that work only while sends are buffered look like this.
TEST_F(PlantedFaults, TwoStagesThatBothWaitForTheirSendShowTheCycle) {
  const TinyRun run = prepare("llama", {"parallel.pipeline=2", "train.global_batch=2"}, 2);
  using enum Action::Kind;
  const auto transfer = [](Action::Kind start, Action::Kind finish, Pass pass) {
    return Program{{start, {pass}}, {finish, {pass}}};
  };
  std::vector<Program> edited(2);
  for (int stage = 0; stage < 2; ++stage) {
    const Timeline timeline = make_timeline(run.task->plan().pipeline, 2, Purpose::training);
    for (const Slot& slot : timeline[stage]) {
      const Pass pass = slot.passes.front();
      const bool sends = (pass.direction == Direction::forward) == (stage == 0);
      Program part = sends ? transfer(start_send, finish_send, pass)
                           : transfer(start_receive, finish_receive, pass);
      part.insert(sends ? part.begin() : part.end(), {compute, {pass}});
      edited[stage].insert(edited[stage].end(), part.begin(), part.end());
    }
  }
  const Verdict verdict = forecast_step(*run.task, run.recipe, edited).verdict;
  EXPECT_EQ(verdict.kind, Verdict::Kind::deadlock);
  EXPECT_THAT(verdict.explanation,
              AllOf(StartsWith("rank 0 waits for rank 1 in send 'hidden of micro-batch 1'"),
                    HasSubstr("\nrank 1 waits for rank 0 in send 'hidden of micro-batch 0'")));
}

TEST_F(PlantedFaults, ACollectiveThatOneRankSkipsIsNamedByBoth) {
  const TinyRun run = prepare("mixtral", {"parallel.expert=2", "moe.balance_loss=0.01"}, 4);
  const Fault skip = [](auto& group, auto& call, auto& carry_out) {
    const bool skips = group.members[group.rank] == 3 && call.label == "gradient norm";
    return skips ? Handle() : carry_out(call);
  };
  const auto names_it =
      AllOf(HasSubstr("'gradient norm'"), HasSubstr("rank 3 makes all_reduce 'peak bytes'"));
  const Verdict verdict = verdict_on(run, skip);
  EXPECT_EQ(verdict.kind, Verdict::Kind::mismatch);
  EXPECT_THAT(verdict.explanation, names_it);
  EXPECT_THAT(rehearse(run, skip).breakdown.value_or(""), names_it);
}

TEST_F(PlantedFaults, TheLastCollectiveSkippedLeavesARankWaitingForOneThatHasEnded) {
  const Verdict verdict =
      verdict_on(prepare("llama", {}, 2), [](auto& group, auto& call, auto& carry_out) {
        return group.rank == 1 && call.label == "peak bytes" ? Handle() : carry_out(call);
      });
  EXPECT_EQ(verdict.kind, Verdict::Kind::deadlock);
  EXPECT_THAT(verdict.explanation, AllOf(HasSubstr("rank 0 waits for rank 1 in all_reduce 'peak"),
                                         HasSubstr("rank 1 has ended its step")));
}

TEST_F(PlantedFaults, AStageOfAThousandRanksThatSkipsASumIsFound) {
  const TinyRun run = prepare("qwen3",
                              {"model.config.tie_word_embeddings=true", "train.global_batch=1024",
                               "parallel={pipeline: 2, shard: -1}"},
                              2048);
  const Verdict verdict = verdict_on(run, [](auto& group, auto& call, auto& carry_out) {
    return group.name.starts_with("stages") && group.rank == 1 ? Handle() : carry_out(call);
  });
  EXPECT_THAT(verdict.explanation,
              HasSubstr("rank 0 waits for rank 1024 in all_reduce 'embedding.weight'"));
}

TEST_F(PlantedFaults, ANearTieTakesTheGuidesChoiceAndAWideMarginDoesNot) {
  const TinyRun run = prepare("mixtral", {"train.steps=1"}, 1);
  const Capture honest = run.capture();
  for (const float shift : {1e-6F, 1e-2F}) {
    Capture guide = honest;
    RoutingRecord& record = guide.routing.begin()->second;
    record.scores.front() += shift;
    record.experts =
        record.experts.front() == 0 ? std::vector<int64_t>{6, 7} : std::vector<int64_t>{0, 1};
    const Capture guided = capture_run({run.leg()}, &guide);
    EXPECT_EQ(guided.settled_ties.size(), shift < tolerance::kTieMargin ? 1 : 0);
    EXPECT_EQ(guided.steps[0].losses == honest.steps[0].losses, guided.settled_ties.empty());
  }
}

}  // namespace
}  // namespace lockstep::testing
