#pragma once

#include <cstdint>
#include <vector>

#include "dialects/translation.h"

// The parts of the model section. Each runs after the keys with one name in both formats are
// copied.

namespace lockstep::mindformers {

/// The source's `model_type`, which decides its defaults.
enum class Family : uint8_t { deepseek_v3, deepseek_v4 };

enum class AttentionKind : uint8_t { latent, hybrid };

/// The compression ratio of the layers that have an indexer.
constexpr int kIndexedRatio = 4;

AttentionKind read_attention_kind(Translation& translation, Family family);
void translate_latent_attention(Translation& translation, Family family);
void translate_hybrid_attention(Translation& translation);
void translate_experts(Translation& translation, Family family);

/// Each layer's, as translated and overridden. Empty under latent attention.
std::vector<Json> compress_ratios(Translation& translation);

/// The width of the shared experts' one MLP, unless the source gives another.
int64_t default_shared_width(Translation& translation);

}  // namespace lockstep::mindformers
