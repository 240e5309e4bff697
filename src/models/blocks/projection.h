#pragma once

#include <optional>
#include <vector>

#include "models/blocks/adapters.h"
#include "models/blocks/block.h"

namespace lockstep {

enum class Bias : uint8_t { none, added };

constexpr Bias bias_if(bool has_bias) { return has_bias ? Bias::added : Bias::none; }

/// A matrix [rows, columns] with random initial values, which every tensor rank holds whole.
ParamSpec whole_matrix(const Site& site, int64_t rows, int64_t columns);

/// Several such maps from the model's width, one under another.
ParamSpec stacked_matrix(const Site& site, std::vector<int64_t> parts);

/// Each tensor rank holds its part of every segment of the rows, and computes those outputs.
ParamSpec row_split_matrix(const Site& site, std::vector<Segment> rows, int64_t columns);

/// Each tensor rank holds its part of the columns, and computes an addend of the output.
ParamSpec column_split_matrix(const Site& site, int64_t rows, Segment columns);

/// x · weightᵀ + bias. Split by columns, it takes the context tokens and sums the ranks' addends
/// into the local ones; otherwise it keeps the tokens that it is given.
class Projection {
 public:
  Projection(const Site& site, const ParamSpec& weight, Bias bias = Bias::none);

  at::Tensor operator()(const at::Tensor& x, const ForwardContext& context) const;

  /// The same for x = swiglu(gate_up), in one operation.
  at::Tensor of_swiglu(const at::Tensor& gate_up, const ops::SwigluOptions& options,
                       const ForwardContext& context) const;

  ParamId weight() const { return weight_; }
  std::optional<ParamId> bias() const { return bias_; }

 private:
  at::Tensor finish(const at::Tensor& product, const ForwardContext& context) const;

  std::string label_;
  Split::Along split_;
  ParamId weight_;
  Adapters adapters_;
  std::optional<ParamId> bias_;
};

}  // namespace lockstep
