#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/declarations.h"
#include "weights/megatron/rule.h"

namespace lockstep {

/// How the model files of a family name one of our parameters.
struct NameRule {
  /// Each spelling lists a name for each part of the parameter, in which `#` stands for the
  /// expert's number. A spelling of one name without `#` is the whole parameter, in its own shape.
  /// Any spelling is read, and the first is written.
  std::vector<std::vector<std::string>> spellings;
  /// Tensors that repeat the whole parameter. They need not be there, but must be equal if they
  /// are.
  std::vector<std::string> written_copies;
  std::vector<std::string> unwritten_copies;
  MegatronRule megatron;
};

/// Tensors whose names start with `stored` belong to no parameter, and are carried along. They are
/// written with `written` in its place.
struct CarriedPrefix {
  std::string stored;
  std::string written;
};

/// By our name. A parameter without a rule goes by its own name, whole.
struct NameMap : std::map<std::string, NameRule> {
  std::vector<CarriedPrefix> carried;  ///< The first that fits a tensor applies.
};

}  // namespace lockstep
