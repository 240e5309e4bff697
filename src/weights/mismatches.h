#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "plan/declarations.h"

namespace lockstep {

/// Collects how stored weights differ from the declared model, to tell the user all at once.
class Mismatches {
 public:
  explicit Mismatches(const Declarations& model) : model_(model) {}

  void missing(const std::string& name, const Shape& needed);
  /// None of the parameter's tensors is there. Each is also reported as missing.
  void absent(const ParamSpec& spec);
  void extra(const std::string& name, const Shape& stored);
  void misshapen(const std::string& name, const Shape& stored, const Shape& needed);
  void mistyped(std::string description);

  /// Throws InputError with the counts, the first few of each kind and a way out.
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
