#include <algorithm>

#include "base/error.h"
#include "formats/tables.h"
#include "formats/text_file.h"

namespace lockstep {
namespace {

/// Far beyond any conversation, and far below what would exhaust the stack when a row is copied.
constexpr int kDeepestNesting = 200;

/// The length of the object at the front. A broken one ends early enough for the parser to say why.
size_t object_length(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  char previous = 0;  // The last byte outside strings that was not white space.
  for (size_t offset = 0; offset < text.size(); ++offset) {
    const char byte = text[offset];
    if (in_string) {
      if (byte == '\n') return offset;
      if (byte == '\\') ++offset;
      in_string = byte != '"';
      continue;
    }
    in_string = byte == '"';
    if (byte == '{' || byte == '[') {
      const bool is_misplaced = depth > 0 && previous != ':' && previous != ',' && previous != '[';
      if (is_misplaced || ++depth > kDeepestNesting) return offset;
    }
    if ((byte == '}' || byte == ']') && --depth == 0) return offset + 1;
    if (static_cast<uint8_t>(byte) > ' ') previous = byte;
  }
  return text.size();
}

void skip_space(TextFile& file) { file.take(file.rest().find_first_not_of(" \t\r\n")); }

bool skip(TextFile& file, std::string_view mark) {
  skip_space(file);
  if (!file.rest().starts_with(mark)) return false;
  file.take(mark.size());
  skip_space(file);
  return true;
}

/// The parser's account without its error number, its position and its echo of the row.
std::string_view cause_of(const Json::exception& error) {
  std::string_view text = error.what();
  for (const std::string_view lead_in : {"] ", " - "}) {
    const size_t found = text.find(lead_in);
    if (found != std::string_view::npos) text.remove_prefix(found + lead_in.size());
  }
  return text.substr(0, text.find("; last read"));
}

void read_row(const Path& path, TextFile& file, const RowVisitor& visit) {
  const int64_t line = file.line();
  if (!file.rest().starts_with('{')) {
    throw InputError(R"({}:{}: expected a JSON object, such as {{"text": "…"}})", path.string(),
                     line);
  }
  Json row;
  try {
    row = Json::parse(file.take(object_length(file.rest())));
  } catch (const Json::exception& error) {
    throw InputError("{}:{}: the row is not valid JSON: {}", path.string(), line, cause_of(error));
  }
  visit(row, line);
}

}  // namespace

void read_json_rows(const Path& path, const RowVisitor& visit) {
  TextFile file(path);
  const bool is_array = skip(file, "[");
  while (!file.rest().empty() && !(is_array && file.rest().starts_with(']'))) {
    read_row(path, file, visit);
    skip(file, ",");
    // Files joined with `cat` keep their byte order marks.
    skip(file, "\xef\xbb\xbf");
  }
  if (is_array && !skip(file, "]")) {
    throw InputError("{}:{}: the array has no closing `]`; the file may be cut short",
                     path.string(), file.line());
  }
  if (!file.rest().empty()) {
    throw InputError("{}:{}: more follows the array; give one array, or one object a line",
                     path.string(), file.line());
  }
}

}  // namespace lockstep
