#include "weights/checkpoint.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "support/scratch.h"
#include "weights/shared_folder.h"
#include "weights/toy.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

void replace_text(const Path& file, const std::string& from, const std::string& to) {
  std::string content = read_file(file);
  write_atomically(file, content.replace(content.find(from), from.size(), to));
}

void resume(const Path& checkpoints) {
  on_ranks({.data = 2}, [&](const ToyRank& rank) {
    Findings findings;
    newest_checkpoint(checkpoints, rank.groups, findings).value().load(rank.plan, rank.state());
  });
}

TEST(Checkpoint, AnyLayoutReadsWhatAnyLayoutSaved) {
  for (const Layout& saved_under : toy_layouts()) {
    const Scratch scratch;
    save_steps(scratch.path(), {3}, {}, saved_under);
    for (const Layout& layout : toy_layouts()) {
      on_ranks(layout, [&](const ToyRank& rank) {
        open_verified(scratch.path(), rank.groups).load(rank.plan, rank.state());
        rank.expect_state(3);
      });
    }
  }
}

TEST(Checkpoint, StoresEachElementOnce) {
  int64_t expected = toy_model().trained_elements();
  for (const ParamSpec& spec : toy_model().params) expected += spec.elements();
  for (const Layout& layout : toy_layouts()) {
    const Scratch scratch;
    save_steps(scratch.path(), {1}, {}, layout);
    int64_t stored = 0;
    for (const std::string& file : names_in(scratch / "step-1")) {
      if (!file.ends_with(".safetensors")) continue;
      const Tensors tensors = read_tensors(scratch / "step-1" / file);
      EXPECT_FALSE(tensors.empty());
      for (const auto& [name, tensor] : tensors) stored += tensor.numel();
    }
    EXPECT_EQ(stored, expected) << to_string(layout);
  }
}

TEST(Checkpoint, KeepsLargeCountersTheRecipeAndDtypes) {
  const Scratch scratch;
  const Progress progress{.step = (1LL << 31) + 1,
                          .rows = (1LL << 32) + 2,
                          .samples = (1LL << 33) + 3,
                          .tokens = (1LL << 62) + 5};
  on_ranks({.pipeline = 2}, [&](ToyRank& rank) {
    rank.files.dtypes["layers.2.out"] = at::kHalf;
    CheckpointContext context = rank.context();
    context.recipe = {{"lr", 0.1 + 0.2}, {"output", "caf\xe9"}};
    CheckpointWriter(scratch.path(), {}, context).save(progress, rank.state());
  });
  const Checkpoint checkpoint(newest_checkpoint_path(scratch.path()).value());
  EXPECT_EQ(checkpoint.path(), scratch / "step-2147483649");
  EXPECT_EQ(checkpoint.progress(), progress);
  EXPECT_EQ(checkpoint.recipe().at("lr"), 0.1 + 0.2);
  EXPECT_EQ(checkpoint.dtypes().at("layers.2.out"), at::kHalf);
  EXPECT_EQ(checkpoint.dtypes().at("layers.3.table"), at::kLong);
}

TEST(Checkpoint, KeepsTheNewestByNumberAndTouchesNothingElse) {
  const Scratch scratch;
  scratch.write("step-2-best/note", "mine");
  save_steps(scratch.path(), {8, 9, 10}, {.keep = 2});
  EXPECT_EQ(names_in(scratch.path()), (Names{"step-2-best", "step-9", "step-10"}));
}

TEST(Checkpoint, SavingAStepAgainLosesNothing) {
  const Scratch scratch;
  save_steps(scratch.path(), {1, 2, 1, 1}, {.keep = 2});
  EXPECT_EQ(names_in(scratch.path()),
            (Names{"step-1", "step-1.set-aside", "step-1.set-aside-2", "step-2.set-aside"}));
}

TEST(Checkpoint, AnAsynchronousSaveIgnoresLaterChanges) {
  const Scratch scratch;
  on_ranks({.data = 2, .tensor = 2}, [&](const ToyRank& rank) {
    CheckpointWriter writer(scratch.path(), {.async = true}, rank.context());
    for (int step = 1; step <= 3; ++step) {
      rank.set(step);
      writer.save({.step = step}, rank.state());
      for (const StateTensor& state : rank.state()) state.tensor.zero_();
      EXPECT_EQ(writer.saved(), step - 1);
    }
    while (writer.saved() < 3) writer.poll();
    for (int step = 1; step <= 3; ++step) {
      open_verified(scratch / fmt::format("step-{}", step), rank.groups)
          .load(rank.plan, rank.state());
      rank.expect_state(step);
    }
  });
}

TEST(Checkpoint, AsynchronousSavesLeaveOnlyTheNewest) {
  const Scratch scratch;
  on_ranks({.tensor = 2}, [&](const ToyRank& rank) {
    CheckpointWriter writer(scratch.path(), {.keep = 2, .async = true}, rank.context());
    for (int step = 1; step <= 4; ++step) {
      writer.save({.step = step}, rank.state());
      while (writer.saved() < step) writer.poll();
    }
    writer.finish();
    if (rank.groups.rank() == 0) EXPECT_EQ(names_in(scratch.path()), (Names{"step-3", "step-4"}));
  });
}

TEST(Checkpoint, AFullDiskOnOneRankFailsTheRunAndSparesTheLastSave) {
  for (const bool async : {false, true}) {
    const Scratch scratch;
    save_steps(scratch.path(), {1});
    const auto save = [&](const ToyRank& rank) {
      CheckpointWriter writer(scratch.path(), {.keep = 1, .async = async}, rank.context());
      if (rank.groups.rank() == 1) {
        fs::create_directories(scratch / "step-2.partial");
        fs::create_symlink("/dev/full", scratch / "step-2.partial/rank-00001.safetensors");
      }
      writer.save({.step = 2}, rank.state());
      while (writer.saved() == 0) writer.poll();
    };
    EXPECT_THAT(error_of([&] { on_ranks({.tensor = 2}, save); }),
                AllOf(HasSubstr("rank-00001.safetensors"), HasSubstr("No space left")));
    EXPECT_EQ(newest_checkpoint_path(scratch.path()), scratch / "step-1");
  }
}

TEST(Checkpoint, IsNotPublishedIfRanksWroteToDifferentFolders) {
  const Scratch scratch;
  const auto save = [&](const ToyRank& rank) {
    CheckpointWriter(scratch / std::to_string(rank.groups.rank()), {}, rank.context())
        .save({.step = 1}, rank.state());
  };
  EXPECT_THAT(error_of([&] { on_ranks({.tensor = 2}, save); }), HasSubstr("must share"));
  EXPECT_FALSE(newest_checkpoint_path(scratch / "0"));
}

TEST(Checkpoint, ADamagedOneIsNamedKeptAndPassedOver) {
  using Damage = std::function<void(const Path&)>;
  const std::vector<std::pair<std::string, Damage>> damages{
      {"rank-00000.safetensors", flip_last_byte},
      {"rank-00001.safetensors", [](const Path& file) { fs::resize_file(file, 100); }},
      {"rank-00001.safetensors", [](const Path& file) { fs::remove(file); }},
      {"config.json", flip_last_byte},
      {"manifest.json", [](const Path& file) { fs::remove(file); }},
      {"manifest.json", [](const Path& file) { fs::resize_file(file, 100); }},
      {"manifest.json", [](const Path& file) { replace_text(file, "\"rows\":0", "\"rows\":1"); }}};
  for (const auto& [file, damage] : damages) {
    const Scratch scratch;
    save_steps(scratch.path(), {1, 2});
    damage(scratch / "step-2" / file);
    on_ranks({.tensor = 4}, [&](const ToyRank& rank) {
      EXPECT_THAT(error_of([&] { open_verified(scratch.path(), rank.groups); }), HasSubstr(file));
      Findings findings;
      EXPECT_EQ(newest_checkpoint(scratch.path(), rank.groups, findings).value().progress().step,
                1);
      EXPECT_THAT(to_string(findings.all().at(0)),
                  AllOf(HasSubstr("step-2: warning"), HasSubstr(file), HasSubstr("set-aside")));
    });
    save_steps(scratch.path(), {2}, {.keep = 2});
    EXPECT_EQ(names_in(scratch.path()), (Names{"step-1", "step-2", "step-2.set-aside"}));
  }
}

TEST(Checkpoint, OnlyDamagedOnesAreAnErrorEveryTime) {
  const Scratch scratch;
  save_steps(scratch.path(), {1, 2});
  flip_last_byte(scratch / "step-1/rank-00000.safetensors");
  flip_last_byte(scratch / "step-2/rank-00001.safetensors");
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(error_of([&] { resume(scratch.path()); }),
                AllOf(HasSubstr("every checkpoint"), HasSubstr("step-1: rank-00000"),
                      HasSubstr("step-2: rank-00001")));
  }
}

TEST(Checkpoint, NoneIsAFreshStartUnlessOneWasAskedFor) {
  const Scratch scratch;
  on_ranks({.data = 2}, [&](const ToyRank& rank) {
    Findings findings;
    EXPECT_FALSE(newest_checkpoint(scratch / "absent", rank.groups, findings));
    EXPECT_THAT(error_of([&] { open_verified(scratch.path(), rank.groups); }),
                HasSubstr("there is no checkpoint"));
  });
}

TEST(Checkpoint, ANewerFormatIsNotTakenForDamage) {
  const Scratch scratch;
  save_steps(scratch.path(), {1, 2});
  replace_text(scratch / "step-2/manifest.json", "\"version\":1", R"("version":2,"new":0)");
  EXPECT_THAT(error_of([&] { resume(scratch.path()); }), HasSubstr("format version 2"));
  EXPECT_EQ(names_in(scratch.path()), (Names{"step-1", "step-2"}));
}

TEST(Checkpoint, AFlippedBitInTheVersionIsDamage) {
  const Scratch scratch;
  save_steps(scratch.path(), {1, 2});
  replace_text(scratch / "step-2/manifest.json", "\"version\":1", "\"version\":3");
  resume(scratch.path());
  EXPECT_EQ(names_in(scratch.path()), (Names{"step-1", "step-2.set-aside"}));
}

TEST(Checkpoint, WeightsAloneLoadButDoNotResume) {
  const Scratch scratch;
  save_steps(scratch.path(), {1}, {.save_optimizer = false});
  EXPECT_THAT(error_of([&] { resume(scratch.path()); }),
              AllOf(HasSubstr("save_optimizer"), HasSubstr("model.from")));
  on_ranks({}, [&](const ToyRank& rank) {
    Checkpoint(scratch / "step-1").load(rank.plan, rank.store.state());
    rank.expect_weights(1);
  });
}

TEST(Checkpoint, RefusesAnotherOptimizerThatSharesASlotName) {
  const Scratch scratch;
  on_ranks({}, [&](const ToyRank& rank) {
    std::vector<StateTensor> state = rank.state();
    state.push_back({rank.moments[0].shard, "variance", rank.moments[0].tensor});
    CheckpointWriter(scratch.path(), {}, rank.context()).save({.step = 1}, state);
  });
  EXPECT_THAT(error_of([&] { resume(scratch.path()); }),
              HasSubstr("[moment, variance], but this optimizer keeps [moment]"));
}

TEST(Checkpoint, RefusesAnotherModel) {
  const Scratch scratch;
  save_steps(scratch.path(), {1});
  Declarations other = toy_model();
  other.params[0].shape = {11, 5};
  other.params[1].name = "renamed";
  const auto load = [&](const ToyRank& rank) {
    Checkpoint(scratch / "step-1").load(rank.plan, rank.state());
  };
  EXPECT_THAT(error_of([&] { on_ranks({}, load, other); }),
              AllOf(HasSubstr("embedding.weight is [11, 3], but the model needs [11, 5]"),
                    HasSubstr("renamed [3]"), HasSubstr("layers.0.norm [3]")));
}

TEST(SharedFolder, IsMadeAndLeftEmpty) {
  const Scratch scratch;
  on_ranks({.data = 4},
           [&](const ToyRank& rank) { require_shared_folder(scratch / "a/b", rank.groups); });
  EXPECT_EQ(names_in(scratch / "a/b"), Names{});
}

TEST(SharedFolder, NamesTheRanksThatSeeAnother) {
  const Scratch scratch;
  scratch.write("node-1/file", "");
  on_ranks({.data = 4}, [&](const ToyRank& rank) {
    const Path output = scratch / fmt::format("node-{}", rank.groups.rank() / 2);
    EXPECT_THAT(error_of([&] { require_shared_folder(output, rank.groups, {}); }),
                ::testing::ContainsRegex("^ranks 2(-|, )3 cannot see"));
  });
}

}  // namespace
}  // namespace lockstep::testing
