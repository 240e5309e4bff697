#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "recipe/draft_settings.h"
#include "recipe/node.h"

namespace lockstep {

/// Tells one target from another.
struct TargetIdentity {
  std::string model_type;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t vocabulary = 0;
  std::string ends;  ///< A digest of samples of the embedding, the head and the final norm.
  std::string body;  ///< The same of each layer's attention. Empty for one who has no layers.
  std::string all;   ///< The same of all kinds of matrices, with RoPE and the norms. May be empty.
};

/// What hidden states are states of. It goes with every reply and every dump.
struct StateOrigin {
  TargetIdentity target;
  /// Each counts the layers applied. The last is the target's depth, and gives the teacher.
  std::vector<int64_t> capture_layers;
  FinalState final_state = FinalState::after_norm;
};

Json to_json(const StateOrigin& origin);
/// Throws InputError, which names `source`.
StateOrigin state_origin_from(const Json& json, const std::string& source);

/// Throws Error, which names `source` and both values, unless target and layers are the same.
void verify_origin(const StateOrigin& found, const StateOrigin& expected,
                   const std::string& source);

/// One sample's states.
struct HiddenStates {
  at::Tensor planes;  ///< [tokens, capture layers, width], on the host, in fp32 or bf16.
  FinalState final_state = FinalState::after_norm;
};

}  // namespace lockstep
