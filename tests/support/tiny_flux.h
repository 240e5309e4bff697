#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "recipe/load.h"
#include "tasks/registry.h"

namespace lockstep::testing {

/// A small Flux, with the settings under which runs can be compared.
inline Recipe flux_recipe(const std::vector<std::string>& overrides, Findings& findings) {
  return parse_recipe(R"(
task: flux
model:
  config: {num_layers: 2, num_single_layers: 2, num_attention_heads: 12, attention_head_dim: 6,
           axes_dims_rope: [2, 2, 2], in_channels: 8, joint_attention_dim: 12,
           pooled_projection_dim: 6}
flux: {text_tokens: 5, latent_size: [2, 14], prompt_dropout: 0.3}
train: {steps: 3, global_batch: 4}
optimizer: {lr: 1e-3, eps: 1e-3}
)",
                      overrides, findings);
}

/// The findings of planning that recipe, a line each.
inline std::string flux_findings(const std::vector<std::string>& overrides, int ranks = 1) {
  Findings findings;
  plan_task(flux_recipe(overrides, findings), ranks, findings);
  std::string lines;
  for (const Finding& finding : findings.all()) lines += to_string(finding) + "\n";
  return lines;
}

}  // namespace lockstep::testing
