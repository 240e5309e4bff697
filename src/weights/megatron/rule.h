#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

enum class MegatronFormat : uint8_t { torch_dist, legacy };

/// Megatron's --transformer-impl, on which some names depend.
enum class MegatronLayers : uint8_t { local, transformer_engine };

/// How Megatron orders a tensor's rows, and cuts it over the tensor ranks.
enum class MegatronCut : uint8_t {
  whole,
  rows,
  local_rows,  ///< As `rows`, but Transformer Engine's layers keep it whole.
  columns,
  gate_and_up,  ///< Each rank has its rows of the gate, and then those of up.
  head_groups,  ///< Queries, key and value of one key/value head after another, cut evenly.
  vocabulary,   ///< Rows, after padding.
};

struct MegatronSpelling {
  /// One name for the whole parameter, or one for each part. `#` stands for an expert's number.
  std::vector<std::string> names;
  /// Which files it is written to. Unset: any.
  std::optional<MegatronFormat> format;
  std::optional<MegatronLayers> layers;
};

/// How Megatron's checkpoints store one of our parameters.
struct MegatronRule {
  /// Any is read, and the first that suits the files is written.
  std::vector<MegatronSpelling> spellings;
  MegatronCut cut = MegatronCut::whole;
  int64_t kv_heads = 1;  ///< For `head_groups`.
  /// What the names follow. In a layer, so does its number, unless the layers are stacked.
  std::string prefix;
  std::optional<int64_t> layer;
  bool is_on_last_stage = false;  ///< Outside the layers; else on the first.
  /// The name under which the last pipeline stage keeps its own copy.
  std::optional<std::string> last_stage_copy;
};

}  // namespace lockstep
