#include "support/corpus.h"

#include <gmock/gmock.h>

#include "dialects/read.h"
#include "recipe/load.h"
#include "recipe/resolved.h"
#include "support/reports.h"

namespace lockstep {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using testing::lines_of;

Path in_corpus(const std::string& name) { return testing::corpus() / "mindformers" / name; }

/// "line code" for each finding of that severity.
std::vector<std::string> found(const Findings& findings, Severity severity) {
  std::vector<std::string> summaries;
  for (const Finding& finding : findings.all()) {
    if (finding.severity != severity) continue;
    summaries.push_back(fmt::format("{} {}", finding.origin.place.line, finding.code));
  }
  return summaries;
}

TEST(Corpus, TheLargeRecipesFaultsAreReportedAtTheirLines) {
  REQUIRE_CORPUS();
  Findings findings;
  const Recipe recipe = read_recipe(in_corpus("deepseek_v4_1024.yaml"), {}, findings);
  EXPECT_THAT(found(findings, Severity::error), IsEmpty());
  EXPECT_THAT(found(findings, Severity::warning),
              ElementsAre("38 duplicate-key", "73 no-effect", "111 implicit-rope-factor",
                          "36 no-effect", "154 unmatched-pattern", "155 unmatched-pattern"));
  EXPECT_THAT(found(findings, Severity::note),
              IsSupersetOf({"42 differs-upstream", "88 differs-upstream", "110 no-effect",
                            "152 differs-upstream", "173 differs-upstream", "178 no-effect"}));
  EXPECT_EQ(recipe.train.steps, 8'000'000'000);
  EXPECT_EQ(recipe.data.megatron.samples, 512'000);
  EXPECT_EQ(recipe.checkpoint.every, 0);
  EXPECT_TRUE(recipe.moe.force_balance);
  EXPECT_EQ(recipe.origin("train.recompute_modules.mlp.experts.activation").place.line, 154);
}

TEST(Corpus, TheShippedRecipeHasTheSameModelLayoutAndOptimizer) {
  Findings findings;
  const Recipe shipped = read_recipe("recipes/deepseek-v4-1t.yaml", {}, findings);
  EXPECT_THAT(lines_of(findings), IsEmpty());
  REQUIRE_CORPUS();
  const Recipe original = read_recipe(in_corpus("deepseek_v4_1024.yaml"), {}, findings);
  for (const char* key : {"/precision", "/model", "/parallel", "/optimizer", "/mtp",
                          "/train/global_batch", "/train/recompute_layers", "/data/seq_length"}) {
    const Json::json_pointer path(key);
    EXPECT_EQ(nlohmann::json(to_json(shipped).at(path)),
              nlohmann::json(to_json(original).at(path)));
  }
}

TEST(Corpus, EveryModelTranslatesGivenDataAndItsResolvedFileReadsBack) {
  REQUIRE_CORPUS();
  const std::map<std::string, std::string> model_types{
      {"deepseek_v4_1024.yaml", "deepseek_v4_mla"},
      {"pynative_deepseek4.yaml", "deepseek_v4_mla"},
      {"pynative_ds3.yaml", "deepseek_v3"},
      {"profiler_test.yaml", "deepseek_v4_mla"}};
  for (const auto& [name, model_type] : model_types) {
    Findings findings;
    const Recipe recipe = read_recipe(in_corpus(name), {"data.train=plays.txt"}, findings);
    EXPECT_EQ(recipe.model.config.find("model_type")->scalar, model_type);
    EXPECT_EQ(to_json(parse_recipe(to_yaml(recipe), {}, findings)), to_json(recipe));
    EXPECT_FALSE(findings.has_errors()) << findings.describe_errors();
  }
}

TEST(Corpus, MindRecordDataAndTheStubAreRefused) {
  REQUIRE_CORPUS();
  Findings findings;
  read_recipe(in_corpus("pynative_ds3.yaml"), {}, findings);
  read_recipe(in_corpus("train_config.yaml"), {"data.train=plays.txt"}, findings);
  EXPECT_THAT(found(findings, Severity::error), ElementsAre("62 unsupported", "69 unsupported"));
  EXPECT_THAT(lines_of(findings), Contains(HasSubstr("MindRecord data cannot be read")));
}

}  // namespace
}  // namespace lockstep
