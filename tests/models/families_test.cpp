#include <gmock/gmock.h>

#include "models/families/read_model.h"
#include "models/language_model.h"
#include "recipe/load.h"
#include "support/corpus.h"
#include "support/reports.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

constexpr const char* kLlama = R"({
  "model_type": "llama",
  "vocab_size": 32, "hidden_size": 16, "intermediate_size": 8,
  "num_hidden_layers": 1, "num_attention_heads": 2,
  "rope_parameters": {"rope_type": "default", "rope_theta": 500},
  "hidden_act": "silu"
})";

class Families : public ::testing::Test {
 protected:
  std::optional<ModelDescription> read(const Path& config,
                                       const std::vector<std::string>& overrides) {
    recipe =
        parse_recipe(fmt::format("model: {{from: '{}'}}", config.string()), overrides, findings);
    return read_model(recipe, locate_model(recipe), findings);
  }

  std::vector<std::string> problems_of(const std::vector<std::string>& overrides) {
    findings = {};
    read(scratch.write("config.json", kLlama), overrides);
    return lines_of(findings);
  }

  Scratch scratch;
  Recipe recipe;
  Findings findings;
};

TEST_F(Families, PublishedConfigsHaveTransformersParameterCounts) {
  REQUIRE_CORPUS();
  const std::map<std::string, int64_t> counts{
      {"Llama-3.1-8B", 8'030'261'248},       {"Llama-3.1-70B", 70'553'706'496},
      {"Qwen3-0.6B", 596'049'920},           {"Qwen3-30B-A3B", 30'532'122'624},
      {"Qwen3-30B-A3B-FP8", 30'532'122'624}, {"Mixtral-8x7B", 46'702'792'704},
      {"MiniMax-M2.7", 228'689'748'992},     {"DeepSeek-V3", 671'026'404'352}};
  for (const auto& [name, count] : counts) {
    std::optional<ModelDescription> model =
        read(corpus() / "hf-configs" / name / "config.json", {});
    ASSERT_TRUE(model) << findings.describe_errors();
    // transformers has no multi-token prediction layer.
    model->config.mtp_layer.reset();
    EXPECT_EQ(LanguageModel(model->config, recipe).declarations().trained_elements(), count)
        << name;
  }
}

TEST_F(Families, AFeatureThatIsNotImplementedIsAnError) {
  EXPECT_THAT(problems_of({}), ElementsAre());
  EXPECT_THAT(problems_of({"model.config.hidden_act=gelu",
                           "model.config.rope_parameters.rope_type=longrope",
                           "model.config.partial_rotary_factor=0.5"}),
              UnorderedElementsAre(HasSubstr("\"gelu\""), HasSubstr("\"longrope\""),
                                   HasSubstr("0.5 is not implemented")));
  EXPECT_THAT(problems_of({"model.config.model_type=lama"}),
              ElementsAre(HasSubstr("did you mean 'llama'")));
}

TEST_F(Families, AnOverrideCannotBeIgnored) {
  EXPECT_THAT(problems_of({"model.config.dtype=bfloat16"}),
              ElementsAre(HasSubstr("has no effect")));
  EXPECT_THAT(problems_of({"model.config.hiden_size=8"}),
              ElementsAre(AllOf(HasSubstr("error"), HasSubstr("did you mean 'hidden_size'"))));
  EXPECT_THAT(problems_of({"model.config.rope_theta=9"}),
              ElementsAre(HasSubstr("set model.config.rope_parameters.rope_theta")));
  EXPECT_THAT(problems_of({"model.config.rope_parameters.factor=2"}),
              ElementsAre(HasSubstr("no such setting")));
}

TEST_F(Families, ABadValueIsReportedAtItsLine) {
  std::string config = kLlama;
  config.replace(config.find("\"silu\""), 6, "3");
  EXPECT_FALSE(read(scratch.write("config.json", config), {"model.config.hidden_size=0"}));
  EXPECT_THAT(lines_of(findings),
              UnorderedElementsAre(HasSubstr("config.json:6: error: hidden_act"),
                                   HasSubstr("command line: error: model.config.hidden_size")));
}

}  // namespace
}  // namespace lockstep::testing
