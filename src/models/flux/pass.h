#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include "models/flux/config.h"
#include "ops/rope.h"
#include "parallel/groups.h"
#include "parallel/store.h"
#include "recipe/flux_settings.h"

namespace lockstep::flux {

/// The tokens of one sample: its text, and then its image row by row.
struct Sequence {
  explicit Sequence(const FluxSettings& settings);

  int64_t image() const { return rows * columns; }
  int64_t joint() const { return text + image(); }
  Range text_tokens() const { return {0, text}; }
  Range image_tokens() const { return {text, joint()}; }

  int64_t text;
  int64_t rows;
  int64_t columns;
};

/// For the joint sequence, on the host.
ops::Rotation rotation_of(const Config& config, const Sequence& sequence);

/// All that blocks see of one rank and one micro-batch. It lives until the backward pass has ended.
///
/// Activations are [tokens, samples, width]. Between blocks each tensor rank has a share of the
/// tokens. The shares are equal, so the last ones may end in padding, which reaches no real token
/// and gets no gradient.
class Pass {
 public:
  Pass(const ParamStore& store, const Groups& groups, const Sequence& sequence, int64_t samples,
       const ops::Rotation& rotation);

  const ops::Weight& weight(ParamId id) const { return store_.weight(id); }
  Group& tensor_group() const { return tensor_group_; }
  const Sequence& sequence() const { return sequence_; }
  int64_t samples() const { return samples_; }

  int64_t share_size(int64_t tokens) const;
  at::Tensor share_of(const at::Tensor& whole) const;
  /// All `tokens`, from each rank's share.
  at::Tensor gather(const at::Tensor& share, int64_t tokens, const std::string& label) const;
  /// This rank's share of the sum of the ranks' addends.
  at::Tensor scatter(const at::Tensor& addend, const std::string& label) const;
  /// The image tokens in this rank's share, which may be none.
  Range own_image_tokens() const;

  /// For some tokens of the joint sequence.
  ops::Rotation rotation(const Range& tokens) const;

  /// Lets each query see all keys of its sample. Takes [tokens, samples · heads, head width], in
  /// which the samples are just further heads, and returns [queries, samples, all channels].
  at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) const;

 private:
  at::Tensor padded(const at::Tensor& whole) const;

  const ParamStore& store_;
  Group& tensor_group_;
  Sequence sequence_;
  int64_t samples_;
  ops::Rotation rotation_;
};

}  // namespace lockstep::flux
