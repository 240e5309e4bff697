#include "launch/job_check.h"

#include <random>

#include "base/process.h"
#include "base/shell.h"
#include "launch/job_fixture.h"
#include "launch/slurm_layout.h"
#include "launch/slurm_submission.h"
#include "support/corpus.h"

namespace lockstep::jobs {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

std::string errors_of_check(Job job, Severity of_absence = Severity::warning) {
  check_job(job, of_absence);
  return all_findings(job).describe_errors();
}

Job corpus_job(const std::string& name, const std::string& config, Texts overrides = {}) {
  const Path folder = testing::corpus() / "modelopt";
  overrides.push_back("global_vars.hf_model=" + (folder / "configs" / config).string());
  return resolved(folder / name, overrides);
}

TEST(CorpusJobs, PassADryRunOrAreRefusedForTheirModel) {
  REQUIRE_CORPUS();
  // The corpus has no config of Qwen3-0.6B, which has the same vocabulary.
  for (const char* name : {"Qwen3-8B_hf_streaming_dflash.yaml", "Qwen3-0.6B_hf_online_dflash.yaml",
                           "Qwen3-0.6B_hf_offline_dflash.yaml"}) {
    EXPECT_EQ(errors_of_check(corpus_job(name, "Qwen--Qwen3-8B_config.json")), "found 0 problems");
  }
  EXPECT_THAT(errors_of_check(corpus_job("Kimi-K2.5_hf_streaming_dflash_multi_node.yaml",
                                         "moonshotai--Kimi-K2.5_config.json")),
              AllOf(HasSubstr("found 1 problem"), HasSubstr("'kimi_k25' is not implemented")));
}

TEST(CorpusJobs, TheCaptureIdsOfADeeperModelAreRefused) {
  REQUIRE_CORPUS();
  const Job job = corpus_job("MiniMax-M2.7_hf_streaming_dflash_multi_node.yaml",
                             "MiniMaxAI--MiniMax-M2.7_config.json",
                             {"task_1.environment.EAGLE_CAPTURE_IDS=[2,17,32,47,62,64]"});
  EXPECT_THAT(errors_of_check(job), AllOf(HasSubstr("found 1 problem"), HasSubstr("62 layers"),
                                          HasSubstr("[2,17,31,45,60,62]")));
}

using JobCheck = TinyJob;

TEST_F(JobCheck, TasksTakeAfterTheTrainingThatTheyServe) {
  const Job job = job_with({"training.data.loss_on=all", "training.precision=bf16"});
  EXPECT_EQ(errors_of_check(job, Severity::error), "found 0 problems");
  EXPECT_THAT(main_step(job, job.tasks[0]).arguments,
              AllOf(Contains("--tokenizer=bytes"), Contains("--loss-on=all")));
  EXPECT_THAT(main_step(job, job.tasks[2]).arguments,
              AllOf(Contains(config.string()), Contains("--precision=bf16")));
}

TEST_F(JobCheck, AnAbsentInputStopsOnlyARealRun) {
  for (const char* change : {"data.inputs=absent.jsonl", "data.skip=true", "training.skip=true",
                             "training.model.from=/absent/model"}) {
    EXPECT_EQ(errors_of_check(job_with({change})), "found 0 problems");
    EXPECT_THAT(errors_of_check(job_with({change}), Severity::error), HasSubstr(kAbsentInput));
  }
}

TEST_F(JobCheck, FaultsBetweenTasksAreErrors) {
  for (const auto& [change, message] : std::vector<std::pair<std::string, std::string>>{
           {"data.inputs=<output>/draft/export/a.jsonl", "read before training makes it"},
           {"data.output=<output>/draft", "data writes"},
           {"data.output=" + chats.string(), "would replace the file"},
           {"training.export_link=" + chats.string(), "holds something else"},
           {"trial.draft_tokens=4", "proposes 3 tokens"},
           {"trial.ranks=3", "trial.ranks"},
           {"training.serve.tensor=3", "training.serve.tensor"},
           {"training.serve.listen=a:b", "'a:b' is no address"},
           {"training.stream.replicas=[node7]", "'node7' has no port"},
           {"trial.draft=" + scratch.path().string(), "trial.model: must name the model"},
           {"training.ranks=3", "not a multiple of 3"},
           {"slurm.nodes=2", "leave none of these 2 nodes"}}) {
    EXPECT_THAT(errors_of_check(job_with({change})), HasSubstr(message));
  }
  const Texts no_draft{"trial.draft=" + scratch.path().string(), "trial.model=" + config.string()};
  EXPECT_THAT(errors_of_check(job_with(no_draft)), HasSubstr("trial.draft"));
}

TEST_F(JobCheck, ATrialWithoutATokenizerIsFoundBeforeTheTraining) {
  EXPECT_THAT(errors_of_check(job_with({"training.data.tokenizer=null"}), Severity::error),
              HasSubstr("trial.tokenizer=NAME"));
}

using SlurmPlan = TinyJob;

TEST_F(SlurmPlan, IdleGpusAndTheLackOfCoresAreReported) {
  const auto codes = [&](const Texts& changes) {
    Job job = job_with(changes);
    check_for_slurm(job);
    Texts found;
    for (const Finding& finding : job.tasks[1].findings.all()) found.push_back(finding.code);
    return found;
  };
  EXPECT_THAT(codes({"slurm={nodes: 3, gpus_per_node: 2}"}),
              ::testing::ElementsAre("idle-gpus", "default-cores"));
  EXPECT_THAT(codes({"slurm={nodes: 3, gpus_per_node: 2, options: --cpus-per-task=4}",
                     "training.serve.tensor=2"}),
              ::testing::IsEmpty());
}

TEST_F(SlurmPlan, ReplicasAndTrainersGetNodesOrGpusOfTheirOwn) {
  const auto script = [&](const Texts& changes) {
    return plan_submissions(job_with(changes), "lockstep")[1].script;
  };
  EXPECT_THAT(script({"slurm={nodes: 6, gpus_per_node: 2}", "training.serve.tensor=4"}),
              AllOf(HasSubstr(R"sh("$(hosts 2 2)" --nodes=2 --ntasks=4 --ntasks-per-node=2)sh"),
                    HasSubstr(R"(MASTER_ADDR="${nodes[4]}")"), HasSubstr("--listen=0.0.0.0")));
  EXPECT_THAT(script({"slurm.gpus_per_node=8", "training.serve.tensor=2"}),
              AllOf(HasSubstr("$(gpus 0 2)"), HasSubstr("$(gpus 2 2)"), HasSubstr("$(gpus 4 4)"),
                    Not(HasSubstr("--listen"))));
  EXPECT_THAT(script({"slurm.container=images/a b.sqsh"}),
              AllOf(HasSubstr("'--container-image=images/a b.sqsh'"),
                    HasSubstr(fmt::format("{0}:{0}", scratch.path().string()))));
  EXPECT_THAT(script({"slurm.container=/a.sif"}), HasSubstr("apptainer exec --bind="));
}

TEST_F(SlurmPlan, WhatDoesNotFitItsNodesIsRefused) {
  for (const auto& [changes, message] : std::vector<std::pair<Texts, std::string>>{
           {{"slurm.gpus_per_node=2"}, "a node would have 3 ranks"},
           {{"slurm.nodes=5", "ranks=2"}, "evenly over 3 nodes"},
           {{"slurm.nodes=2", "ranks=2"}, "leave no node"},
           {{"slurm.nodes=3", "training.serve.listen=127.0.0.1"}, "loopback"},
           {{"slurm.nodes=3", "training.slurm.segment=2"}, "no multiple of 2"},
           {{"slurm.time=5", "slurm.warning_seconds=300"}, "not within the time limit"},
           {{"slurm.options=--nodes=3"}, "set slurm.nodes"},
           {{R"(name="a\nb")"}, "line break"}}) {
    Job job = job_with(changes);
    check_for_slurm(job);
    EXPECT_THAT(all_findings(job).describe_errors(), HasSubstr(message));
  }
}

TEST_F(SlurmPlan, ATaskThatMayFailDoesNotHideTheFailureBeforeIt) {
  const auto planned = plan_submissions(job_with({"training.allow_to_fail=true"}), "lockstep");
  EXPECT_THAT(sbatch_command(planned[2], planned),
              Contains("--dependency=afterok:<data>,afterany:<training>"));
}

TEST(ShellWords, ComeBackFromBashAsTheyWere) {
  constexpr std::string_view kLetters = " \t\n'\"\\$`!*?[]{}()<>|&;#~%=-a\xc3\xa9";
  std::mt19937 draw(6);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  Texts words(300);
  std::string expected;
  for (std::string& word : words) {
    for (size_t left = draw() % 6; left > 0; --left) word += kLetters[draw() % kLetters.size()];
    expected += word + '\0';
  }
  const testing::Scratch scratch;
  const std::string script = fmt::format(R"(printf '%s\0' {} >"$0")", shell_line(words));
  ASSERT_TRUE(Process({{"bash", "-c", script, scratch / "words"}}).wait().succeeded());
  EXPECT_EQ(read_file(scratch / "words"), expected);
}

}  // namespace
}  // namespace lockstep::jobs
