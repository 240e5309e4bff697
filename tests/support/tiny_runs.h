#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/random.h"
#include "check/capture.h"
#include "check/compare.h"
#include "recipe/load.h"
#include "support/scoped_variable.h"
#include "support/scratch.h"
#include "tasks/registry.h"

namespace lockstep::testing {

using Overrides = std::vector<std::string>;

inline Overrides operator+(Overrides first, const Overrides& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// What each family's tiny config has beyond the common keys.
inline const std::map<std::string, std::string>& tiny_configs() {
  static const std::string kHeads = "num_key_value_heads: 2, head_dim: 8";
  static const std::string kExperts = "num_local_experts: 8, num_experts_per_tok: 2";
  static const std::string kLatents =
      "q_lora_rank: 12, kv_lora_rank: 8, qk_nope_head_dim: 6, qk_rope_head_dim: 4, v_head_dim: 5, "
      "moe_intermediate_size: 10, first_k_dense_replace: 1, num_nextn_predict_layers: 1, " +
      kExperts;
  static const std::string kBlocks =
      "partial_rotary_factor: 0.5, dense_intermediate_size: 20, shared_intermediate_size: 10, "
      "swiglu_limit: 1.0, moe_layer_freq: [0, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1], "
      "sparse_attention_config: {sparse_attention_freq: [0, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1], "
      "sparse_index_dim: 8, sparse_block_size: 2, sparse_topk_blocks: 3}, ";
  static const std::string kCompressed =
      "head_dim: 8, qk_rope_head_dim: 4, q_lora_rank: 12, o_groups: 2, o_lora_rank: 7, "
      "sliding_window: 3, compress_ratios: [4, 128, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 0], "
      "compress_rate_csa: 2, compress_rate_hca: 5, index_n_heads: 4, index_head_dim: 6, "
      "index_topk: 2, hc_sinkhorn_iters: 3, num_hash_layers: 1, swiglu_limit: 1.0, " +
      kExperts;
  static const std::map<std::string, std::string> kConfigs{
      {"llama", kHeads},
      {"qwen2", kHeads + ", use_sliding_window: true, sliding_window: 5, max_window_layers: 2"},
      {"qwen3", kHeads},
      {"qwen3_moe", kHeads + ", moe_intermediate_size: 10, mlp_only_layers: [1], " + kExperts},
      {"mixtral", kHeads + ", " + kExperts},
      {"minimax_m2", kHeads + ", rotary_dim: 4, " + kExperts},
      {"minimax_m3_vl", kBlocks + kHeads + ", " + kExperts},
      {"deepseek_v4", kCompressed + ", hc_mult: 2"},
      {"deepseek_v4_hybrid", kCompressed + ", hc_mult: 2, moe_intermediate_size: 10"},
      {"deepseek_v3", kLatents + ", n_group: 2, topk_group: 1"},
      {"deepseek_v4_mla", kLatents + ", hc_mult: 2, hc_sinkhorn_iters: 3, num_hash_layers: 2, "
                                     "swiglu_limit: 1.0"}};
  return kConfigs;
}

/// A line of data in which only the last `targets` tokens are targets.
inline std::string sample_line(int64_t number, int64_t length, int64_t targets) {
  const RandomStream stream(number, "sample");
  std::vector<int64_t> ids;
  std::vector<int64_t> labels;
  for (int64_t place = 0; place < length; ++place) {
    ids.push_back(static_cast<int64_t>(stream.bits(place) % 60));
    labels.push_back(place >= length - targets ? ids.back() : -100);
  }
  return Json{{"input_ids", ids}, {"labels", labels}}.dump() + "\n";
}

/// Samples of 3 to 16 tokens, with anything from one target to all.
inline std::string sample_lines(int64_t count) {
  std::string lines;
  for (int64_t number = 0; number < count; ++number) {
    const int64_t length = 3 + (number * 5 % 14);
    lines += sample_line(number, length, 1 + (number * 7 % length));
  }
  return lines;
}

struct TinyRun {
  Recipe recipe;
  std::unique_ptr<Task> task;

  Leg leg(std::optional<int64_t> last_step = std::nullopt) const {
    return {*task, recipe, last_step};
  }
  Capture capture() const { return capture_run({leg()}); }
};

/// Tiny models on generated data, with the settings under which runs can be compared.
class TinyRuns : public ::testing::Test {
 protected:
  Recipe recipe_of(const std::string& family, const Overrides& overrides,
                   Findings& findings) const {
    const std::string yaml = fmt::format(R"(
model:
  config: {{model_type: {}, vocab_size: 64, hidden_size: 16, num_hidden_layers: 4,
            num_attention_heads: 8, intermediate_size: 20, initializer_range: 0.15, {}}}
data: {{train: '{}', seq_length: 16}}
train: {{steps: 5, global_batch: 4}}
optimizer: {{lr: 1e-3, eps: 1e-3}}
)",
                                         family, tiny_configs().at(family), data.string());
    return parse_recipe(yaml, overrides, findings);
  }

  TinyRun prepare(const std::string& family, const Overrides& overrides, int ranks) const {
    Findings findings;
    TinyRun run{recipe_of(family, overrides, findings)};
    run.task = prepare_task(run.recipe, ranks, Purpose::training, findings);
    return run;
  }

  static Comparison compare(const TinyRun& run, const Capture& reference,
                            const Capture& candidate) {
    return compare_runs(reference, candidate, run.task->plan().model, run.recipe.optimizer);
  }

  static ::testing::AssertionResult matches(const Comparison& comparison) {
    if (const auto failure = comparison.first_failure()) {
      return ::testing::AssertionFailure() << to_string(*failure);
    }
    if (comparison.near_tie) return ::testing::AssertionFailure() << "a near tie; use another seed";
    return ::testing::AssertionSuccess();
  }

  /// Whether the run with `layout` on `ranks` ranks matches the one without on one rank.
  ::testing::AssertionResult matches_one_rank(const std::string& family, const Overrides& common,
                                              const Overrides& layout, int ranks) const {
    const TinyRun reference = prepare(family, common, 1);
    const Capture candidate = prepare(family, common + layout, ranks).capture();
    return matches(compare(reference, reference.capture(), candidate));
  }

  std::string data_override(const std::string& key, const std::string& lines) {
    const Path file = scratch.write(fmt::format("data-{}.jsonl", ++files_written), lines);
    return fmt::format("{}={}", key, file.string());
  }

  Scratch scratch;
  ScopedVariable cache{"LOCKSTEP_CACHE", scratch / "cache"};
  Path data = scratch.write("train.jsonl", sample_lines(60));
  int files_written = 0;
};

}  // namespace lockstep::testing
