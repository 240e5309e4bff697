#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The notation of transformers' tensor-parallel plans: a style for each pattern of dotted names.

namespace lockstep::tp {

/// What a style cuts. As in transformers, a column split cuts the outputs of a weight [out, in].
enum class Cut : uint8_t {
  nothing,  ///< Keeps tensors whole.
  module,   ///< Acts on a module's input or output, and says nothing of its tensors.
  columns,
  rows,
  vocabulary,
  experts,
};

/// What passes between a split module and its neighbours.
enum class Traffic : uint8_t {
  none,
  split,        ///< A column split's output stays split; a row split's input must be.
  whole,        ///< It gathers its own output, or slices its own input.
  sums_output,  ///< Of a module whose parts are split.
};

struct Style {
  std::string_view name;
  Cut cut = Cut::nothing;
  Traffic traffic = Traffic::none;
  int64_t halves = 1;     ///< A packed style splits each of two.
  bool is_local = false;  ///< It has no collective of its own.
};

/// Of transformers 4.57 and 5. Null for an unknown name.
const Style* find_style(std::string_view name);
std::vector<std::string> style_names();

using Segments = std::vector<std::string_view>;
Segments segments_of(std::string_view name);

bool is_number(std::string_view segment);

/// Each segment that is a number becomes `*`: "experts.3.w1" gives "experts.*.w1".
std::string generic_name(std::string_view name);

/// "a.b" and "c" of "a.b.c".
std::string_view parent_of(std::string_view name);
std::string_view leaf_of(std::string_view name);

/// How many of the name's segments follow those that the pattern spells, where `*` is any number:
/// 0 for the name itself, 1 for its module. Negative if the name does not begin with the pattern.
int segments_beyond(std::string_view pattern, std::string_view name);

/// Plans are written for a base model, which a whole model has under a prefix such as "model.".
/// This is the prefix under which most patterns name something. Failing that, it is "model."
/// if any name starts so, or else nothing.
std::string base_prefix(const std::vector<std::string>& patterns,
                        const std::vector<std::string>& names);

/// The same as segments_beyond(), for a pattern that may leave out the prefix.
int segments_beyond(std::string_view pattern, std::string_view name, std::string_view prefix);

}  // namespace lockstep::tp
