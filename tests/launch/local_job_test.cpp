// The supervision of a job, with a shell script in the place of lockstep.

#include "launch/local_job.h"

#include <sstream>

#include "launch/job_fixture.h"

namespace lockstep::jobs {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum TaskResult::State;

/// A task's BEFORE is run first by each of its processes, which is how a test plants a fault.
constexpr const char* kStandIn = R"bash(#!/bin/bash
cd "$(dirname "$0")/run"
name=${3#--name=}
echo $$ >>../pids
echo "$1 on [$CUDA_VISIBLE_DEVICES]" >&2
ready() { until [ -s "draft/replicas/$1.json" ]; do sleep 0.01; done; cat "draft/replicas/$1.json"; }
eval "$BEFORE"
case $1 in
  prepare) mkdir -p data && echo >>data/tokens ;;
  serve) mkdir -p draft/replicas && echo $$ >"draft/replicas/$name.json" && exec sleep 600 ;;
  train)
    [ -e draft/replicas/replica-0.json ] && [ -e draft/replicas/replica-1.json ] || exit 9
    eval "$TRAINING"
    mkdir -p draft/export && echo >>draft/summary.json
    printf '{"step": 1, "loss": %s, "accuracy": 0.%s}\n' 9 1 2 4 4 6 >draft/metrics.jsonl ;;
  generate) echo '{"acceptance_length": 1.5}' ;;
esac
)bash";

std::string hook(const std::string& key, const std::string& commands) {
  return fmt::format("{}={}", key, Json(commands).dump());
}

class LocalJob : public TinyJob {
 protected:
  LocalJob() { permissions(machine.program, std::filesystem::perms::owner_all); }

  std::vector<TaskResult::State> run(const Texts& changes) {
    const Job job = job_with(changes);
    EXPECT_FALSE(all_findings(job).has_errors()) << all_findings(job).describe_errors();
    results = run_locally(job, machine);
    std::istringstream ids(read_file(scratch / "pids"));
    for (std::string id; ids >> id;) EXPECT_FALSE(exists(Path("/proc") / id));
    EXPECT_FALSE(exists(scratch / "run/draft/replicas/replica-0.json"));
    std::vector<TaskResult::State> states(results.size());
    std::ranges::transform(results, states.begin(), &TaskResult::state);
    return states;
  }

  std::string log(const std::string& name) const {
    return read_file(scratch / "run/logs" / (name + ".log"));
  }

  Machine machine{scratch.write("lockstep", kStandIn)};
  std::vector<TaskResult> results;
};

TEST_F(LocalJob, RunsInOrderAndAgainOnlyWhatHasChanged) {
  EXPECT_THAT(run({"training.export_link=<output>/link"}),
              ElementsAre(finished, finished, finished));
  EXPECT_TRUE(equivalent(scratch / "run/link", scratch / "run/draft/export"));
  EXPECT_THAT(run({}), ElementsAre(finished_before, finished_before, finished));
  EXPECT_THAT(run({"training.seed=1"}), ElementsAre(finished_before, finished, finished));
  scratch.write("chats.jsonl", "other");
  EXPECT_THAT(run({"training.seed=1", "trial.skip=true"}),
              ElementsAre(finished, finished, skipped));
}

TEST_F(LocalJob, LimitsApplyToTheLastStepsAndAgainWhenLaunchedAgain) {
  EXPECT_THAT(run({"training={final_steps: 2, max_loss: 2.9}"}),
              ElementsAre(finished, failed, not_run));
  EXPECT_THAT(results[1].detail, AllOf(HasSubstr("loss 3.0000"), HasSubstr("at most 2.9")));
  EXPECT_EQ(run({"training={final_steps: 2, min_accuracy: 0.51}"})[1], failed);
  EXPECT_THAT(run({"training={final_steps: 2, max_loss: 3, min_accuracy: 0.5}",
                   "trial.min_acceptance=1.6"}),
              ElementsAre(finished_before, finished_before, failed));
}

TEST_F(LocalJob, AFailureStopsTheJobUnlessItIsAllowed) {
  const std::string fails = hook("training.environment.TRAINING", "exit 4");
  EXPECT_THAT(run({fails}), ElementsAre(finished, failed, not_run));
  EXPECT_THAT(results[1].detail, AllOf(HasSubstr("status 4"), HasSubstr("logs/training.log")));
  EXPECT_THAT(run({fails, "training.allow_to_fail=true"}),
              ElementsAre(finished_before, failed, finished));
  EXPECT_EQ(run({hook("training.environment.TRAINING", "exit 0")})[1], failed);
  EXPECT_THAT(results[1].detail, HasSubstr("did not make"));
}

TEST_F(LocalJob, ADeadReplicaIsRestarted) {
  const std::string kills = hook("training.environment.TRAINING", R"(old=$(ready replica-1)
      kill -KILL $old
      until new=$(ready replica-1) && [ $new != $old ]; do sleep 0.01; done)");
  EXPECT_EQ(run({kills})[1], finished);
  const std::string text = log("training.replica-1");
  EXPECT_NE(text.find("serve on"), text.rfind("serve on"));
}

TEST_F(LocalJob, TheTaskFailsWithItsLastReplica) {
  const std::string kills = hook("training.environment.TRAINING",
                                 "kill $(ready replica-0) $(ready replica-1); exec sleep 600");
  EXPECT_EQ(run({kills, "training.restarts=0"})[1], failed);
  EXPECT_THAT(results[1].detail, HasSubstr("killed by signal 15"));
}

TEST_F(LocalJob, AReplicaThatNeverComesUpStopsTheTaskDespiteAStaleAnnouncement) {
  scratch.write("run/draft/replicas/replica-1.json", "1");
  EXPECT_EQ(run({hook("training.environment.BEFORE", "[ $name != replica-1 ] || exit 2")})[1],
            failed);
  EXPECT_THAT(results[1].detail, HasSubstr("replica-1 exited with status 2"));
  EXPECT_EQ(
      run({hook("training.environment.BEFORE", "exec sleep 600"), "training.ready_seconds=1"})[1],
      failed);
  EXPECT_THAT(results[1].detail, HasSubstr("was not ready after 1 s"));
  EXPECT_FALSE(exists(scratch / "run/logs/training.log"));
}

TEST_F(LocalJob, ASignalReachesTheTrainerWhileItsReplicasLiveAndEndsTheJob) {
  for (const std::string signal : {"INT", "TERM", "USR1"}) {
    const std::string commands = fmt::format(
        "trap 'kill -0 $(ready replica-0) && echo saved at {0}; exit 0' {0}; kill -{0} $PPID\n"
        "while true; do sleep 0.01; done",
        signal);
    EXPECT_THAT(
        run({hook("training.environment.TRAINING", commands), "training.allow_to_fail=true"}),
        ElementsAre(::testing::_, interrupted, not_run));
    EXPECT_THAT(log("training"), HasSubstr("saved at " + signal));
  }
}

TEST_F(LocalJob, TheEchoOfASignalLetsTheTrainerSave) {
  const std::string commands =
      "trap 'kill $PPID; sleep 0.1; echo saved; exit 1' TERM; kill $PPID\n"
      "while true; do sleep 0.01; done";
  EXPECT_EQ(run({hook("training.environment.TRAINING", commands)})[1], interrupted);
  EXPECT_THAT(log("training"), HasSubstr("saved"));
}

TEST_F(LocalJob, EachProcessGetsGpusOfItsOwn) {
  machine.gpus = {"1", "3", "4", "5", "7"};
  run({"training.serve.tensor=2"});
  EXPECT_THAT(log("training.replica-0"), HasSubstr("[1,3]"));
  EXPECT_THAT(log("training.replica-1"), HasSubstr("[4,5]"));
  EXPECT_THAT(log("training"), HasSubstr("[7]"));
  Job job = job_with({"training.serve.tensor=2", "ranks=2"});
  check_for_machine(job, machine);
  EXPECT_THAT(all_findings(job).describe_errors(), HasSubstr("this machine has 5"));
}

TEST_F(LocalJob, ASecondLaunchIsRefused) {
  const FileLock first(scratch / "run/launch/.lock");
  EXPECT_THAT(testing::error_of([&] { run({}); }), HasSubstr("another launch is using"));
}

}  // namespace
}  // namespace lockstep::jobs
