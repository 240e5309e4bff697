#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

/// Rows of text, of which the first is the heading.
struct Table {
  enum class Align : uint8_t { left, right };

  using Row = std::vector<std::string>;

  std::vector<Align> columns;
  std::vector<Row> rows;
};

/// In columns, two spaces apart.
std::string to_string(const Table& table);

/// A label and its text, folded to a terminal's width under a hanging indent.
std::string labelled(const std::string& label, const std::string& text);

}  // namespace lockstep
