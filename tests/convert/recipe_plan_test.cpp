#include <gmock/gmock.h>

#include "base/text.h"
#include "convert/tp_plan/audit.h"
#include "convert/tp_plan/own_placement.h"
#include "models/families/family.h"
#include "recipe/resolved.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

class RecipePlans : public TinyRuns {
 protected:
  /// A line for each error.
  std::string errors_of(const std::string& family, const std::string& rules) const {
    Findings findings;
    plan_task(recipe_of(family, {"parallel.tensor=2", "parallel.plan={" + rules + "}"}, findings),
              2, findings);
    return findings.has_errors() ? findings.describe_errors() : "";
  }

  OwnPlacement placement_of_tiny(const std::string& family) const {
    Findings findings;
    return own_placement(recipe_of(family, {}, findings).model.config);
  }
};

TEST_F(RecipePlans, WholeAttentionMatchesOneRankInEveryFamily) {
  for (const Family& family : families()) {
    const Overrides common{"train.steps=2", "model.config.attention_dropout=0.1",
                           "optimizer.qk_clip=0.5"};
    const Overrides layout{"parallel.tensor=2", "parallel.plan.layers.*.self_attn=replicate"};
    EXPECT_TRUE(matches_one_rank(std::string(family.model_type), common, layout, 2))
        << family.model_type;
  }
}

TEST_F(RecipePlans, WholeBlocksLetAnyHeadsAndChannelsRunUnderEveryAxis) {
  const Overrides common{
      "model.config={num_attention_heads: 9, num_key_value_heads: 3, "
      "intermediate_size: 1, attention_bias: true, mlp_bias: true}",
      "optimizer.type=muon", "data.eval=0.1"};
  const std::string plan = "parallel.plan={layers.*.self_attn: replicate, layers.*.mlp: replicate}";
  EXPECT_THAT(error_of([&] { prepare("llama", common + Overrides{"parallel.tensor=2"}, 2); }),
              ::testing::HasSubstr("9 query heads"));
  EXPECT_TRUE(matches_one_rank(
      "llama", common,
      {plan, "parallel={tensor: 2, pipeline: 2, context: 2, shard: 2}", "train.recompute=full"},
      16));
  EXPECT_TRUE(matches_one_rank("llama", common + Overrides{"data.seq_length=24"},
                               {plan, "parallel={tensor: 2, context: 3, context_method: ulysses}",
                                "train.recompute=selective"},
                               6));
}

TEST_F(RecipePlans, OnlyTheNamedBlocksLoseTheirSplit) {
  const Overrides layout{"parallel.tensor=2",
                         "parallel.plan={model.layers.1.mlp.gate_proj: replicate, "
                         "layers.1.mlp.up_proj: replicate, layers.1.mlp.down_proj: replicate}"};
  const TinyRun run = prepare("llama", layout, 2);
  for (const ParamSpec& spec : run.task->plan().model.params) {
    if (spec.is_vector()) continue;
    EXPECT_EQ(spec.split.along == Split::Along::nothing, spec.name.starts_with("layers.1.mlp."))
        << spec.name;
  }
  EXPECT_TRUE(matches_one_rank("llama", {}, layout, 2));

  Findings findings;
  EXPECT_EQ(parse_recipe(to_yaml(run.recipe), {}, findings).parallel.plan,
            run.recipe.parallel.plan);
}

TEST_F(RecipePlans, RulesThatMatchNothingOrContradictAreErrors) {
  const std::vector<std::array<std::string, 3>> cases{
      {"llama", "layers.*.self_atn: replicate",
       "did you mean 'layers.*.self_attn'? [plan-unmatched]"},
      {"llama", "layers.9.mlp: replicate", "[plan-unmatched]"},
      {"llama", "layers.*.mlp: colwise", "[plan-unmatched]"},
      {"llama", "layers.*.mlp.up_proj: colwize", "did you mean 'colwise'? [plan-style]"},
      {"llama", "layers.*.self_attn.q_proj: rowwise", "which is `colwise`"},
      {"llama", "layers.*.self_attn.q_proj: colwise_gather_output", "[plan-contradiction]"},
      {"llama", "layers.*.self_attn.q_proj: replicate", "would stay split"},
      {"llama", "layers.*.mlp: replicate, layers.0.mlp.up_proj: colwise", "remove one of the two"},
      {"llama", "embed_tokens: replicate", "[plan-contradiction]"},
      {"llama", "norm: colwise", "[plan-contradiction]"},
      {"mixtral", "layers.*.block_sparse_moe.experts.*.w1: colwise", "over parallel.expert"},
      {"mixtral", "layers.*.mlp: replicate", "over parallel.expert"}};
  for (const auto& [family, rules, expected] : cases) {
    EXPECT_THAT(errors_of(family, rules), ::testing::HasSubstr(expected)) << rules;
  }
  EXPECT_EQ(errors_of("mixtral",
                      "layers.*.mlp.gate: ep_router, layers.*.mlp.experts: moe_tp_experts, "
                      "layers.*.mlp.experts.down_proj: grouped_gemm, lm_head: colwise_rep"),
            "");
}

/// The placement as a plan. Fails for a matrix that is whole for no known reason.
tp::WrittenPlan as_plan(const OwnPlacement& own) {
  static const std::vector<std::string> kWholeByDesign{
      "*.router.*",   "*.shared.*",  "*.attention.latents.*", "*_residual.*",
      "*.collapse.*", "*.indexer.*", "*.compressor.*",        "mtp.projection.*"};
  std::map<std::string, std::string> styles;
  for (const TensorPlacement& tensor : own.tensors) {
    const ParamSpec& spec = own.model.params[tensor.param];
    const auto names_it = [&](const std::string& glob) { return matches_glob(glob, spec.name); };
    if (tensor.axis.empty() && !spec.is_vector()) {
      EXPECT_TRUE(std::ranges::any_of(kWholeByDesign, names_it)) << spec.name << " is not split";
    }
    styles[tp::generic_name(tensor.name)] = tensor.style;
  }
  tp::WrittenPlan plan;
  for (const auto& [pattern, style] : styles) plan.rules.push_back({pattern, style, {pattern}});
  return plan;
}

TEST_F(RecipePlans, EveryFamilysOwnPlacementPassesTheAudit) {
  for (const Family& family : families()) {
    SCOPED_TRACE(family.model_type);
    const OwnPlacement own = placement_of_tiny(std::string(family.model_type));
    tp::ModelShapes shapes{.config = own.config};
    int64_t declared = 0;
    for (const ParamSpec& spec : own.model.params) declared += spec.elements();
    for (const TensorPlacement& tensor : own.tensors) {
      shapes.tensors.push_back({tensor.name, tensor.shape});
    }
    const tp::WrittenPlan plan = as_plan(own);
    const tp::Audit audit = tp::audit_plan(shapes, plan, 2);
    EXPECT_EQ(audit.coverage.elements, declared);
    for (const Finding& finding : audit.findings.all()) {
      // The notation has no word for the experts' all-to-all, nor for a norm that sums over ranks.
      const bool is_beyond_notation =
          (finding.code == "sum-missing" &&
           finding.origin.key.find("experts") != std::string::npos) ||
          (finding.code == "norm-after-split" && family.model_type == "minimax_m2");
      EXPECT_TRUE(finding.severity == Severity::note || is_beyond_notation) << to_string(finding);
    }

    std::vector<std::string> rules;
    rules.reserve(plan.rules.size());
    for (const tp::WrittenRule& rule : plan.rules) {
      rules.push_back(fmt::format("{}: {}", rule.pattern, rule.style));
    }
    EXPECT_EQ(errors_of(std::string(family.model_type), fmt::format("{}", fmt::join(rules, ", "))),
              "");
  }
}

}  // namespace
}  // namespace lockstep::testing
