#include "comm/rank_environment.h"

#include <gmock/gmock.h>

#include "support/scratch.h"

namespace lockstep {
namespace {

using ::testing::FieldsAre;
using ::testing::HasSubstr;

Variables with(Variables variables, Variables changes) {
  changes.merge(variables);
  return changes;
}

Variables torchrun() {
  return {{"RANK", "5"},           {"WORLD_SIZE", "8"},
          {"LOCAL_RANK", "1"},     {"LOCAL_WORLD_SIZE", "4"},
          {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}};
}

Variables srun() {
  return {{"SLURM_PROCID", "17"},
          {"SLURM_NTASKS", "20"},
          {"SLURM_LOCALID", "1"},
          {"SLURM_NODEID", "2"},
          {"SLURM_JOB_ID", "4000000000"},
          {"SLURM_STEP_ID", "0"},
          {"SLURM_STEP_NODELIST", "gpu[07-08,12]"},
          {"SLURM_STEP_TASKS_PER_NODE", "8(x2),4"}};
}

RankEnvironment rank_of(const Variables& variables) {
  return rank_environment(variables).value_or(RankEnvironment{.rank = -1});
}

std::string refusal_of(const Variables& variables) {
  return testing::error_of([&] { rank_environment(variables); });
}

TEST(RankEnvironment, ReadsTorchrun) {
  EXPECT_THAT(
      rank_of(with(torchrun(), {{"TORCHELASTIC_USE_AGENT_STORE", "True"},
                                {"TORCHELASTIC_RESTART_COUNT", "2"}})),
      FieldsAre(5, 8, 1, 4, Launcher::torchrun, FieldsAre("head", 29500, true, std::nullopt, "2")));
  EXPECT_FALSE(rank_of(torchrun()).store.served_by_launcher);
}

TEST(RankEnvironment, ReadsSrun) {
  EXPECT_THAT(rank_of(srun()), FieldsAre(17, 20, 1, 4, Launcher::srun, ::testing::_));
  EXPECT_EQ(rank_of(with(srun(), {{"SLURM_NODEID", "1"}})).local_size, 8);
  const StoreAddress chosen =
      rank_of(with(srun(), {{"MASTER_ADDR", "ib0"}, {"MASTER_PORT", "7"}, {"WORLD_SIZE", "20"}}))
          .store;
  EXPECT_EQ(fmt::format("{}:{}", chosen.host, chosen.port), "ib0:7");
}

TEST(RankEnvironment, TheStoreIsOnTheFirstHostAtAPortOfTheStepsOwn) {
  for (const auto& [list, first] : Variables{{"gpu[07-08,12]", "gpu07"},
                                             {"a-1,a-2", "a-1"},
                                             {"r[1,3]n[01-02]-ib,x", "r1n01-ib"},
                                             {"b,c[1-2]", "b"}}) {
    EXPECT_EQ(rank_of(with(srun(), {{"SLURM_STEP_NODELIST", list}})).store.host, first);
  }
  const uint16_t port = rank_of(srun()).store.port;
  EXPECT_NE(rank_of(with(srun(), {{"SLURM_STEP_ID", "1"}})).store.port, port);
  EXPECT_NE(rank_of(with(srun(), {{"SLURM_JOB_ID", "4000000001"}})).store.port, port);
}

TEST(RankEnvironment, TheInnermostLauncherWins) {
  EXPECT_EQ(rank_of(with(srun(), torchrun())).rank, 5);
  EXPECT_THAT(
      rank_of(with(torchrun(), local_rank_variables(0, 2, 1234, 9))),
      FieldsAre(0, 2, 0, 2, Launcher::lockstep, FieldsAre("127.0.0.1", 1234, false, 9, "")));
}

TEST(RankEnvironment, AShellIsNotARank) {
  const Variables batch = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "16"}, {"WORLD_SIZE", "16"}};
  EXPECT_FALSE(rank_environment(Variables{}));
  EXPECT_FALSE(rank_environment({{"MASTER_ADDR", "head"}, {"SLURM_NTASKS", "16"}}));
  EXPECT_FALSE(rank_environment(batch));
  EXPECT_FALSE(rank_environment(with(batch, {{"SLURM_STEP_ID", "4294967290"}})));
  EXPECT_FALSE(
      rank_environment(with(batch, {{"SLURM_STEP_ID", "3"}, {"SLURM_STEP_NUM_TASKS", "1"}})));
}

TEST(RankEnvironment, EachMissingVariableIsNamed) {
  for (const Variables& complete : {torchrun(), srun(), local_rank_variables(0, 2, 1234, 9)}) {
    for (const auto& [name, value] : complete) {
      if (name == "SLURM_PROCID") continue;
      Variables partial = complete;
      partial.erase(name);
      EXPECT_THAT(refusal_of(partial), HasSubstr(" is not; set ")) << name;
    }
  }
  EXPECT_THAT(refusal_of({{"WORLD_SIZE", "2"}}), HasSubstr("set RANK, or unset WORLD_SIZE"));
}

TEST(RankEnvironment, MalformedVariablesAreRefused) {
  EXPECT_EQ(refusal_of(with(torchrun(), {{"RANK", "8"}})),
            "RANK has '8' where a whole number from 0 to 7 is needed");
  for (const auto& [name, value] : Variables{{"MASTER_PORT", "70000"},
                                             {"SLURM_NTASKS", "20x"},
                                             {"SLURM_LOCALID", "4"},
                                             {"SLURM_STEP_NODELIST", "gpu[07"},
                                             {"SLURM_STEP_TASKS_PER_NODE", "8(x2)"}}) {
    EXPECT_THAT(refusal_of(with(srun(), {{name, value}})), ::testing::StartsWith(name));
  }
}

}  // namespace
}  // namespace lockstep
