#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "plan/declarations.h"

namespace lockstep {

/// Its message ends with a way out in a recipe's terms.
class MisfitWeights : public InputError {
 public:
  MisfitWeights(std::string faults, std::string_view way_out)
      : InputError("{}\n{}", faults, way_out), faults_(std::move(faults)) {}

  /// The message without that.
  const std::string& faults() const { return faults_; }

 private:
  std::string faults_;
};

/// Whether the dtype holds real numbers without any scale.
bool is_plain_real(at::ScalarType dtype);

/// Whether a tensor of this dtype can hold the parameter without any scale.
bool suits(const ParamSpec& spec, at::ScalarType dtype);

/// Collects how stored weights differ from the declared model, to tell the user all at once.
class Mismatches {
 public:
  explicit Mismatches(const Declarations& model) : model_(model) {}

  void missing(const std::string& name, const Shape& needed);
  /// None of the parameter's tensors is there. Each is also reported as missing.
  void absent(const ParamSpec& spec);
  void extra(const std::string& name, const Shape& stored);
  void misshapen(const std::string& name, const Shape& stored, const Shape& needed);
  void mistyped(const ParamSpec& spec, const std::string& name, at::ScalarType stored);

  /// Throws MisfitWeights with the counts, the first few of each kind and a way out.
  void throw_if_any(const Path& source) const;

 private:
  bool lacks_prediction_layer() const;

  const Declarations& model_;
  std::vector<std::string> missing_;
  std::vector<std::string> absent_;
  std::vector<std::string> extra_;
  std::vector<std::string> misshapen_;
  std::vector<std::string> mistyped_;
};

/// An indented "heading (count):" and the first few items, each on a new line. Empty without items.
std::string list_some(const std::string& heading, const std::vector<std::string>& items);

}  // namespace lockstep
