#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"
#include "base/finding.h"
#include "weights/account.h"
#include "weights/megatron/files.h"

namespace lockstep {

enum class ModelFormat : uint8_t { hugging_face, lockstep, megatron, megatron_legacy };

/// As `--to` spells it.
std::string_view name_of(ModelFormat format);

struct ConversionRequest {
  std::string source;  ///< A folder, or a model's name on the Hub.
  Path destination;
  ModelFormat format = ModelFormat::hugging_face;
  std::optional<Path> config;
  MegatronLayout layout;
  /// Unset: local for grouped attention in torch_dist, and otherwise Transformer Engine.
  std::optional<MegatronLayers> layers;
  std::optional<at::ScalarType> dtype;  ///< E4M3 means block FP8. Unset: each tensor's own.
  std::optional<Path> adapter;
  std::optional<Path> tokenizer;
};

struct ConversionReport {
  std::string family;
  Path source;  ///< The checkpoint that was chosen, if a run was named.
  Path destination;
  ModelFormat format = ModelFormat::hugging_face;
  Json layout;
  int64_t bytes = 0;
  Account account;
  int64_t adapter_tensors = 0;
  bool has_tokenizer = false;
  Findings findings;
};

/// Told the share that is done, and the bytes of the whole. It may throw, to cancel.
using ProgressListener = std::function<void(double share, int64_t bytes)>;

/// Streams a model from one format to another. If it throws, it leaves nothing behind.
ConversionReport convert_model(const ConversionRequest& request,
                               const ProgressListener& listener = {});

std::string to_text(const ConversionReport& report);
Json to_json(const ConversionReport& report);

/// A line for each fate that an entry has.
std::string to_text(const Account& account);
Json to_json(const Account& account);

/// "tensor 2, pipeline 4"
std::string layout_in_words(const Json& layout);

}  // namespace lockstep
