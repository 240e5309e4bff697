#include "weights/file_tensors.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr char kExpertMark = '#';

}  // namespace

bool has_expert_mark(const std::string& name) {
  return name.find(kExpertMark) != std::string::npos;
}

std::string with_expert_number(std::string name, int64_t expert) {
  const size_t mark = name.find(kExpertMark);
  if (mark != std::string::npos) name.replace(mark, 1, std::to_string(expert));
  return name;
}

NameRule rule_of(const ParamSpec& spec, const NameMap& names) {
  const auto found = names.find(spec.name);
  NameRule rule = found != names.end() ? found->second : NameRule{};
  if (rule.spellings.empty()) rule.spellings.push_back({spec.name});
  return rule;
}

FileTensor whole_tensor(const ParamSpec& spec, std::string name) {
  return {.name = std::move(name), .shape = spec.shape, .box = spec.whole()};
}

std::vector<FileTensor> file_tensors(const ParamSpec& spec,
                                     const std::vector<std::string>& spelling) {
  const bool is_numbered = has_expert_mark(spelling.at(0));
  if (spelling.size() == 1 && !is_numbered) return {whole_tensor(spec, spelling.front())};

  const int64_t matrix_rows = spec.rows() / spec.stack();
  const std::vector<Range> parts =
      spelling.size() == 1 ? std::vector{Range{0, matrix_rows}} : spec.part_rows();
  if (parts.size() != spelling.size() || (spec.stack() > 1 && !is_numbered)) {
    throw Error("the names {} do not fit the parameter {}, a stack of {} with {} parts each",
                spelling, spec.name, spec.stack(), parts.size());
  }
  std::vector<FileTensor> tensors;
  for (int64_t expert = 0; expert < spec.stack(); ++expert) {
    for (size_t part = 0; part < parts.size(); ++part) {
      const Range rows = shifted(parts[part], expert * matrix_rows);
      Shape shape{rows.size()};
      if (!spec.is_vector()) shape.push_back(spec.columns());
      tensors.push_back({.name = with_expert_number(spelling[part], expert),
                         .shape = std::move(shape),
                         .box = {rows, spec.whole().columns}});
    }
  }
  return tensors;
}

}  // namespace lockstep
