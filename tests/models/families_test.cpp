#include <gmock/gmock.h>

#include "models/families/read_model.h"
#include "recipe/load.h"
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

  std::vector<std::string> problems_of(const std::vector<std::string>& overrides,
                                       const char* config = kLlama) {
    findings = {};
    read(scratch.write("config.json", config), overrides);
    return lines_of(findings);
  }

  Scratch scratch;
  Recipe recipe;
  Findings findings;
};

constexpr const char* kM3 = R"({
  "model_type": "minimax_m3_vl",
  "text_config": {
    "vocab_size": 32, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2,
    "num_attention_heads": 2, "head_dim": 8, "moe_layer_freq": [0, 1],
    "sparse_attention_config": {"sparse_attention_freq": [0, 1], "sparse_topk_blocks": 4}}
})";

constexpr const char* kV4 = R"({
  "model_type": "deepseek_v4",
  "vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 8,
  "compress_ratios": [0, 4, 128]
})";

TEST_F(Families, KeysOfM3sTextModelMayBeOverriddenWithoutTheirSection) {
  const std::optional<ModelDescription> model =
      read(scratch.write("config.json", kM3), {"model.config.num_hidden_layers=1"});
  ASSERT_TRUE(model) << findings.describe_errors();
  EXPECT_EQ(model->config.layers.size(), 1);
  EXPECT_FALSE(model->exported_config.contains("num_hidden_layers"));
  EXPECT_EQ(model->exported_config["text_config"]["num_hidden_layers"], 1);
  EXPECT_EQ(model->exported_config["text_config"]["moe_layer_freq"], Json::array({0}));
}

TEST_F(Families, AShallowerQwenKeepsTheFirstLayersTypes) {
  const std::optional<ModelDescription> model =
      read(scratch.write("config.json", kLlama),
           {"model.config={model_type: qwen3, use_sliding_window: true, sliding_window: 4}",
            "model.config.layer_types=[sliding_attention, full_attention]"});
  ASSERT_TRUE(model) << findings.describe_errors();
  EXPECT_EQ(std::get<GroupedAttentionConfig>(model->config.layers.at(0).attention).window, 4);
  EXPECT_EQ(model->exported_config["layer_types"], Json::array({"sliding_attention"}));
}

TEST_F(Families, Llama3sFrequencyFactorsMustBeInOrder) {
  EXPECT_THAT(problems_of({"model.config.rope_parameters={rope_type: llama3, factor: 8, "
                           "low_freq_factor: 4, high_freq_factor: 1}"}),
              ElementsAre(HasSubstr("is 1, below low_freq_factor, 4")));
}

TEST_F(Families, SparseAndCompressedSettingsThatCannotHoldAreErrors) {
  const std::vector<std::array<const char*, 3>> faults{
      {kM3, "{hidden_size: 8, text_config: {hidden_size: 4}}", "set only one"},
      {kM3, "{hiden_size: 8}", "did you mean 'hidden_size'"},
      {kM3, "{index_topk_blocks: 2}", "sparse_topk_blocks means the same and is 4"},
      {kM3, "{index_local_blocks: 5}", "5 blocks cannot be among the 4"},
      {kM3, "{index_n_heads: 1}", "one for each key/value head, 2"},
      {kM3, "{index_head_dim: 4}", "RoPE turns 8 channels"},
      {kM3, "{mlp_layer_types: [sparse, sparse]}", "for layer 0, but moe_layer_freq has 0"},
      {kM3, "{sparse_attention_config: {sparse_init_block: 1}}", "1 is not implemented"},
      {kM3, "{sparse_attention_config: {sparse_disable_index_value: [0, 0]}}", "0 for layer 1"},
      {kV4, "{num_hidden_layers: 4}", "has 3 entries for 4 layers"},
      {kV4, "{compress_ratios: [0, 8]}", "must be one of [0,4,128]"},
      {kV4, "{o_groups: 3}", "8 heads do not form 3 equal groups"},
      {kV4, "{index_head_dim: 32}", "RoPE turns 64 channels"},
      {kV4, "{qk_rope_head_dim: 600}", "must fit a head of 512"},
      {kV4, "{hc_head: false}", "no such setting"}};
  for (const auto& [config, change, message] : faults) {
    EXPECT_THAT(problems_of({fmt::format("model.config={}", change)}, config),
                ElementsAre(AllOf(HasSubstr("error"), HasSubstr(message))));
  }
}

TEST_F(Families, V4TrainsAPredictionLayerOnlyWhenAskedTo) {
  EXPECT_THAT(problems_of({"model.config.num_nextn_predict_layers=1"}, kV4),
              ElementsAre(HasSubstr("only carried along")));
  const std::optional<ModelDescription> model =
      read(scratch / "config.json", {"model.config.train_mtp=true"});
  ASSERT_TRUE(model && model->config.mtp_layer);
  const auto& attention = std::get<CompressedAttentionConfig>(model->config.mtp_layer->attention);
  EXPECT_EQ(attention.compressor, CompressorConfig{128});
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
