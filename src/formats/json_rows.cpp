#include <algorithm>

#include "base/error.h"
#include "formats/tables.h"
#include "formats/text_file.h"

namespace lockstep {
namespace {

/// A book is a hundredth of this.
constexpr size_t kMostRowBytes = size_t{256} << 20;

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
      if (is_misplaced) return offset;
      ++depth;
    }
    if ((byte == '}' || byte == ']') && --depth == 0) return offset + 1;
    if (static_cast<uint8_t>(byte) > ' ') previous = byte;
  }
  return text.size();
}

void skip_space(TextFile& file) {
  while (!file.take(file.peek(1).find_first_not_of(" \t\r\n")).empty()) {
  }
}

bool skip(TextFile& file, std::string_view mark) {
  skip_space(file);
  if (!file.peek(mark.size()).starts_with(mark)) return false;
  file.take(mark.size());
  skip_space(file);
  return true;
}

/// Nothing if it is too long.
std::optional<std::string_view> take_object(TextFile& file) {
  for (size_t wanted = 1;;) {
    const std::string_view text = file.peek(wanted);
    const size_t length = object_length(text);
    if (length > kMostRowBytes) return std::nullopt;
    if (length < text.size() || text.size() < wanted) return file.take(length);
    wanted = std::min(2 * text.size(), kMostRowBytes + 1);
  }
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

Json parse_row(std::optional<std::string_view> text) {
  if (!text) throw InputError("the row is longer than {} MiB; split it", kMostRowBytes >> 20);
  check_json_limits(*text, kMostOrderedKeys);
  try {
    return Json::parse(*text);
  } catch (const Json::exception& error) {
    throw InputError("the row is not valid JSON: {}", cause_of(error));
  }
}

void read_row(const Path& path, TextFile& file, const RowVisitor& visit) {
  const int64_t line = file.line();
  if (!file.peek(1).starts_with('{')) {
    throw InputError(R"({}:{}: expected a JSON object, such as {{"text": "…"}})", path.string(),
                     line);
  }
  const std::optional<std::string_view> text = take_object(file);
  Json row;
  try {
    row = parse_row(text);
  } catch (const InputError& error) {
    throw InputError("{}:{}: {}", path.string(), line, error.what());
  }
  visit(row, line);
}

}  // namespace

void read_json_rows(const Path& path, const RowVisitor& visit) {
  TextFile file(path);
  const bool is_array = skip(file, "[");
  while (!file.is_at_end() && !(is_array && file.peek(1).starts_with(']'))) {
    read_row(path, file, visit);
    skip(file, ",");
    // Files joined with `cat` keep their byte order marks.
    skip(file, kByteOrderMark);
  }
  if (is_array && !skip(file, "]")) {
    throw InputError("{}:{}: the array has no closing `]`; the file may be cut short",
                     path.string(), file.line());
  }
  if (!file.is_at_end()) {
    throw InputError("{}:{}: more follows the array; give one array, or one object a line",
                     path.string(), file.line());
  }
}

}  // namespace lockstep
