// Compiled once for each target, and so guarded by Highway's toggle.
#if defined(LOCKSTEP_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_PACKING_INL_H
#undef LOCKSTEP_PACKING_INL_H
#else
#define LOCKSTEP_PACKING_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "ops/cpu/tile_product-inl.h"

// Copies blocks of a product's factors into fp32, in the order in which the registers read them.

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

/// The registers hold the sums of a strip of the left factor and a panel of the right one.
inline constexpr int64_t kStripRows = 6;
inline constexpr int64_t kPanelColumns = 2 * kLanes;

/// Part of a factor. A line is a row of the left factor or a column of the right one, and a step a
/// place along the axis that is summed. One of the strides is 1.
template <typename Element>
struct Lines {
  const Element* data = nullptr;
  int64_t line_stride = 0;
  int64_t step_stride = 0;
  int64_t count = 0;
  int64_t depth = 0;

  HWY_INLINE const Element* at(int64_t line, int64_t step) const {
    return data + (line * line_stride) + (step * step_stride);
  }
  HWY_INLINE float value(int64_t line, int64_t step) const {
    return hwy::ConvertScalarTo<float>(*at(line, step));
  }
  HWY_INLINE Lines part(Span lines, Span steps) const {
    return {at(lines.first, steps.first), line_stride, step_stride, lines.count, steps.count};
  }
};

template <typename Tag, typename Element>
HWY_INLINE hn::Vec<Tag> load_widened(Tag tag, const Element* first) {
  if constexpr (std::is_same_v<Element, float>) {
    return hn::LoadU(tag, first);
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Element, Tag>(), first));
  }
}

/// Steps lie too far apart for the processor to foresee them.
template <typename Element>
HWY_INLINE void prefetch_later_step(Lines<Element> lines, int64_t step) {
  constexpr int64_t kStepsAhead = 4;
  constexpr int64_t kInACacheLine = 64 / sizeof(Element);
  const int64_t later = std::min(step + kStepsAhead, lines.depth - 1);
  for (int64_t line = 0; line < lines.count; line += kInACacheLine) {
    hwy::Prefetch(lines.at(line, later));
  }
}

/// Into [lines, depth], from lines whose steps are adjacent.
template <typename Element>
void pack_rows(Lines<Element> lines, float* HWY_RESTRICT packed) {
  for (int64_t line = 0; line < lines.count; ++line, packed += lines.depth) {
    int64_t step = 0;
    for (; step + kLanes <= lines.depth; step += kLanes) {
      hn::StoreU(load_widened(kFloats, lines.at(line, step)), kFloats, packed + step);
    }
    for (; step < lines.depth; ++step) packed[step] = lines.value(line, step);
  }
}

/// The lines from `first` on, an element at a time, into [groups, depth, kGroup].
template <int64_t kGroup, typename Element>
HWY_INLINE void pack_remaining(Lines<Element> lines, int64_t first, Span steps, float* packed) {
  for (int64_t line = first; line < lines.count; ++line) {
    float* to = packed + (line / kGroup * kGroup * lines.depth) + (line % kGroup);
    for (int64_t step = steps.first; step < steps.end(); ++step) {
      to[step * kGroup] = lines.value(line, step);
    }
  }
}

/// Into [groups, depth, kGroup], from adjacent lines.
template <int64_t kGroup, typename Element>
void pack_adjacent(Lines<Element> lines, float* HWY_RESTRICT packed) {
  const hn::CappedTag<float, kGroup % kLanes == 0 ? kLanes : 4> tag;
  constexpr int64_t kPiece = hn::MaxLanes(tag);
  lines.line_stride = 1;
  const int64_t whole = lines.count / kGroup * kGroup;
  for (int64_t step = 0; step < lines.depth; ++step) {
    prefetch_later_step(lines, step);
    for (int64_t line = 0; line < whole; line += kGroup) {
      const Element* from = lines.at(line, step);
      float* to = packed + (line * lines.depth) + (step * kGroup);
      // A group's two pieces may overlap.
      hn::StoreU(load_widened(tag, from), tag, to);
      hn::StoreU(load_widened(tag, from + kGroup - kPiece), tag, to + kGroup - kPiece);
    }
  }
  pack_remaining<kGroup>(lines, whole, {0, lines.depth}, packed);
}

/// Four steps of four lines, as four lines of four steps.
template <typename Element>
HWY_INLINE void transpose_square(const Element* from, int64_t stride, float* to,
                                 int64_t to_stride) {
  const hn::FixedTag<float, 4> tag;
  const auto first = load_widened(tag, from);
  const auto second = load_widened(tag, from + stride);
  const auto third = load_widened(tag, from + (2 * stride));
  const auto fourth = load_widened(tag, from + (3 * stride));
  const auto top_left = hn::InterleaveLower(tag, first, second);
  const auto top_right = hn::InterleaveUpper(tag, first, second);
  const auto bottom_left = hn::InterleaveLower(tag, third, fourth);
  const auto bottom_right = hn::InterleaveUpper(tag, third, fourth);
  hn::StoreU(hn::ConcatLowerLower(tag, bottom_left, top_left), tag, to);
  hn::StoreU(hn::ConcatUpperUpper(tag, bottom_left, top_left), tag, to + to_stride);
  hn::StoreU(hn::ConcatLowerLower(tag, bottom_right, top_right), tag, to + (2 * to_stride));
  hn::StoreU(hn::ConcatUpperUpper(tag, bottom_right, top_right), tag, to + (3 * to_stride));
}

/// Into [panels, depth, kPanelColumns].
template <typename Element>
void pack_panels(Lines<Element> lines, float* HWY_RESTRICT packed) {
  if (lines.step_stride != 1) return pack_adjacent<kPanelColumns>(lines, packed);
  constexpr int64_t kSquare = 4;
  const int64_t whole_lines = lines.count / kSquare * kSquare;
  const int64_t whole_steps = lines.depth / kSquare * kSquare;
  for (int64_t line = 0; line < whole_lines; line += kSquare) {
    const int64_t column = line % kPanelColumns;
    float* to = packed + ((line - column) * lines.depth) + column;
    const int64_t later = std::min(line + kSquare, whole_lines - kSquare);
    for (int64_t step = 0; step < whole_steps; step += kSquare) {
      hwy::Prefetch(lines.at(later + (step / kSquare % kSquare), step));
      transpose_square(lines.at(line, step), lines.line_stride, to + (step * kPanelColumns),
                       kPanelColumns);
    }
  }
  pack_remaining<kPanelColumns>(lines, whole_lines, {0, whole_steps}, packed);
  pack_remaining<kPanelColumns>(lines, 0, {whole_steps, lines.depth - whole_steps}, packed);
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
