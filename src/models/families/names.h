#pragma once

#include <string>
#include <vector>

#include "models/config.h"
#include "models/families/name_section.h"
#include "weights/name_map.h"

// The tensor names of each family: the published ones, then those of transformers where they
// differ.

namespace lockstep {

/// A Hugging Face decoder whose experts are named like mlp.experts.N.gate_proj.
NameMap decoder_names(const ModelConfig& config);
/// One whose experts are named like block_sparse_moe.experts.N.w1.
NameMap numbered_expert_names(const ModelConfig& config);
NameMap minimax_m3_names(const ModelConfig& config);
NameMap deepseek_v4_names(const ModelConfig& config);

// What several of them share.
void add_head(NameMap& map, const ModelConfig& config, const std::vector<std::string>& names);
void add_grouped_attention(const NameSection& attention);
void add_numbered_expert_stacks(const NameSection& moe);
void add_stream_mixer(const NameSection& mixer);
void add_mtp_inputs(const NameSection& mtp);

}  // namespace lockstep
