#include "models/families/family.h"

namespace lockstep {

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies{
      {"llama", "LlamaForCausalLM", read_llama},
      {"qwen2", "Qwen2ForCausalLM", read_qwen2},
      {"qwen3", "Qwen3ForCausalLM", read_qwen3},
      {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
      {"mixtral", "MixtralForCausalLM", read_mixtral, ExpertNames::numbered},
      {"minimax_m2", "MiniMaxM2ForCausalLM", read_minimax_m2, ExpertNames::numbered},
      {"deepseek_v3", "DeepseekV3ForCausalLM", read_deepseek_v3},
      {"deepseek_v4_mla", "DeepseekV4MlaForCausalLM", read_deepseek_v4_mla},
  };
  return kFamilies;
}

}  // namespace lockstep
