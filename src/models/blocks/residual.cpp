#include "models/blocks/residual.h"

#include <ATen/ATen.h>

#include <cmath>
#include <utility>

#include "models/blocks/projection.h"
#include "ops/autograd.h"

namespace lockstep {
namespace {

constexpr const char* kWrite = "stream_write";
constexpr const char* kMix = "stream_mix";

ParamSpec mixer_matrix(const Site& site, int64_t rows, int64_t streams) {
  ParamSpec spec = whole_matrix(site, rows, streams * site.model.width);
  spec.name = "projection.weight";
  spec.storage = Storage::fp32;
  return spec;
}

ParamSpec listed_vector(std::string name, std::vector<float> values) {
  const int64_t size = std::ssize(values);
  return {.name = std::move(name),
          .shape = {size},
          .init = ConstantInit{std::move(values)},
          .storage = Storage::fp32};
}

/// Reads a quarter of each stream, writes in full to each, and mixes hardly at all.
std::vector<float> initial_biases(int64_t streams) {
  std::vector<float> biases(streams, -std::log(3.0F));
  biases.insert(biases.end(), streams, 0);
  for (int64_t from = 0; from < streams; ++from) {
    for (int64_t to = 0; to < streams; ++to) biases.push_back(from == to ? 0 : -5);
  }
  return biases;
}

}  // namespace

StreamMixer::StreamMixer(const Site& site, const HyperConfig& config, std::vector<float> biases,
                         std::vector<float> scales)
    : options_(config.options),
      projection_(site.scope.declare(mixer_matrix(site, std::ssize(biases), config.streams))),
      bias_(site.scope.declare(listed_vector("bias", std::move(biases)))),
      scale_(site.scope.declare(listed_vector("scale", std::move(scales)))) {}

ops::HyperWeights StreamMixer::weights(const ForwardContext& context) const {
  return {context.weight(projection_), context.weight(bias_), context.weight(scale_)};
}

Residual::Residual(const Site& site)
    : dropout_purpose_(site.scope.full_name("dropout")),
      dropout_(site.model.hidden_dropout),
      activation_(site.activation_of({Module::residual})) {
  if (const std::optional<HyperConfig>& hyper = site.model.hyper) {
    mixer_.emplace(site, *hyper, initial_biases(hyper->streams), std::vector<float>(3, 0.01F));
  }
}

at::Tensor Residual::read(Flow& flow, const ForwardContext& context) const {
  const at::Tensor& hidden = flow.bundle.at(kHidden);
  if (!mixer_) return hidden;
  const auto mix = [&mixer = *mixer_, &context](const ops::Tensors& streams) {
    const ops::HyperRead mixed =
        ops::hyper_read(streams[0], mixer.weights(context), mixer.options());
    return ops::Tensors{mixed.input, mixed.write, mixed.mix};
  };
  // The alias sums the mixing's gradients before they meet the others, as a recompute does.
  const ops::Tensors mixed =
      activation_ == ops::Activation::kept ? mix({hidden.alias()}) : ops::recomputed({hidden}, mix);
  flow.bundle[kWrite] = mixed[1];
  flow.bundle[kMix] = mixed[2];
  return mixed[0];
}

void Residual::write(const at::Tensor& output, Flow& flow, const ForwardContext& context) const {
  const at::Tensor addend =
      ops::dropout(output, context.dropout(dropout_, dropout_purpose_, Tokens::local));
  at::Tensor& hidden = flow.bundle.at(kHidden);
  hidden = mixer_ ? ops::hyper_write(hidden, addend, flow.take(kWrite), flow.take(kMix))
                  : hidden + addend;
}

at::Tensor open_streams(const at::Tensor& x, const std::optional<HyperConfig>& hyper) {
  return hyper ? x.unsqueeze(1).expand({-1, hyper->streams, -1}).contiguous() : x;
}

}  // namespace lockstep
