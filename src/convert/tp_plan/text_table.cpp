#include "convert/tp_plan/text_table.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {

std::string text_table(const std::vector<TextRow>& rows) {
  std::vector<size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (const TextRow& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const TextRow& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      text += fmt::format("{:{}}  ", row[column], widths[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace lockstep
