#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plan/range.h"

namespace lockstep {

using Shape = std::vector<int64_t>;

/// A parameter's place in the plan's table.
using ParamId = int;

enum class ParamKind : uint8_t {
  trained,
  frozen,    ///< Sharded and saved as a trained one is, but it has no gradient.
  borrowed,  ///< Frozen, and part of another model, whose files are read at each start: never
             ///< saved.
  buffer,    ///< Saved, never sharded, and changed only by an update rule.
};

/// The dtype that operations see. The master copy of a real-valued parameter is always fp32.
enum class Storage : uint8_t { compute, fp32, int64 };

/// Dense parameters are split over the tensor axis, and experts over the expert axis.
enum class MeshKind : uint8_t { dense, expert };

/// How a segment's granules may be dealt to the ranks.
enum class Deal : uint8_t {
  equal,     ///< The same number to each.
  uneven,    ///< At least one to each.
  repeated,  ///< As `equal`; or, with fewer granules than ranks, each to equally many ranks.
};

/// A run of rows or columns of which every rank takes its part.
struct Segment {
  std::string what;  ///< The granules' name in messages, such as "key/value heads".
  int64_t granules = 0;
  int64_t granule_size = 1;
  Deal deal = Deal::equal;

  int64_t size() const { return granules * granule_size; }
  bool can_split(int64_t degree) const;
  /// The granules of rank `index` among `degree`.
  Range granules_of(int64_t degree, int64_t index) const;
};

struct Split {
  enum class Along : uint8_t { nothing, rows, columns };

  Along along = Along::nothing;
  std::vector<Segment> segments;  ///< They follow each other. Columns have just one.
};

/// `repeats` runs of `count` rows, `stride` apart, such as the same channels of every head.
struct StridedRows {
  int64_t first = 0;
  int64_t count = 0;
  int64_t stride = 0;
  int64_t repeats = 1;
};

struct NormalInit {
  double deviation = 0;
};
/// Uniform within ±bound.
struct UniformInit {
  double bound = 0;
};
/// Element i starts as values[i mod size].
struct ConstantInit {
  std::vector<float> values{0};
};
/// Element [row, column] starts as (row + column) mod `modulus`.
struct CyclicInit {
  int64_t modulus = 1;
};
using Init = std::variant<ConstantInit, NormalInit, UniformInit, CyclicInit>;

/// All that is known about a parameter. Everywhere else it is handled as its logical matrix:
/// a vector [n] is n × 1, and a stack [experts, rows, columns] is (experts·rows) × columns.
struct ParamSpec {
  std::string name;
  Shape shape;
  Init init;
  Storage storage = Storage::compute;
  ParamKind kind = ParamKind::trained;
  MeshKind mesh = MeshKind::dense;
  Split split;
  /// The row counts of the matrices packed into each one of the stack, such as gate and up.
  /// Model files store them apart. Empty: just one.
  std::vector<int64_t> parts;
  /// What Muon orthogonalises apart, in each matrix of the stack. Empty: the parts.
  std::vector<StridedRows> muon_pieces;
  /// How many matrices of the stack one token uses. Unset: all.
  std::optional<int64_t> active_matrices;

  bool is_vector() const { return shape.size() == 1; }
  int64_t stack() const { return shape.size() == 3 ? shape.front() : 1; }
  int64_t columns() const { return is_vector() ? 1 : shape.back(); }
  int64_t rows() const { return elements() / columns(); }
  int64_t elements() const;
  Box whole() const { return {{0, rows()}, {0, columns()}}; }

  /// The rows of each part, counted within one matrix of the stack.
  std::vector<Range> part_rows() const;
};

}  // namespace lockstep
