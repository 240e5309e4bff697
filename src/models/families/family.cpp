#include "models/families/family.h"

namespace lockstep {

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies{
      {"llama", "LlamaForCausalLM", read_llama},
      {"qwen2", "Qwen2ForCausalLM", read_qwen2},
      {"qwen3", "Qwen3ForCausalLM", read_qwen3},
      {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
      {"mixtral", "MixtralForCausalLM", read_mixtral, numbered_expert_names},
      {"minimax_m2", "MiniMaxM2ForCausalLM", read_minimax_m2, numbered_expert_names},
      {"minimax_m3_vl", "MiniMaxM3SparseForConditionalGeneration", read_minimax_m3,
       minimax_m3_names, nest_m3_text_keys},
      {"deepseek_v3", "DeepseekV3ForCausalLM", read_deepseek_v3},
      {"deepseek_v4", "DeepseekV4ForCausalLM", read_deepseek_v4, deepseek_v4_names},
      {"deepseek_v4_mla", "DeepseekV4MlaForCausalLM", read_deepseek_v4_mla},
      {"deepseek_v4_hybrid", "DeepseekV4HybridForCausalLM", read_deepseek_v4_hybrid,
       deepseek_v4_names},
  };
  return kFamilies;
}

}  // namespace lockstep
