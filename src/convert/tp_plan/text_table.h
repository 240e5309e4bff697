#pragma once

#include <string>
#include <vector>

namespace lockstep {

using TextRow = std::vector<std::string>;

/// A line for each row, with the columns aligned. The rows are equally long.
std::string text_table(const std::vector<TextRow>& rows);

}  // namespace lockstep
