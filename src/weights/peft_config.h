#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "plan/adapter.h"
#include "recipe/node.h"

namespace lockstep {

// The files of a PEFT folder.
constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

/// What adapter_config.json says of plain LoRA.
class PeftConfig {
 public:
  /// Throws InputError, which names every feature that is on and not implemented.
  explicit PeftConfig(const Path& file);

  /// For a module or a bare parameter, under `rank_pattern` and `alpha_pattern`.
  int64_t rank_of(const std::string& target) const;
  /// Over the rank it gives the scale, also with `use_rslora`.
  double alpha_of(const std::string& target) const;
  double dropout() const { return dropout_; }

 private:
  using Lookup = std::function<double(const std::string& target)>;

  Lookup rank_;
  Lookup alpha_;
  bool is_rank_stabilised_ = false;
  double dropout_ = 0;
};

/// An adapter_config.json but for its targets.
Json peft_config_of(const std::vector<AdapterSpec>& adapters, double dropout);

}  // namespace lockstep
