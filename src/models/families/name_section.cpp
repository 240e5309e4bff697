#include "models/families/name_section.h"

namespace lockstep {
namespace {

std::vector<std::vector<std::string>> spelt_out(const std::vector<std::string>& prefixes,
                                                Spellings spellings, const char* suffix) {
  std::vector<std::vector<std::string>> whole;
  for (const std::string& prefix : prefixes) {
    for (const auto& parts : spellings) {
      std::vector<std::string>& names = whole.emplace_back();
      for (const char* part : parts) names.push_back(prefix + part + suffix);
    }
  }
  return whole;
}

}  // namespace

NameSection NameSection::child(const std::string& our_part,
                               const std::vector<std::string>& their_parts) const {
  NameSection inner{map, ours + our_part};
  for (const std::string& prefix : theirs) {
    for (const std::string& part : their_parts) inner.theirs.push_back(prefix + part);
  }
  return inner;
}

void NameSection::add(const std::string& name, Spellings spellings) const {
  map[ours + name].spellings = spelt_out(theirs, spellings, "");
}

void NameSection::add_module(const std::string& name, Spellings modules) const {
  for (const char* tensor : {".weight", ".bias"}) {
    map[ours + name + tensor].spellings = spelt_out(theirs, modules, tensor);
  }
}

}  // namespace lockstep
