#include "recipe/load.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "recipe/yaml.h"
#include "support/reports.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using testing::lines_of;
using testing::Scratch;
using Strings = std::vector<std::string>;

Recipe accepted(std::string_view yaml, const Strings& overrides = {}) {
  Findings findings;
  Recipe recipe = parse_recipe(yaml, overrides, findings);
  EXPECT_THAT(lines_of(findings), IsEmpty());
  return recipe;
}

Strings reported(std::string_view yaml, const Strings& overrides = {}) {
  Findings findings;
  parse_recipe(yaml, overrides, findings);
  return lines_of(findings);
}

void expect_only(const Strings& lines, const std::string& part) {
  EXPECT_THAT(lines, ElementsAre(HasSubstr(part)));
}

Recipe load(const Path& file, Findings& findings) {
  return load_recipe(read_yaml_file(file, findings), file, {}, findings);
}

TEST(Load, NumbersAreReadAsNumbers) {
  for (const std::string rate : {"1e-4", "1.0e-4", "0.0001"}) {
    EXPECT_EQ(accepted("optimizer:\n  lr: " + rate).optimizer.lr, 0.0001);
    EXPECT_EQ(accepted("", {"optimizer.lr=" + rate}).optimizer.lr, 0.0001);
  }
  expect_only(
      reported("optimizer:\n  lr: 1e-4x"),
      "recipe.yaml:2: error: optimizer.lr: expected a number ≥ 0, but found the text '1e-4x'");
  expect_only(reported("", {"optimizer.lr=1e-4x"}), "command line: error: optimizer.lr: expected");
  EXPECT_EQ(accepted("train: {steps: 8000000000}").train.steps, 8'000'000'000);
  EXPECT_EQ(accepted("train: {steps: 8e9}").train.steps, 8'000'000'000);
  expect_only(reported("train: {steps: 99999999999999999999}"), "64 bits");
}

TEST(Load, TextKeepsItsSpelling) {
  EXPECT_EQ(accepted("output: 2025_01_01").output, "2025_01_01");
  EXPECT_EQ(accepted("", {"output=1e-4"}).output, "1e-4");
}

TEST(Load, ReportsEveryProblemAtOnceAndKeepsDefaults) {
  Findings findings;
  const Recipe recipe = parse_recipe(R"(precision: bf61
train:
  stepz: 5
  micro_batch: 0
  global_batch: "8"
  lr: 1
optimizer: adamw
task: flax
draft: {layers: 3}
train.steps: 3
seed: 7)",
                                     {"paralel.tensor=2", "steps"}, findings);
  EXPECT_THAT(
      lines_of(findings),
      ElementsAre(HasSubstr("'steps' is not key=value"), HasSubstr("did you mean 'bf16'?"),
                  HasSubstr(":3: error: train.stepz: is not a known key; did you mean 'steps'?"),
                  HasSubstr(":4: error: train.micro_batch: expected a whole number from 1"),
                  HasSubstr("remove the quotes"), HasSubstr("did you mean 'optimizer.lr'?"),
                  HasSubstr("such as optimizer.type"), HasSubstr("did you mean 'flux'?"),
                  HasSubstr("nests its keys"), HasSubstr("did you mean 'parallel'?"),
                  HasSubstr("has no effect unless task is dflash")));
  EXPECT_EQ(recipe.train.micro_batch, 1);
  EXPECT_FALSE(recipe.is_set("train.micro_batch"));
  EXPECT_EQ(recipe.seed, 7);
  EXPECT_EQ(recipe.origin("seed").place, (Place{"recipe.yaml", 11}));
}

TEST(Load, RefusesMalformedCompoundValues) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"parallel.shard=0", "-1 for all ranks"},
      {"parallel.stages=[3-1]", "write 1-3"},
      {"parallel.stages=['0-1,']", "expected layers"},
      {"train.recompute_layers=-1", "expected layers"},
      {"train.recompute_modules={mlp.expert: 1}", "did you mean 'mlp.experts'?"},
      {"train.batch_ramp={start: 2}", "{start, increment, samples}"},
      {"train.batch_ramp={start: 16, increment: 1, samples: 9}", "above the global batch of 8"},
      {"optimizer.betas=[0.9]", "a list of 2"},
      {"optimizer.betas=[0.9, 1]", "< 1, but found 1"},
      {"optimizer.muon.schedule=[]", "at least one"},
      {"optimizer.muon.adamw=[*norm*]", "quote text"},
      {"data.train=[a.txt, {path: b.txt, weight: 2}]", "weigh all or none"},
      {"data.train=[{path: b.txt, wieght: 2}]", "did you mean 'weight'?"},
      {"data.eval=1", "> 0 and < 1"},
      {"data.eval=", "data.eval=null"},
      {"data.megatron.split=0, 0", "not all 0"},
      {"profile={enabled: true, first_step: 3}", "raise profile.last_step"},
  };
  for (const auto& [change, part] : cases) expect_only(reported("", {change}), part);
}

TEST(Load, ReadsDataAndLayersInEveryForm) {
  const Recipe recipe = accepted(R"(
data: {train: [{path: a, weight: 3}, {path: b, weight: 1}], eval: 0.1, megatron: {split: "9, 1"}}
train: {recompute: selective, recompute_layers: [1, 3-4, "6-7, 9"], recompute_modules: {mlp: 0}}
parallel: {pipeline: 2, stages: ["0-1,4", [2-3, 5]]})",
                                 {"train.recompute_modules.mlp.experts=1-2"});
  EXPECT_EQ(recipe.data.train[0].weight, 3);
  EXPECT_EQ(recipe.data.eval.fraction, 0.1);
  EXPECT_THAT(recipe.data.megatron.split, ElementsAre(9, 1));
  EXPECT_EQ(recipe.train.recompute_layers, (LayerRanges{{1, 1}, {3, 4}, {6, 7}, {9, 9}}));
  EXPECT_EQ(
      recipe.train.recompute_modules,
      (std::map<Module, LayerRanges>{{Module::mlp, {{0, 0}}}, {Module::mlp_experts, {{1, 2}}}}));
  EXPECT_THAT(recipe.parallel.stages,
              ElementsAre(LayerRanges{{0, 1}, {4, 4}}, LayerRanges{{2, 3}, {5, 5}}));
}

TEST(Load, OverridesReplaceListsMergeMapsAndClearWithNull) {
  const Recipe recipe = accepted(R"(
data: {train: [a.txt, b.txt], eval: c.txt}
train: {steps: 5, micro_batch: 2}
parallel: {tensor: 2}
model: {config: {a: {b: 1, c: 2}, d: 3}})",
                                 {"data.train=[x=y.txt]", "data.eval=null", "train={steps: 6}",
                                  "parallel=null", "model.config.a.b=4", "model.config.d=null"});
  ASSERT_EQ(recipe.data.train.size(), 1);
  EXPECT_EQ(recipe.data.train[0].path, "x=y.txt");
  EXPECT_FALSE(recipe.is_set("data.eval"));
  EXPECT_EQ(recipe.train.steps, 6);
  EXPECT_EQ(recipe.train.micro_batch, 2);
  EXPECT_EQ(recipe.parallel.tensor, 1);
  EXPECT_EQ(to_json(recipe.model.config).dump(), R"({"a":{"b":4,"c":2},"d":null})");
  EXPECT_EQ(recipe.model.config.find_value("a.b")->origin.place, Place{"command line"});
  EXPECT_EQ(recipe.model.config.find_value("a.c")->origin.key, "model.config.a.c");
}

TEST(Load, RivalKeysContradictInOneSourceAndSupersedeAcrossSources) {
  expect_only(reported("train:\n  steps: 5\n  epochs: 2"),
              ":3: error: train.epochs: replaces train.steps, which is set too (recipe.yaml:2)");
  expect_only(reported("", {"train.steps=5", "train.epochs=2"}), "keep one");
  EXPECT_EQ(accepted("train: {epochs: 2}", {"train.steps=5"}).train.epochs, std::nullopt);
  const Recipe recipe = accepted("schedule: {warmup_steps: 2}", {"schedule.warmup_ratio=0.5"});
  EXPECT_EQ(recipe.schedule.warmup_steps, 0);
}

TEST(Load, ReportsSettingsWithoutEffect) {
  expect_only(reported("optimizer:\n  muon: {momentum: 0.9, nesterov: true}"),
              ":2: warning: optimizer.muon.momentum: has no effect unless optimizer.type is muon");
  expect_only(reported("schedule: {type: cosine, power: 2}"), "unless schedule.type is polynomial");
  expect_only(reported("train: {recompute: full, recompute_modules: {}}"), "is selective");
  expect_only(reported("data: {train: a.txt, megatron: {eod: 1}}"), "note: data.megatron.eod");
}

TEST(Load, ExpandsVariables) {
  setenv("LOCKSTEP_TEST_STEPS", "12", 1);
  const Recipe recipe = accepted(R"(
output: ${LOCKSTEP_TEST_UNSET:runs/${LOCKSTEP_TEST_STEPS}}/$${kept}
seed: ${LOCKSTEP_TEST_UNSET}
train: {steps: "${LOCKSTEP_TEST_STEPS:3}"}
parallel:
  shard: ${LOCKSTEP_TEST_UNSET:-1})",
                                 {"seed=${LOCKSTEP_TEST_STEPS}", "data.train=$${a}"});
  EXPECT_EQ(recipe.output, "runs/12/${kept}");
  EXPECT_EQ(recipe.train.steps, 12);
  EXPECT_EQ(recipe.seed, 12);
  EXPECT_EQ(recipe.parallel.shard, -1);
  EXPECT_EQ(recipe.data.train[0].path, "${a}");
  expect_only(reported("seed: ${LOCKSTEP_TEST_UNSET}"), "LOCKSTEP_TEST_UNSET is not set");
  expect_only(reported("output: ${open"), "is neither");
  expect_only(reported("output: ${LOCKSTEP_TEST_UNSET:-runs}"), "with its dash");
}

TEST(Load, ExtendsFilesRelativeToEachOther) {
  const Scratch scratch;
  const Path base = scratch.write("lib/base.yaml", "seed: 1\ntrain: {steps: 5, micro_batch: 2}");
  scratch.write("lib/middle.yaml", "extends: base.yaml\nseed: 2");
  Findings findings;
  const Recipe recipe =
      load(scratch.write("top.yaml", "extends: lib/middle.yaml\ntrain: {epochs: 1}"), findings);
  EXPECT_THAT(lines_of(findings), IsEmpty());
  EXPECT_EQ(recipe.seed, 2);
  EXPECT_EQ(recipe.train.epochs, 1);
  EXPECT_EQ(recipe.origin("train.micro_batch").place, (Place{base, 2}));
  EXPECT_EQ(recipe.output, "runs/top");
}

TEST(Load, RefusesBrokenExtends) {
  const Scratch scratch;
  scratch.write("b.yaml", "extends: ./a.yaml");
  Findings findings;
  load(scratch.write("a.yaml", "extends: b.yaml"), findings);
  expect_only(lines_of(findings), "b.yaml:1: error: extends: goes in a circle");
  EXPECT_THAT(error_of([&] { load(scratch.write("c.yaml", "extends: none.yaml"), findings); }),
              HasSubstr("c.yaml:1: extends: cannot read"));
  EXPECT_THAT(error_of([] { reported("just some words"); }), HasSubstr("not a recipe"));
}

}  // namespace
}  // namespace lockstep
