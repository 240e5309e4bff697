#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/blocked_product.cpp"
#include <hwy/foreach_target.h>

#include <hwy/aligned_allocator.h>

#include "ops/blocked_product.h"
#include "ops/cpu/output_blocks.h"
#include "ops/cpu/packing-inl.h"

// A block of the right factor stays in the second-level cache, and each strip of the left one in
// the first while it passes the block's panels. Threads share nothing, and never wait.

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostDepth = 256;
constexpr int64_t kMostColumns = 256;
constexpr int64_t kPackedRows = 16 * kStripRows;

struct Packed {
  hwy::AlignedFreeUniquePtr<float[]> left = hwy::AllocateAligned<float>(kPackedRows * kMostDepth);
  hwy::AlignedFreeUniquePtr<float[]> right = hwy::AllocateAligned<float>(kMostDepth * kMostColumns);
};

const Packed& packed_of_thread() {
  thread_local const Packed packed;
  return packed;
}

/// `strip.right` is the first of the packed panels.
HWY_INLINE void pass_panels(TileProduct strip, Result result, Matrix out) {
  for (int64_t column = 0; column < strip.columns; column += kPanelColumns) {
    const int64_t columns = std::min(kPanelColumns, strip.columns - column);
    for (int64_t row = 0; row < strip.rows; ++row) {
      hwy::Prefetch(&out(row, column));
      hwy::Prefetch(&out(row, column + columns - 1));
    }
    const Matrix panel{strip.right.data + (column * strip.depth), kPanelColumns};
    multiply_panels({strip.left, panel, strip.rows, strip.depth, columns}, result,
                    out.from(0, column));
  }
}

HWY_NOINLINE void multiply_strip(TileProduct strip, Result result, Matrix out) {
  if (strip.left.column_stride == 1) return pass_panels(strip, result, out);
  strip.left = {strip.left.data, 1, kStripRows};  // Known strides make the inner loop shorter.
  pass_panels(strip, result, out);
}

int64_t matrix_offset(const at::Tensor& tensor, int64_t matrix) {
  return tensor.dim() == 3 ? matrix * tensor.stride(0) : 0;
}

Matrix matrix_of(const at::Tensor& tensor, int64_t matrix) {
  return {tensor.data_ptr<float>() + matrix_offset(tensor, matrix), tensor.stride(-2)};
}

template <typename Element>
Lines<Element> lines_of(const at::Tensor& factor, int64_t matrix, int line_axis, int step_axis) {
  return {static_cast<const Element*>(factor.const_data_ptr()) + matrix_offset(factor, matrix),
          factor.stride(line_axis), factor.stride(step_axis), factor.size(line_axis),
          factor.size(step_axis)};
}

/// The work for one block of the result.
template <typename Element>
class BlockPass {
 public:
  BlockPass(const Product& product, const at::Tensor& out, const OutputBlock& block)
      : product_(product),
        block_(block),
        left_(lines_of<Element>(product.left, block.matrix, -2, -1)),
        right_(lines_of<Element>(product.right, block.matrix, -1, -2)),
        out_(matrix_of(out, block.matrix)),
        addend_(product.addend.defined() ? matrix_of(product.addend, block.matrix) : Matrix{}) {}

  void run() const {
    const int64_t depth = even_size(left_.depth, kMostDepth, kLanes);
    for (int64_t step = 0; step < left_.depth; step += depth) {
      const Span steps{step, std::min(depth, left_.depth - step)};
      pack_right(steps);
      for (int64_t row = block_.rows.first; row < block_.rows.end(); row += kPackedRows) {
        add_rows({row, std::min(kPackedRows, block_.rows.end() - row)}, steps);
      }
    }
  }

 private:
  void pack_right(Span steps) const {
    pack_panels(right_.part(block_.columns, steps), packed_.right.get());
    if (product_.alpha == 1) return;
    const Row panels(packed_.right.get());
    const int64_t size = hwy::RoundUpTo(block_.columns.count, kPanelColumns) * steps.count;
    copy_scaled(panels, static_cast<float>(product_.alpha), panels, size);
  }

  /// Where the first strip lies, and by `row_stride` how far on each later row's strip.
  Matrix pack_left(Lines<Element> rows) const {
    float* packed = packed_.left.get();
    if (rows.step_stride != 1) {
      pack_adjacent<kStripRows>(rows, packed);
      return {packed, rows.depth, kStripRows};
    }
    if constexpr (std::is_same_v<Element, float>) {
      return {const_cast<float*>(rows.data), rows.line_stride};
    }
    pack_rows(rows, packed);
    return {packed, rows.depth};
  }

  void add_rows(Span rows, Span steps) const {
    if (columns_for(rows) <= 0) return;
    const Matrix strips = pack_left(left_.part(rows, steps));
    for (int64_t row = 0; row < rows.count; row += kStripRows) {
      const Span strip{rows.first + row, std::min(kStripRows, rows.count - row)};
      const int64_t columns = columns_for(strip);
      if (columns <= 0) continue;
      const Result result = steps.first == 0 ? start(strip, columns) : Result::added;
      multiply_strip({strips.from(row), {packed_.right.get()}, strip.count, steps.count, columns},
                     result, out_.from(strip.first, block_.columns.first));
    }
  }

  /// How many of the block's columns these rows need.
  int64_t columns_for(Span rows) const {
    if (product_.symmetry == Symmetry::none) return block_.columns.count;
    const int64_t to_diagonal = hwy::RoundUpTo(rows.end(), kPanelColumns);
    return std::min(block_.columns.end(), to_diagonal) - block_.columns.first;
  }

  /// Leaves beta·addend in the result, if there is an addend.
  Result start(Span rows, int64_t columns) const {
    if (addend_.data == nullptr) return Result::stored;
    if (addend_.data == out_.data && product_.beta == 1) return Result::added;
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      copy_scaled(addend_.row(row).from(block_.columns.first), static_cast<float>(product_.beta),
                  out_.row(row).from(block_.columns.first), columns);
    }
    return Result::added;
  }

  const Product& product_;
  const OutputBlock& block_;
  const Packed& packed_ = packed_of_thread();
  Lines<Element> left_;
  Lines<Element> right_;
  Matrix out_;
  Matrix addend_;
};

/// Copies the elements below the diagonal in these rows to their places above it.
void mirror(Matrix matrix, Span rows) {
  constexpr int64_t kSquare = 4;
  const int64_t whole = rows.count == kSquare ? rows.first : 0;
  for (int64_t column = 0; column < whole; column += kSquare) {
    transpose_square(&matrix(rows.first, column), matrix.row_stride, &matrix(column, rows.first),
                     matrix.row_stride);
  }
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    for (int64_t column = whole; column < row; ++column) matrix(column, row) = matrix(row, column);
  }
}

void multiply_blocks(const Product& product, Out out) {
  const int64_t matrices = out.dim() == 3 ? out.size(0) : 1;
  const int64_t rows = out.size(-2);
  const OutputTiling tiling{kStripRows, kPanelColumns, kMostColumns};
  for_each_block({matrices, rows, out.size(-1), product.left.size(-1)}, tiling,
                 [&](const OutputBlock& block) {
                   if (product.left.scalar_type() == at::kBFloat16) {
                     BlockPass<hwy::bfloat16_t>(product, out, block).run();
                   } else {
                     BlockPass<float>(product, out, block).run();
                   }
                 });
  if (product.symmetry == Symmetry::none) return;
  for_each_item(matrices, rows * rows, [&](int64_t matrix) {
    for (int64_t row = 0; row < rows; row += 4) {
      mirror(matrix_of(out, matrix), {row, std::min<int64_t>(4, rows - row)});
    }
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(multiply_blocks);

void blocked_product(const Product& product, const at::Tensor& out) {
  HWY_DYNAMIC_DISPATCH(multiply_blocks)(product, out);
}

}  // namespace lockstep::ops::cpu
#endif
