#pragma once

#include <optional>

#include "models/blocks/block.h"

namespace lockstep {

/// A matrix with a row for each token. The tensor ranks split the vocabulary as evenly as it
/// allows, so there are no padding rows.
class TokenTable {
 public:
  explicit TokenTable(const Site& site);

  /// The same table, for use in another unit.
  TokenTable shared_with(const Site& site) const;

  ParamId weight() const { return weight_; }
  int64_t vocabulary() const { return rows_.granules; }
  int64_t first_row(const Group& tensor) const;

  /// The local tokens' rows, given the context tokens' ids on the host.
  at::Tensor look_up(const at::Tensor& ids, const ForwardContext& context) const;

 private:
  Segment rows_;
  std::optional<int64_t> padding_token_;
  ParamId weight_;
};

/// The first unit, which makes kHidden.
class Embedding final : public Segmented {
 public:
  explicit Embedding(const Site& site);

  const TokenTable& table() const { return table_; }
  void forward(int segment, Flow& flow, const ForwardContext& context) const override;

 private:
  TokenTable table_;
  double dropout_;
  std::optional<HyperConfig> hyper_;
};

}  // namespace lockstep
