#pragma once

#include <cstdint>

#include "models/config.h"
#include "weights/name_map.h"

namespace lockstep {

/// The two ways in which published checkpoints name a mixture of experts.
enum class ExpertNames : uint8_t {
  projections,  ///< mlp.experts.N.gate_proj
  numbered,     ///< block_sparse_moe.experts.N.w1
};

/// The tensor names of a Hugging Face decoder: the published ones, then those of transformers'
/// modules where they differ.
NameMap decoder_names(const ModelConfig& config, ExpertNames experts);

}  // namespace lockstep
