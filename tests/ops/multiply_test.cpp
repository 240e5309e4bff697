#include "ops/multiply.h"

#include <limits>
#include <random>

#include "ops/blocked_product.h"
#include "ops/compare.h"

namespace lockstep::ops {
namespace {

at::Tensor in_fp64(const Product& product) {
  at::Tensor result =
      product.alpha * at::matmul(product.left.to(at::kDouble), product.right.to(at::kDouble));
  if (!product.addend.defined()) return result;
  return result + (product.beta * product.addend.to(at::kDouble));
}

/// The matrices as part of wider rows of NaN, which nothing may read or overwrite.
at::Tensor among_nans(const at::Tensor& matrices) {
  const at::Tensor padded = at::pad(matrices, {3, 2}, "constant", std::nan(""));
  return padded.narrow(-1, 3, matrices.size(-1));
}

at::Tensor blocked_result(const Product& product, int threads) {
  const ThreadCount count(threads);
  const int64_t columns = product.right.size(2);
  const at::Tensor wider = at::full({product.left.size(0), product.left.size(1), columns + 5},
                                    std::numeric_limits<float>::quiet_NaN());
  const at::Tensor out = wider.narrow(2, 3, columns);
  cpu::blocked_product(product, out);
  EXPECT_EQ(wider.isnan().sum().item<int64_t>(), wider.numel() - out.numel());
  return out;
}

void expect_blocked_product_matches(const Product& product) {
  SCOPED_TRACE(testing::Message() << product.left.sizes() << product.left.strides() << " by "
                                  << product.right.sizes() << product.right.strides());
  const at::Tensor expected = in_fp64(product);
  on_each_instruction_set([&] {
    const at::Tensor result = blocked_result(product, 1);
    EXPECT_TRUE(is_close(result, expected, 1e-5));
    EXPECT_TRUE(blocked_result(product, 3).equal(result));
  });
}

class Multiply : public InEachDtype {
 protected:
  /// Stored by rows or by columns.
  at::Tensor factor(int64_t matrices, int64_t rows, int64_t columns) {
    if (draws_() % 2 == 0) return among_nans(activation({matrices, rows, columns}));
    return among_nans(activation({matrices, columns, rows})).mT();
  }

  /// Around the sizes of registers, strips, panels and blocks.
  int64_t size() {
    const std::vector<int64_t> sizes{1, 2, 5, 6, 7, 16, 17, 31, 33, 64, 97, 255, 257, 530};
    return sizes[draws_() % sizes.size()];
  }

 private:
  std::mt19937 draws_{7};  // NOLINT(bugprone-random-generator-seed): the test must repeat
};

TEST_IN_EACH_DTYPE(Multiply);

TEST_P(Multiply, BlocksMatchForEveryShapeAndStorageOnAnyThreads) {
  for (int draw = 0; draw < 60; ++draw) {
    const int64_t matrices = 1 + (draw % 2);
    const int64_t rows = size();
    const int64_t depth = size();
    const int64_t columns = size();
    Product product{factor(matrices, rows, depth), factor(matrices, depth, columns)};
    if (draw % 3 == 0) {
      product.alpha = 2;
      product.addend = among_nans(at::randn({matrices, rows, columns}));
      product.beta = -0.5;
    }
    expect_blocked_product_matches(product);
  }
}

TEST_P(Multiply, HalfOfASymmetricResultGivesAllOfIt) {
  for (const int64_t rows : {1, 3, 4, 19, 128, 301}) {
    const at::Tensor x = factor(2, rows, size());
    const at::Tensor half = at::randn({2, rows, rows});
    expect_blocked_product_matches({x, x.mT(), 3, half + half.mT(), 2, Symmetry::symmetric});
  }
}

TEST_P(Multiply, AddsToFp32Sums) {
  for (const int64_t depth : {0, 1, 300}) {
    const at::Tensor left = activation({depth, 20}).t();
    const at::Tensor right = activation({depth, 2 * 35}).slice(1, 0, std::nullopt, 2);
    const at::Tensor sums = at::randn({20, 35});
    const at::Tensor expected = in_fp64({.left = left, .right = right, .addend = sums});
    add_product(left, right, sums);
    EXPECT_TRUE(is_close(sums, expected, 1e-6));
  }
}

TEST_P(Multiply, BatchesKeepTheirDtype) {
  const at::Tensor left = activation({3, 5, 7});
  const at::Tensor right = activation({3, 4, 7}).mT();
  const double tolerance = GetParam() == at::kFloat ? 1e-6 : 4e-3;
  for (const Product& product :
       {Product{left, right}, {left, right, 2, activation({3, 5, 4}), -4}}) {
    const at::Tensor result = batched_product(product);
    EXPECT_TRUE(is_close(result, in_fp64(product), tolerance));
    EXPECT_EQ(result.scalar_type(), GetParam());
  }
}

}  // namespace
}  // namespace lockstep::ops
