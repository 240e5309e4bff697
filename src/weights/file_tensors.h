#pragma once

#include <string>
#include <vector>

#include "plan/param.h"
#include "weights/name_map.h"

namespace lockstep {

/// A tensor of a model's files, and the rows of our parameter that it holds.
struct FileTensor {
  std::string name;
  Shape shape;
  Box box;
};

/// Whether a name has `#` for an expert's number, and the name with the number in its place.
bool has_expert_mark(const std::string& name);
std::string with_expert_number(std::string name, int64_t expert);

/// Also for a parameter that the map does not list.
NameRule rule_of(const ParamSpec& spec, const NameMap& names);

/// The tensors that one spelling names, in the order of their rows.
std::vector<FileTensor> file_tensors(const ParamSpec& spec,
                                     const std::vector<std::string>& spelling);

FileTensor whole_tensor(const ParamSpec& spec, std::string name);

}  // namespace lockstep
