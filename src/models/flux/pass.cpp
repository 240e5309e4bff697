#include "models/flux/pass.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "ops/attention_output.h"
#include "ops/upload.h"
#include "parallel/collectives.h"
#include "plan/degrees.h"

namespace lockstep::flux {

Sequence::Sequence(const FluxSettings& settings)
    : text(settings.text_tokens),
      rows(settings.latent_size[0] / kPatchSide),
      columns(settings.latent_size[1] / kPatchSide) {}

ops::Rotation rotation_of(const Config& config, const Sequence& sequence) {
  constexpr double kBase = 10'000;
  const at::Tensor tokens = at::arange(sequence.image(), at::kDouble);
  const std::array positions{at::zeros_like(tokens), tokens.div(sequence.columns, "floor"),
                             tokens.remainder(sequence.columns)};
  std::vector<at::Tensor> axes;
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    const int64_t width = config.rope_widths[axis];
    const at::Tensor exponents = at::arange(0, width, 2, at::kDouble) / -width;
    axes.push_back(at::outer(positions[axis], at::pow(kBase, exponents)));
  }
  // All text tokens are at position 0 on every axis.
  const at::Tensor angles = at::constant_pad_nd(at::cat(axes, 1), {0, 0, sequence.text, 0});
  return {angles.cos().to(at::kFloat), angles.sin().to(at::kFloat), ops::RopePairs::adjacent};
}

Pass::Pass(const ParamStore& store, const Groups& groups, const Sequence& sequence, int64_t samples,
           const ops::Rotation& rotation)
    : store_(store),
      tensor_group_(groups.along(Axis::tensor)),
      sequence_(sequence),
      samples_(samples),
      rotation_{ops::upload(rotation.cos, groups.device()),
                ops::upload(rotation.sin, groups.device()), rotation.pairing} {}

int64_t Pass::share_size(int64_t tokens) const { return divide_up(tokens, tensor_group_.size()); }

at::Tensor Pass::padded(const at::Tensor& whole) const {
  const int64_t missing = (share_size(whole.size(0)) * tensor_group_.size()) - whole.size(0);
  if (missing == 0) return whole;
  return at::cat({whole, at::zeros({missing, whole.size(1), whole.size(2)}, whole.options())});
}

at::Tensor Pass::share_of(const at::Tensor& whole) const {
  if (tensor_group_.size() == 1) return whole;
  const int64_t size = share_size(whole.size(0));
  // A view would keep all tokens alive.
  return padded(whole).narrow(0, tensor_group_.rank() * size, size).clone();
}

at::Tensor Pass::gather(const at::Tensor& share, int64_t tokens, const std::string& label) const {
  const at::Tensor whole = gather_rows(share, tensor_group_, label);
  return whole.size(0) == tokens ? whole : whole.narrow(0, 0, tokens);
}

at::Tensor Pass::scatter(const at::Tensor& addend, const std::string& label) const {
  return scatter_sum(padded(addend), tensor_group_, label);
}

Range Pass::own_image_tokens() const {
  const int64_t size = share_size(sequence_.image());
  const auto start = [&](int rank) { return std::min(rank * size, sequence_.image()); };
  return {start(tensor_group_.rank()), start(tensor_group_.rank() + 1)};
}

ops::Rotation Pass::rotation(const Range& tokens) const {
  return {rotation_.cos.slice(0, tokens.begin, tokens.end),
          rotation_.sin.slice(0, tokens.begin, tokens.end), rotation_.pairing};
}

at::Tensor Pass::attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) const {
  ops::KeyRanges all_keys{.begin = std::vector<int32_t>(q.size(0), 0),
                          .end = std::vector<int32_t>(q.size(0), static_cast<int32_t>(k.size(0)))};
  const ops::AttentionOptions options{.mask = std::make_shared<ops::KeyRanges>(std::move(all_keys)),
                                      .scale = 1 / std::sqrt(static_cast<double>(q.size(2)))};
  return ops::attention_output(q, k, v, options).view({q.size(0), samples_, -1});
}

}  // namespace lockstep::flux
