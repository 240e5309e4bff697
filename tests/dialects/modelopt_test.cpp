#include <gmock/gmock.h>

#include "dialects/bare_config.h"
#include "dialects/jobs/read_job.h"
#include "dialects/read.h"
#include "recipe/resolved.h"
#include "recipe/yaml_writer.h"
#include "support/corpus.h"
#include "support/scratch.h"

namespace lockstep::jobs {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::Pair;
using testing::Scratch;
using ::testing::UnorderedElementsAre;
using Texts = std::vector<std::string>;

constexpr const char* kMiniMax = "MiniMax-M2.7_hf_streaming_dflash_multi_node.yaml";

Path upstream(const std::string& name) { return testing::corpus() / "modelopt" / name; }

Job job_in(const Path& file, const Texts& overrides = {}, const Texts& maps = {}) {
  Findings findings;
  Job job = read_job(file, parse_overrides(overrides, findings), PathMap(maps));
  EXPECT_FALSE(findings.has_errors()) << findings.describe_errors();
  return job;
}

/// "line code" for each finding of that severity.
Texts places_of(const Findings& findings, Severity severity) {
  Texts summaries;
  for (const Finding& finding : findings.all()) {
    if (finding.severity != severity) continue;
    summaries.push_back(fmt::format("{} {}", finding.origin.place.line, finding.code));
  }
  return summaries;
}

std::string errors_in(const Job& job) { return all_findings(job).describe_errors(); }

TEST(ModelOptRecipe, KeepsUpstreamsDefaultsAndPointsThemOut) {
  REQUIRE_CORPUS();
  Findings findings;
  const Recipe recipe = read_recipe(upstream("dflash.yaml"), {}, findings);
  EXPECT_THAT(places_of(findings, Severity::error), IsEmpty());
  EXPECT_THAT(places_of(findings, Severity::warning),
              UnorderedElementsAre("59 no-effect", "60 upstream-default"));
  const DraftSettings& draft = recipe.draft;
  EXPECT_THAT((std::vector{draft.heads, draft.kv_heads, draft.head_dim, draft.intermediate_size}),
              ElementsAre(32, 32, 128, 22016));
  EXPECT_EQ(draft.weights, SlotWeights::dpace);
  EXPECT_EQ(draft.rope_theta, std::nullopt);
  EXPECT_EQ(recipe.schedule.type, ScheduleKind::linear);
  EXPECT_THAT(recipe.optimizer.betas, ElementsAre(0.9, 0.999));
  EXPECT_EQ(recipe.train.epochs, 10);
  EXPECT_EQ(recipe.precision, Precision::bf16);
  EXPECT_FALSE(recipe.data.pack);
}

TEST(ModelOptRecipe, TheBuiltInValuesAreThoseOfTheRealFile) {
  REQUIRE_CORPUS();
  const Scratch scratch;
  const Path job = scratch.write("job.yaml", R"(pipeline:
  task_0:
    script: dflash_online_training.sh
    args: [--config absent/dflash.yaml, dflash.dflash_loss_objective=decay]
)");
  const Job real = job_in(job, {}, {"absent=" + upstream("").string()});
  EXPECT_THAT(places_of(all_findings(real), Severity::note), Not(Contains("4 built-in-recipe")));
  EXPECT_EQ(lockstep::to_json(*job_in(job).tasks[0].recipe),
            lockstep::to_json(*real.tasks[0].recipe));
}

TEST(ModelOptRecipe, TheBatchIsForEachRankUnlessANativeOverrideFixesIt) {
  REQUIRE_CORPUS();
  const auto batch = [](Texts overrides) {
    overrides.emplace_back("training.per_device_train_batch_size=2");
    Findings findings;
    const Recipe recipe = read_recipe(upstream("dflash.yaml"), overrides, findings);
    return with_batch_for(8, with_batch_for(8, recipe)).train.global_batch;
  };
  EXPECT_EQ(batch({}), 16);
  EXPECT_EQ(batch({"training.gradient_accumulation_steps=3"}), 48);
  EXPECT_EQ(batch({"train.global_batch=32"}), 32);
}

TEST(ModelOptRecipe, RefusesWhatWouldRunAsSomethingElse) {
  REQUIRE_CORPUS();
  for (const auto& [overrides, message] : std::vector<std::pair<Texts, std::string>>{
           {{"training.learning_rat=1"}, "did you mean 'learning_rate'"},
           {{"training.fp16=true"}, "true is not implemented"},
           {{"training.save_strategy=epoch"}, "one of steps, no"},
           {{"metadata.recipe_type=speculative_eagle"}, "only speculative_dflash"},
           {{"dflash.dflash_dpace_alpha=0"}, "dflash.dflash_dpace_alpha: expected a number > 0"},
           {{"data.mode=offline"}, "no dump is named"},
           {{"data.offline_data_path=a", "data.streaming_server_url=b"}, "keep one source"}}) {
    Findings findings;
    read_recipe(upstream("dflash.yaml"), overrides, findings);
    EXPECT_THAT(findings.describe_errors(), HasSubstr(message));
  }
}

TEST(ModelOptJob, TheMiniMaxJobsTrapsAreReportedAtTheirLines) {
  REQUIRE_CORPUS();
  const Job job = job_in(upstream(kMiniMax));
  const Findings findings = all_findings(job);
  EXPECT_THAT(places_of(findings, Severity::error), IsEmpty());
  EXPECT_THAT(places_of(findings, Severity::warning),
              UnorderedElementsAre("87 no-effect", "88 upstream-default", "113 no-effect",
                                   "115 no-effect", "129 differs-upstream"));
  EXPECT_THAT(places_of(findings, Severity::note),
              IsSupersetOf({"52 no-effect", "62 differs-upstream", "88 differs-upstream"}));
  const Recipe& recipe = *job.tasks[1].recipe;
  EXPECT_EQ(job.tasks[1].replicas(), 2);
  EXPECT_EQ(recipe.serve.tensor, 4);
  EXPECT_EQ(recipe.precision, Precision::fp32);
  EXPECT_EQ(recipe.train.steps, 5000);
  EXPECT_THAT(*recipe.draft.capture_layers, ElementsAre(2, 17, 31, 45, 60, 62));
  EXPECT_EQ(recipe.origin("draft.capture_layers").place.line, 100);
  EXPECT_EQ(job.tasks[2].generation.draft, (recipe.output / "export").string());
}

TEST(ModelOptJob, OverridesAndMapsReachTheirTasks) {
  REQUIRE_CORPUS();
  const Job job = job_in(
      upstream(kMiniMax),
      {"task_0.skip=true", "pipeline.task_1.training.max_steps=1", "task_1.environment.SERVE_TP=2",
       "task_1.environment.EAGLE_CAPTURE_IDS=null", "task_1.environment.NCCL_DEBUG=INFO",
       "task_1.slurm_config.nodes=3", "slurm.nodes=9", "slurm.account=ours",
       "task_1.data.tokenizer=bytes", "task_1.draft.heads=null", "global_vars.hf_model=/m/a b"},
      {"/m=/models", "/scratchspace=/work", "/scratchspace/data=/data", "/scratch=/unused"});
  const JobTask& task = job.tasks[1];
  EXPECT_FALSE(all_findings(job).has_errors()) << errors_in(job);
  EXPECT_THAT(places_of(job.findings, Severity::warning), ElementsAre("0 no-effect"));
  EXPECT_TRUE(job.tasks[0].skip);
  EXPECT_EQ(job.output, "/work");
  EXPECT_EQ(task.slurm.nodes, 3);
  EXPECT_EQ(job.tasks[2].slurm.nodes, 1);
  EXPECT_EQ(job.tasks[2].slurm.account, "ours");
  EXPECT_THAT(task.environment, ElementsAre(Pair("NCCL_DEBUG", "INFO")));
  EXPECT_EQ(task.recipe->train.steps, 1);
  EXPECT_EQ(task.recipe->serve.tensor, 2);
  EXPECT_EQ(task.recipe->draft.capture_layers, std::nullopt);
  EXPECT_EQ(task.recipe->draft.heads, std::nullopt);
  EXPECT_EQ(task.recipe->data.tokenizer, "bytes");
  EXPECT_EQ(task.recipe->data.train[0].path, "/data/train.jsonl");
  EXPECT_EQ(task.recipe->model.from, "/models/a b");
}

TEST(ModelOptJob, RefusesByName) {
  REQUIRE_CORPUS();
  for (const auto& [change, message] : std::vector<std::pair<std::string, std::string>>{
           {"task_2.script=common/bench.sh", "common/bench.sh is not a known script"},
           {"task_2.inline=ls", "runs no inline commands"},
           {"task_2.environment.SPEC_METHOD=eagle", "eagle is not implemented"},
           {"task_1.environment.SERVE_TP=many", "task_1.environment.SERVE_TP: expected"},
           {"task_1.slurm_config.array=0-3", "job arrays"},
           {"task_1.slurm_config.time=soon", "a time limit"},
           {"task_1.slurm_config.node=1", "did you mean 'nodes'"},
           {"task_1.args=[--config eagle3.yaml]", "only dflash.yaml is built in"},
           {"task_0.args=[--shuffle]", "'--shuffle' is not an argument"},
           {R"(task_0.args=["-f 'a"])", "a quote is not closed"},
           {"task_7.skip=true", "one of the tasks task_0, task_1, task_2"},
           {"training.max_steps=1", "is not TASK.KEY"}}) {
    EXPECT_THAT(errors_in(job_in(upstream(kMiniMax), {change})), HasSubstr(message));
  }
  const Job skipped = job_in(upstream(kMiniMax), {"task_2.script=a.sh", "task_2.skip=true"});
  EXPECT_FALSE(all_findings(skipped).has_errors());
}

TEST(ModelOptJob, ArgumentsAreSplitAsAShellWouldAndVariablesReplacedOnce) {
  const Scratch scratch;
  const Job job = job_in(scratch.write("job.yaml", R"(pipeline:
  global_vars: {hf_data: "a: <<global_vars.hf_model>>", hf_model: m}
  tasks:
    - script: make_dataset.sh
      args:
        - one\ two "th\"ree"'  four'
        - <<global_vars.hf_data>> <<global_vars.other>>
)"));
  EXPECT_THAT(job.tasks[0].text.inputs,
              ElementsAre("one two", "th\"ree  four", "a: <<global_vars.hf_model>>",
                          "<<global_vars.other>>"));
  EXPECT_THAT(places_of(all_findings(job), Severity::warning), ElementsAre("7 unset-variable"));
}

TEST(ModelOptJob, ADumpIsMadeForTheTrainingThatReadsIt) {
  REQUIRE_CORPUS();
  const Job job = job_in(upstream("Qwen3-0.6B_hf_offline_dflash.yaml"), {"task_1.draft.layers=2"});
  const Recipe& dump = *job.tasks[0].recipe;
  EXPECT_EQ(dump.draft.dump, job.tasks[1].recipe->draft.dump);
  EXPECT_EQ(dump.draft.layers, 2);
  EXPECT_EQ(dump.draft.max_samples, 200);
  EXPECT_EQ(dump.data.seq_length, 512);
  EXPECT_EQ(dump.data.loss_on, LossOn::replies);
  EXPECT_EQ(job.tasks[1].training.max_loss, 5.0);
  EXPECT_EQ(job.tasks[1].training.final_steps, 50);
}

TEST(ModelOptJob, EveryCorpusJobReadsBackFromItsNativeForm) {
  REQUIRE_CORPUS();
  const Scratch scratch;
  int jobs = 0;
  for (const auto& entry : std::filesystem::directory_iterator(upstream(""))) {
    if (entry.path().string().find("_hf_") == std::string::npos) continue;
    ++jobs;
    const Job job = job_in(entry.path());
    const Job again = job_in(scratch.write("job.yaml", yaml_document(to_json(job))));
    EXPECT_FALSE(all_findings(job).has_errors()) << errors_in(job);
    EXPECT_FALSE(all_findings(again).has_errors()) << errors_in(again);
    EXPECT_EQ(to_json(again), to_json(job)) << entry.path();
  }
  EXPECT_EQ(jobs, 5);
}

TEST(ModelOptJob, OtherCommandsTakeItsOneTrainingTask) {
  REQUIRE_CORPUS();
  Findings findings;
  const Recipe recipe = read_recipe(
      upstream(kMiniMax), {"training.max_steps=7", "task_1.seed=1", "output=here"}, findings);
  EXPECT_FALSE(findings.has_errors()) << findings.describe_errors();
  EXPECT_THAT(places_of(findings, Severity::warning), Contains("55 part-of-job"));
  EXPECT_EQ(recipe.train.steps, 7);
  EXPECT_EQ(recipe.seed, 1);
  EXPECT_EQ(recipe.output, "here");
  EXPECT_THAT(
      testing::error_of([&] { read_recipe(upstream(kMiniMax), {"task_1.skip=true"}, findings); }),
      HasSubstr("use `lockstep launch"));
}

TEST(NativeJob, FaultsAreNamed) {
  const Scratch scratch;
  const auto faults = [&](const std::string& text) {
    return errors_in(job_in(scratch.write("job.yaml", text)));
  };
  EXPECT_THAT(faults("version: 2\ntasks: {a: {}}"), HasSubstr("job.yaml:1: error: version"));
  EXPECT_THAT(faults("tasks: {a: {run: generat}}"), HasSubstr("did you mean 'generate'"));
  EXPECT_THAT(faults("tasks: {a: {replica: 2}}"), HasSubstr("did you mean 'replicas'"));
  EXPECT_THAT(faults("tasks: {a: {environment: {A;B: 1}}}"), HasSubstr("only letters"));
  EXPECT_THAT(faults(R"(tasks: {a: {slurm: {account: "a\nb"}}})"), HasSubstr("on one line"));
  EXPECT_THROW(faults("tasks: {../a: {}}"), InputError);
  EXPECT_THROW(faults("tasks: {a: {recipe: " + (scratch / "job.yaml").string() + "}}"), InputError);
}

TEST(NativeJob, TimeLimitsAreReadAsSlurmDoes) {
  for (const auto& [text, seconds] : std::vector<std::pair<std::string, int64_t>>{
           {"90", 5400}, {"1:30", 90}, {"04:00:00", 14400}, {"1-12", 129600}, {"1-0:1", 86460}}) {
    EXPECT_EQ(seconds_in_time_limit(text), seconds);
  }
  for (const char* text : {"", "-1", "1-", "1:2:3:4", "1h", "1::2"}) {
    EXPECT_EQ(seconds_in_time_limit(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace lockstep::jobs
