#pragma once

#include <optional>
#include <string>

#include "models/blocks/block.h"
#include "ops/hyper_connection.h"

namespace lockstep {

/// The parameters that turn a token's residual streams into mixing weights.
class StreamMixer {
 public:
  /// There is one mixing weight for each of `biases`, which are its initial values.
  StreamMixer(const Site& site, const HyperConfig& config, std::vector<float> biases,
              std::vector<float> scales);

  ops::HyperWeights weights(const ForwardContext& context) const;
  const ops::HyperOptions& options() const { return options_; }

 private:
  ops::HyperOptions options_;
  ParamId projection_;
  ParamId bias_;
  ParamId scale_;
};

/// How a sublayer reads kHidden and adds to it: a plain sum, or hyper-connections.
class Residual {
 public:
  explicit Residual(const Site& site);

  /// The sublayer's input. What write() needs stays in the bundle.
  at::Tensor read(Flow& flow, const ForwardContext& context) const;
  void write(const at::Tensor& output, Flow& flow, const ForwardContext& context) const;

 private:
  std::string dropout_purpose_;
  double dropout_;
  ops::Activation activation_;
  std::optional<StreamMixer> mixer_;
};

/// The first kHidden: x [tokens, width] itself, or a copy of it for each stream.
at::Tensor open_streams(const at::Tensor& x, const std::optional<HyperConfig>& hyper);

}  // namespace lockstep
