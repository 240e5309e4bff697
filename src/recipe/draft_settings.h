#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "recipe/node.h"

// The sections of a recipe that only `task: dflash` reads.

namespace lockstep {

enum class StateSupply : uint8_t { online, offline, stream };
enum class SlotWeights : uint8_t { dpace, decay };
/// Where the target's last hidden state is taken.
enum class FinalState : uint8_t { before_norm, after_norm };

struct DraftSettings {
  std::optional<std::string> from;  ///< An exported draft to start from.
  int64_t layers = 5;
  // Unset, these five are the target's.
  std::optional<int64_t> heads;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_dim;
  std::optional<int64_t> intermediate_size;
  std::optional<double> rope_theta;
  std::optional<int64_t> window;
  int64_t block_size = 8;
  int64_t anchors = 512;
  std::optional<int64_t> mask_token;
  bool distill = true;
  SlotWeights weights = SlotWeights::dpace;
  double dpace_alpha = 0.5;
  double decay = 4;
  StateSupply states = StateSupply::online;
  std::optional<std::vector<int64_t>> capture_layers;  ///< Only compared with the derived ones.
  std::optional<std::string> dump;
  std::optional<FinalState> dump_final_state;
  std::optional<int64_t> max_samples;
  Node export_rope_scaling;
};

/// How trainers and replicas find each other.
struct StreamSettings {
  std::optional<std::string> folder;  ///< Unset: `replicas` in the run's output.
  std::vector<std::string> replicas;  ///< HOST:PORT, besides those announced in the folder.
  int64_t prefetch = 4;
  int64_t timeout_seconds = 600;
};

struct ServeSettings {
  int64_t tensor = 1;
  int64_t expert = 1;
  int64_t slots = 16;
  std::optional<int64_t> max_tokens;  ///< Unset: data.seq_length.
  std::string listen = "127.0.0.1";   ///< HOST or HOST:PORT.
};

}  // namespace lockstep
