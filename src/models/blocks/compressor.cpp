#include "models/blocks/compressor.h"

#include <ATen/ATen.h>

#include <utility>

#include "models/blocks/attention.h"
#include "parallel/collectives.h"

namespace lockstep {

Compressor::Compressor(const Site& site, const CompressorConfig& config, int64_t width,
                       RopeConfig rope)
    : label_(site.scope.full_name("windows")),
      width_(width),
      channels_(config.indexer ? 2 * width : width),
      rope_(std::move(rope)),
      projection_(site.child("projection"), stacked_matrix(site, {channels_, channels_})),
      position_bias_(site.scope.declare({.name = "position_bias",
                                         .shape = {config.rate, channels_},
                                         .storage = Storage::fp32,
                                         .kind = site.kind})),
      norm_(site.child("norm"), width, site.model.norm_eps) {}

at::Tensor Compressor::operator()(const at::Tensor& x, const EntryLayout& layout,
                                  const ForwardContext& context) const {
  const at::Tensor gathered =
      gather_rows(projection_(x, context), context.along(Axis::tensor), label_);
  const at::Tensor pooled = layout.pool(for_all_tokens(gathered, context, label_),
                                        context.weight(position_bias_), width_);
  ops::Rotation rotation = context.rotation_at(rope_, layout.positions());
  rotation.first_channel = width_ - rope_.width();
  return ops::rope(norm_(pooled, context).unsqueeze(1), rotation);
}

}  // namespace lockstep
