#pragma once

#include <string>
#include <string_view>

#include "base/table.h"

namespace lockstep {

/// Safe as an element's content and as a quoted attribute's value.
std::string escaped(std::string_view text);

std::string to_html(const Table& table);

}  // namespace lockstep
