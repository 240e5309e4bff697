#include <gmock/gmock.h>

#include "base/error.h"
#include "check/check.h"
#include "check/rehearsal.h"
#include "comm/threads.h"
#include "support/reports.h"
#include "support/tiny_runs.h"
#include "tasks/dflash/dumping.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class DraftRuns : public TinyRuns {
 protected:
  void dump(const std::string& family, const Overrides& overrides, int ranks = 1,
            dflash::DumpPart part = {}) {
    Findings findings;
    const dflash::Dumping dumping(recipe_of(family, offline + overrides, findings), ranks,
                                  findings);
    run_on_threads(ranks, [&](World& world) {
      dumping.run(world, part,
                  [&](const dflash::DumpProgress& progress) { written = progress.written; });
    });
  }

  auto refuses(const Overrides& overrides, int ranks = 1) const {
    return [=, this] { prepare("llama", overrides, ranks); };
  }

  Overrides draft{"task=dflash", "draft={layers: 2, block_size: 4, anchors: 3, mask_token: 63}",
                  "draft.max_samples=12", "data.eval=0.05"};
  Overrides offline =
      draft + Overrides{"draft.states=offline", "draft.dump=" + (scratch / "states").string()};
  int64_t written = 0;
};

TEST_F(DraftRuns, EveryLayoutMatchesOneRank) {
  EXPECT_TRUE(matches_one_rank("llama", draft, {"train.micro_batch=4", "train.recompute=full"}, 1));
  EXPECT_TRUE(matches_one_rank("llama", draft, {}, 4));
  EXPECT_TRUE(matches_one_rank("deepseek_v4", draft, {"parallel.shard=2"}, 4));
  EXPECT_TRUE(
      matches_one_rank("llama", draft + Overrides{"optimizer.type=muon"}, {"parallel.shard=2"}, 2));
}

TEST_F(DraftRuns, ADumpTrainsAsOnlineStatesDoForEveryFamily) {
  for (const auto& [family, config] : tiny_configs()) {
    std::filesystem::remove_all(scratch / "states");
    const Overrides brief{"train.steps=1", "draft.max_samples=4", "train.micro_batch=2"};
    dump(family, brief);
    const Capture online = prepare(family, draft + brief, 1).capture();
    const Capture dumped = prepare(family, offline + brief, 1).capture();
    EXPECT_NEAR(dumped.steps[0].losses[0].second, online.steps[0].losses[0].second, 1e-5) << family;
    EXPECT_NEAR(dumped.steps[0].grad_norm, online.steps[0].grad_norm, 1e-5) << family;
    EXPECT_NEAR(dumped.evaluations[0].loss, online.evaluations[0].loss, 1e-5) << family;
  }
}

TEST_F(DraftRuns, ADumpIsMadeInPartsAndRefusedUntilComplete) {
  const Overrides split{"serve.tensor=2", "serve.expert=2"};
  dump("mixtral", split, 2, {.index = 1, .count = 2});
  EXPECT_THAT([&] { prepare("mixtral", offline, 1); },
              ThrowsMessage<InputError>(HasSubstr("incomplete")));
  dump("mixtral", split, 2);
  EXPECT_EQ(written, 6 + 2);

  const TinyRun run = prepare("mixtral", offline + Overrides{"data.train=null"}, 2);
  const Capture online = prepare("mixtral", draft, 1).capture();
  const Capture dumped = run.capture();
  for (size_t step = 0; step < online.steps.size(); ++step) {
    EXPECT_NEAR(dumped.steps[step].losses[0].second, online.steps[step].losses[0].second, 1e-5);
  }
  std::vector<std::string> borrowed;
  for (const ParamSpec& spec : run.task->plan().model.params) {
    if (spec.kind != ParamKind::trained) borrowed.push_back(spec.name);
  }
  EXPECT_THAT(borrowed,
              ::testing::ElementsAre("embedding.weight", "final.norm.weight", "head.weight"));
}

TEST_F(DraftRuns, ADumpOfAnotherTargetOrOfOtherLayersOrDamagedIsRefused) {
  dump("llama", {});
  EXPECT_THAT(refuses(offline + Overrides{"seed=1"}),
              ThrowsMessage<InputError>(HasSubstr("other weights")));
  EXPECT_THAT(refuses(offline + Overrides{"draft.layers=1"}),
              ThrowsMessage<InputError>(HasSubstr("[2, 2, 4], but this draft needs [3, 4]")));
  EXPECT_THAT([&] { dump("llama", {"seed=1"}); },
              ThrowsMessage<InputError>(HasSubstr("choose another draft.dump")));

  const Path file = scratch / "states/train/00000/00000002.safetensors";
  std::string bytes = read_file(file);
  bytes[bytes.size() - 100] ^= 1;
  write_atomically(file, bytes);
  EXPECT_THAT([&] { prepare("llama", offline, 1).capture(); },
              ThrowsMessage<std::exception>(HasSubstr("00000002.safetensors is damaged")));
}

TEST_F(DraftRuns, ResumesUnderAnotherLayoutFromACheckpointWithoutTheTarget) {
  const TinyRun one = prepare("qwen3_moe", draft, 1);
  const TinyRun sharded = prepare("qwen3_moe", draft + Overrides{"parallel.shard=2"}, 2);
  EXPECT_TRUE(matches(compare(one, one.capture(), capture_run({sharded.leg(2), one.leg()}))));
}

TEST_F(DraftRuns, ARankWithoutAnchorsStillJoinsTheStep) {
  const Overrides rows{data_override("data.train", sample_line(0, 9, 1) + sample_line(1, 12, 8)),
                       "data.eval=null", "train.global_batch=2"};
  EXPECT_TRUE(matches_one_rank("llama", draft + rows, {"parallel.shard=2"}, 2));
}

TEST_F(DraftRuns, CheckForeseesTheMemoryAndRehearsalsPass) {
  const std::string full_rows = sample_line(0, 16, 16) + sample_line(1, 16, 16);
  const Overrides sharded{"parallel.shard=2", data_override("data.train", full_rows),
                          "data.eval=null", "precision=bf16"};
  const TinyRun run = prepare("minimax_m2", draft + sharded, 2);
  Findings findings;
  const int64_t foreseen =
      check_task(*run.task, run.recipe, findings).forecast.stages[0].peak.bytes();
  EXPECT_NEAR(foreseen, run.capture().steps.back().peak_bytes, 0.05 * foreseen);

  for (const char* states : {"draft.states=online", "draft.states=stream"}) {
    const TinyRun rehearsed = prepare("minimax_m2", draft + sharded + Overrides{states}, 4);
    const RehearsalReport report =
        Rehearsal(*rehearsed.task, rehearsed.recipe, Scale::small).run([](std::string_view) {});
    EXPECT_TRUE(report.passed()) << to_string(report);
  }
}

TEST_F(DraftRuns, WhatTheSourceOfStatesLeavesAsideIsReported) {
  const auto reported = [&](const Overrides& overrides) {
    Findings findings;
    prepare_task(recipe_of("llama", overrides, findings), 1, Purpose::training, findings);
    return lines_of(findings);
  };
  EXPECT_THAT(reported(offline + Overrides{"draft.states=online", "serve.tensor=2"}),
              AllOf(Contains(HasSubstr("only draft.states=offline trains on a dump")),
                    Contains(HasSubstr("serve.tensor: has no effect"))));
  dump("llama", {"precision=bf16"});
  EXPECT_THAT(reported(offline), Contains(HasSubstr("the target ran in bf16")));
}

TEST_F(DraftRuns, WhatCannotBeHonouredIsRefusedWithAWayOut) {
  EXPECT_THAT(refuses(draft + Overrides{"parallel.tensor=2"}, 2),
              ThrowsMessage<Error>(HasSubstr("serve.tensor")));
  EXPECT_THAT(refuses(draft + Overrides{"draft.mask_token=64"}),
              ThrowsMessage<Error>(HasSubstr("0 to 63")));
  EXPECT_THAT(refuses(draft + Overrides{"draft.mask_token=null"}),
              ThrowsMessage<Error>(HasSubstr("no mask token")));
  EXPECT_THAT(refuses(draft + Overrides{"draft.layers=5"}),
              ThrowsMessage<Error>(HasSubstr("use at most 4")));
  EXPECT_THAT(refuses(draft + Overrides{"draft.export_rope_scaling={type: yam}"}),
              ThrowsMessage<Error>(HasSubstr("yarn")));
  EXPECT_THAT(refuses({"draft.layers=2"}),
              ThrowsMessage<Error>(HasSubstr("unless task is dflash")));
  const Overrides deep{"model.config.num_hidden_layers=62", "draft.layers=5",
                       "draft.capture_layers=[2,17,32,47,62,64]"};
  EXPECT_THAT(refuses(draft + deep),
              ThrowsMessage<Error>(AllOf(HasSubstr("62 layers"), HasSubstr("[2,17,31,45,60,62]"))));
}

}  // namespace
}  // namespace lockstep::testing
