#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/param.h"
#include "weights/megatron/rule.h"
#include "weights/name_map.h"

// Where the elements of Megatron's tensors lie in our parameters. Reading and writing both use
// this. Like ours, a tensor of theirs is handled as a matrix, with a stack's matrices one under
// another.

namespace lockstep {

/// What Megatron has no name for goes by these, before our name for it or its published one.
constexpr std::string_view kUnnamedPrefix = "lockstep.";
constexpr std::string_view kCarriedKeyPrefix = "carried.";

/// Megatron's default for --make-vocab-size-divisible-by.
constexpr int64_t kVocabularyMultiple = 128;

/// One of Megatron's tensors, before it is cut or stacked with those of other layers.
struct MegatronTensor {
  const ParamSpec* spec = nullptr;
  std::string name;  ///< As spelt.
  MegatronCut cut = MegatronCut::whole;
  int64_t kv_heads = 1;
  std::optional<int64_t> expert;
  Shape shape;  ///< A vocabulary's first size may be raised, to pad it.
  Range rows;   ///< Ours.

  int64_t stack() const { return shape.size() == 3 ? shape.front() : 1; }
  int64_t matrix_rows() const { return shape[shape.size() == 3 ? 1 : 0]; }
  int64_t columns() const { return spec->columns(); }
  /// The axis that tensor ranks cut.
  size_t cut_axis() const;
  /// With this number for `#`.
  std::string numbered(int64_t number) const;
};

/// Also for a parameter that Megatron has no name for.
MegatronRule megatron_rule_of(const ParamSpec& spec, const NameMap& names);

/// What a name follows in the layer of that number, or in the stack of all layers.
std::string key_prefix(const MegatronRule& rule, std::optional<int64_t> layer);

std::vector<MegatronTensor> megatron_tensors(const ParamSpec& spec, const MegatronRule& rule,
                                             const std::vector<std::string>& names);

bool can_cut(const MegatronTensor& tensor, int64_t degree);

/// The shape of one rank's shard, and its boxes of the tensor in the order that it keeps them.
Shape shard_shape(const MegatronTensor& tensor, int64_t degree);
std::vector<Box> shard_boxes(const MegatronTensor& tensor, int64_t degree, int64_t rank);

/// A box of our parameter, and the row of something stored at which it starts.
struct RowRun {
  int64_t first_row = 0;
  Box box;
};

/// What the tensor's boxes hold when they lie one under another. Padding is in no run.
std::vector<RowRun> row_runs(const MegatronTensor& tensor, const std::vector<Box>& boxes);

}  // namespace lockstep
