#include "base/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/encoding.h"

namespace lockstep {
namespace {

size_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !continues_character(byte); });
}

}  // namespace

std::string to_string(const Table& table) {
  std::vector<size_t> widths(table.columns.size());
  for (const std::vector<std::string>& row : table.rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], characters_in(row[column]));
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : table.rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - characters_in(row[column]), ' ');
      const bool is_left = table.columns[column] == Table::Align::left;
      line += is_left ? row[column] + padding : padding + row[column];
      line += "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string labelled(const std::string& label, const std::string& text) {
  constexpr size_t kIndent = 12;
  constexpr size_t kWidth = 100;
  std::string folded = fmt::format("{:{}}", label, kIndent - 1);
  size_t column = kIndent - 1;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (column >= kIndent && column + 1 + characters_in(word) > kWidth) {
      folded += "\n" + std::string(kIndent - 1, ' ');
      column = kIndent - 1;
    }
    folded += " " + word;
    column += 1 + characters_in(word);
  }
  return folded + "\n";
}

}  // namespace lockstep
