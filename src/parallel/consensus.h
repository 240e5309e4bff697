#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallel/groups.h"

// Small facts that every rank must know alike.

namespace lockstep {

/// Every member's short text, in their order along the axis. Collective.
std::vector<std::string> gather_texts(const Groups& groups, Axis axis, std::string text,
                                      std::string_view label);

/// Rank 0's text; the others' are ignored. Collective.
std::string broadcast_text(const Groups& groups, std::string text, std::string_view label);

/// Collective.
int64_t largest_over_ranks(int64_t own, const Groups& groups, std::string_view label);

/// Collective.
bool holds_on_any_rank(const Groups& groups, bool holds_here, std::string_view label);

}  // namespace lockstep
