#pragma once

#include <cstdint>

#include "ops/backend.h"
#include "ops/weight.h"

// Manifold-constrained hyper-connections: a token has n residual streams, [tokens, n, width].
// All weights are fp32, and all mixing is computed in fp32.

namespace lockstep::ops {

struct HyperWeights {
  const Weight& projection;  ///< [2n + n², n·width]; for a collapse [n, n·width]
  const Weight& bias;        ///< [2n + n²]; for a collapse [n]
  const Weight& scale;       ///< [3]: for read, write and mix; for a collapse [1]
};

struct HyperOptions {
  double norm_eps = 1e-6;  ///< Of the weightless RMSNorm over the flattened streams.
  double mix_eps = 1e-6;
  int64_t sinkhorn_iterations = 20;  ///< 0 acts as 1.
};

struct HyperRead {
  at::Tensor input;  ///< [tokens, width] in the streams' dtype: what the sublayer sees
  at::Tensor write;  ///< fp32 [tokens, n]: how much of its output each stream takes
  at::Tensor mix;    ///< fp32 [tokens, n, n]: from stream i to stream j
};

HyperRead hyper_read(const at::Tensor& streams, const HyperWeights& weights,
                     const HyperOptions& options, Backend backend = Backend::tuned);

/// New stream j = write[j]·output + Σᵢ mix[i, j]·streams[i].
at::Tensor hyper_write(const at::Tensor& streams, const at::Tensor& output, const at::Tensor& write,
                       const at::Tensor& mix, Backend backend = Backend::tuned);

/// The learned sum of the streams: [tokens, width].
at::Tensor hyper_collapse(const at::Tensor& streams, const HyperWeights& weights,
                          const HyperOptions& options, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
