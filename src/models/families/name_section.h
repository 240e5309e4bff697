#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "weights/name_map.h"

namespace lockstep {

/// Each lists a name for each part. It is no vector of vectors, because {{"a", "b"}} could then
/// also mean one string made from two pointers.
using Spellings = std::initializer_list<std::initializer_list<const char*>>;

/// Adds rules under a prefix of ours and a prefix of theirs. Wherever there are several of theirs,
/// the published one comes first and that of transformers' modules last; any mixture is read.
struct NameSection {
  NameMap& map;
  std::string ours;
  std::vector<std::string> theirs;

  NameSection child(const std::string& our_part, const std::vector<std::string>& their_parts) const;

  void add(const std::string& name, Spellings spellings) const;

  /// A module's weight, and its bias if it has one, from one of their modules for each part.
  void add_module(const std::string& name, Spellings modules) const;
};

}  // namespace lockstep
