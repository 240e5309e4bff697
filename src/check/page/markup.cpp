#include "check/page/markup.h"

#include <fmt/format.h>

namespace lockstep {

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    switch (letter) {
      case '&': safe += "&amp;"; break;
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '"': safe += "&quot;"; break;
      case '\'': safe += "&#39;"; break;
      default: safe += letter;
    }
  }
  return safe;
}

std::string to_html(const Table& table) {
  std::string html = R"(<div class="scroll"><table>)";
  for (const std::vector<std::string>& row : table.rows) {
    const char* tag = &row == &table.rows.front() ? "th" : "td";
    html += "<tr>";
    for (size_t column = 0; column < row.size(); ++column) {
      const bool is_number = table.columns[column] == Table::Align::right;
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, is_number ? R"( class="number")" : "",
                          escaped(row[column]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

}  // namespace lockstep
