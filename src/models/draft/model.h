#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "models/draft/config.h"
#include "ops/attention.h"
#include "ops/weight.h"
#include "plan/declarations.h"
#include "plan/range.h"
#include "weights/name_map.h"

namespace lockstep {

using WeightLookup = std::function<const ops::Weight&(ParamId)>;

/// Each is [tokens, kv heads, head width]. The keys are rotated.
struct KeysAndValues {
  at::Tensor k;
  at::Tensor v;
};

/// What the slots of some blocks, laid end to end, see.
struct BlockSight {
  ops::Rotation rotation;
  std::shared_ptr<const ops::KeyRanges> context;
  std::shared_ptr<const ops::KeyRanges> own_block;
};

/// The draft's parameters and mathematics, for training and for decoding. It holds no tensors. The
/// embedding before it and the head after it are the target's.
class DraftModel {
 public:
  /// Adds its units: the fusion, the numbered layers, and the final norm.
  DraftModel(DraftConfig config, Declarations& declarations);

  const DraftConfig& config() const { return config_; }
  /// How model files name its parameters.
  const NameMap& names() const { return names_; }

  ops::Rotation rotation_at(const std::vector<int64_t>& positions, at::Device device) const;
  /// Each block is given by its context: the rows from its sample's first up to, but without, its
  /// anchor's, which would give the answer away.
  BlockSight sight_of(const std::vector<Range>& contexts, int64_t slots, at::Device device) const;

  /// [tokens, taps × width] → the context [tokens, width], which every layer reads.
  at::Tensor fuse(const at::Tensor& tapped, const WeightLookup& weights) const;
  KeysAndValues keys_and_values(int64_t layer, const at::Tensor& rows,
                                const ops::Rotation& rotation, const WeightLookup& weights) const;
  /// x is [blocks × block size, width].
  at::Tensor apply_layer(int64_t layer, const at::Tensor& x, const KeysAndValues& context,
                         const BlockSight& sight, const WeightLookup& weights) const;
  at::Tensor normalise(const at::Tensor& x, const WeightLookup& weights) const;

 private:
  struct Layer {
    ParamId attention_norm, q, kv, q_norm, k_norm, output, mlp_norm, gate_up, down;
  };

  Layer declare_layer(const Scope& scope, int64_t index);
  /// `modules` are the names in model files, one for each part of the rows.
  ParamId declare_matrix(const Scope& scope, const std::string& name, int64_t rows_of_a_part,
                         int64_t columns, std::vector<std::string> modules);
  ParamId declare_norm(const Scope& scope, const std::string& name, int64_t width,
                       const std::string& module);

  DraftConfig config_;
  NameMap names_;
  ParamId fusion_ = 0;
  ParamId fusion_norm_ = 0;
  std::vector<Layer> layers_;
  ParamId final_norm_ = 0;
};

}  // namespace lockstep
