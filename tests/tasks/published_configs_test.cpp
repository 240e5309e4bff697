#include <gmock/gmock.h>

#include "recipe/load.h"
#include "support/corpus.h"
#include "support/reports.h"
#include "tasks/registry.h"

namespace lockstep::testing {
namespace {

/// As transformers counts them on its meta device, without multi-token prediction.
struct PublishedCounts {
  std::string model;
  int64_t parameters = 0;
  int64_t buffers = 0;
};

PublishedCounts counts_of(const std::string& name) {
  const Path config = corpus() / "hf-configs" / name / "config.json";
  std::vector<std::string> overrides;
  if (read_json_file(config).has("num_nextn_predict_layers")) {
    overrides.emplace_back("model.config.num_nextn_predict_layers=0");
  }
  Findings findings;
  const Recipe recipe =
      parse_recipe(fmt::format("model: {{from: '{}'}}", config.string()), overrides, findings);
  const std::unique_ptr<Task> task = plan_task(recipe, 1, findings);
  EXPECT_THAT(lines_of(findings), ::testing::IsEmpty()) << name;
  if (!task) return {};
  PublishedCounts counts{name, task->plan().model.carried_elements};
  for (const ParamSpec& spec : task->plan().model.params) {
    (spec.kind == ParamKind::buffer ? counts.buffers : counts.parameters) += spec.elements();
    const bool is_of_indexer = spec.name.find(".indexer.") != std::string::npos;
    EXPECT_EQ(spec.kind == ParamKind::frozen, is_of_indexer) << spec.name;
  }
  return counts;
}

TEST(PublishedConfigs, HaveTransformersCountsAndNoFindings) {
  REQUIRE_CORPUS();
  const std::vector<PublishedCounts> published{{"Llama-3.1-8B", 8'030'261'248},
                                               {"Llama-3.1-70B", 70'553'706'496},
                                               {"Qwen3-0.6B", 596'049'920},
                                               {"Qwen3-30B-A3B", 30'532'122'624},
                                               {"Qwen3-30B-A3B-FP8", 30'532'122'624},
                                               {"Mixtral-8x7B", 46'702'792'704},
                                               {"MiniMax-M2.7", 228'689'748'992, 15'872},
                                               {"MiniMax-M3", 427'040'132'864, 7'296},
                                               {"DeepSeek-V3", 671'026'404'352, 14'848},
                                               {"DeepSeek-V4-Flash", 284'332'230'231, 2'337'280},
                                               {"DeepSeek-V4-Pro", 1'572'997'179'491, 2'349'312}};
  for (const auto& [model, parameters, buffers] : published) {
    const PublishedCounts counts = counts_of(model);
    EXPECT_EQ(counts.parameters, parameters) << model;
    EXPECT_EQ(counts.buffers, buffers) << model;
  }
}

}  // namespace
}  // namespace lockstep::testing
