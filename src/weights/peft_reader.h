#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "plan/declarations.h"
#include "weights/name_map.h"
#include "weights/peft_config.h"

namespace lockstep {

/// What an adapter adds to some rows of a parameter's logical matrix: scale · b · a.
struct LowRankDelta {
  Range rows;    ///< Within one matrix of the stack, but counted in the whole.
  at::Tensor a;  ///< [rank, columns], as stored.
  at::Tensor b;  ///< [rows, rank]
  double alpha = 1;

  int64_t rank() const { return a.size(0); }
  double scale() const { return alpha / static_cast<double>(rank()); }
};

/// A PEFT folder, placed on a model under any spelling of its names. Experts may have one pair of
/// factors for their fused parameter, or one for each of their modules.
class PeftReader {
 public:
  /// Reads only the header. Throws InputError unless every tensor has a place and fits it.
  PeftReader(const Path& folder, const Declarations& model, const NameMap& names);

  const PeftConfig& config() const { return config_; }
  int64_t tensors() const { return std::ssize(file_.tensors()); }

  /// By our name for the parameter. The tensors are valid while this object lives.
  const std::map<std::string, std::vector<LowRankDelta>>& deltas() const { return deltas_; }
  std::vector<const LowRankDelta*> deltas_within(const std::string& parameter, Range rows) const;

 private:
  void find_pairs();
  void place_module(const ParamSpec& spec, const std::string& tensor, Range rows);
  void place_stack(const ParamSpec& spec, const std::string& parameter);
  bool has_shapes(const std::string& module, int64_t ranks, int64_t rows, int64_t columns) const;
  at::Tensor factor(const std::string& module, char which) const;
  void require_all_placed(const NameMap& names) const;

  PeftConfig config_;
  SafetensorsFile file_;
  std::map<std::string, Shape> shapes_;  ///< By the file's name.
  std::set<std::string> unplaced_;       ///< Modules that have both factors.
  std::vector<std::string> misshapen_;
  std::map<std::string, std::vector<LowRankDelta>> deltas_;
};

/// The file's name for factor 'A' or 'B' of a module.
std::string peft_tensor_name(const std::string& module, char factor);

}  // namespace lockstep
