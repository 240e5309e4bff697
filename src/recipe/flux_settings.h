#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

// The sections of a recipe that only `task: flux` reads.

namespace lockstep {

enum class TimestepSampling : uint8_t { uniform, logit_normal };
enum class LatentMode : uint8_t { resample, presampled };
enum class EvalTimesteps : uint8_t { dataset, equidistant };

struct FluxSettings {
  std::array<int64_t, 2> latent_size{32, 32};  ///< Height and width; a token is 2 × 2 of them.
  int64_t text_tokens = 256;
  LatentMode latents = LatentMode::resample;
  double vae_scale = 0.3611;
  double vae_shift = 0.1159;
  TimestepSampling timesteps = TimestepSampling::uniform;
  double prompt_dropout = 0.1;
  std::optional<std::string> empty_encodings;  ///< Unset: inside or beside the data.
  std::optional<EvalTimesteps> eval_timesteps;
};

/// What is unset here is read from MLPerf's environment variables.
struct MlperfSettings {
  bool enabled = false;
  std::optional<std::string> log;
  std::optional<std::string> org;
  std::optional<std::string> division;
  std::optional<std::string> platform;
  std::optional<std::string> linear_precision;
  std::optional<std::string> attention_precision;
  std::optional<std::string> communication_precision;
  std::optional<bool> clear_caches;
  std::optional<std::string> config_filename;
  int64_t warmup_steps = 0;  ///< On synthetic data, before the clock starts.
};

}  // namespace lockstep
