#include "optim/newton_schulz.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "ops/multiply.h"
#include "ops/shape_only.h"
#include "optim/muon_plan.h"

namespace lockstep {
namespace {

/// [batch, 1, 1] in fp32. Row by row, because one long fp32 sum would lose its small terms.
at::Tensor frobenius_norms(const at::Tensor& batch) {
  const at::Tensor of_rows = at::linalg_vector_norm(batch, 2, {2}, /*keepdim=*/true, at::kFloat);
  return at::linalg_vector_norm(of_rows, 2, {1}, /*keepdim=*/true);
}

/// X ← aX + (bA + cA²)X with A = XXᵀ; for a tall X its mirror image, where A is the smaller XᵀX.
at::Tensor iterate(const at::Tensor& x, const NewtonSchulzPhase& phase) {
  const auto [a, b, c] = phase.coefficients;
  const bool is_tall = x.size(1) > x.size(2);
  constexpr auto kSymmetric = ops::Symmetry::symmetric;
  const at::Tensor wide = is_tall ? x.mT() : x;
  const at::Tensor gram =
      ops::batched_product({.left = wide, .right = wide.mT(), .symmetry = kSymmetric});
  const at::Tensor polynomial = ops::batched_product({gram, gram, c, gram, b, kSymmetric});
  return ops::batched_product({is_tall ? x : polynomial, is_tall ? polynomial : x, 1, x, a});
}

std::pair<int64_t, int64_t> matrix_shape(const at::Tensor& piece) {
  return {piece.size(0) * piece.size(1), piece.size(2)};
}

void orthogonalise_batch(std::span<const at::Tensor> pieces, const MuonSettings& settings) {
  constexpr double kEpsilon = 1e-7;
  const auto [rows, columns] = matrix_shape(pieces.front());
  at::Tensor x = at::empty({std::ssize(pieces), rows, columns}, pieces.front().options());
  for (int64_t index = 0; const at::Tensor& piece : pieces) x[index++].view_as(piece).copy_(piece);
  x.div_(frobenius_norms(x).add_(kEpsilon));
  for (const NewtonSchulzPhase& phase : settings.schedule) {
    for (int64_t step = 0; step < phase.steps; ++step) x = iterate(x, phase);
  }
  x.mul_(settings.matched_rms * std::sqrt(static_cast<double>(std::max(rows, columns))));
  for (int64_t index = 0; const at::Tensor& piece : pieces) piece.copy_(x[index++].view_as(piece));
}

/// On a CPU, small matrices go through all iterations a few at a time, and so stay in its cache.
size_t batch_size(const at::Tensor& piece, int64_t most_elements) {
  constexpr int64_t kCachedElements = int64_t{1} << 18;
  if (ops::is_for_cpu(piece) && 2 * piece.numel() <= kCachedElements) {
    most_elements = std::min(most_elements, kCachedElements);
  }
  return std::max<int64_t>(1, most_elements / piece.numel());
}

}  // namespace

void orthogonalise(const std::vector<at::Tensor>& pieces, const MuonSettings& settings,
                   Precision precision) {
  std::map<std::pair<int64_t, int64_t>, std::vector<at::Tensor>> by_shape;
  for (const at::Tensor& piece : pieces) by_shape[matrix_shape(piece)].push_back(piece);
  const int64_t cap = elements_within(settings.newton_schulz_gb, precision);
  for (const auto& [shape, alike] : by_shape) {
    const size_t batch = batch_size(alike.front(), cap);
    for (size_t first = 0; first < alike.size(); first += batch) {
      const size_t count = std::min(batch, alike.size() - first);
      orthogonalise_batch(std::span(alike).subspan(first, count), settings);
    }
  }
}

}  // namespace lockstep
