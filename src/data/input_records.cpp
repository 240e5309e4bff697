#include <algorithm>

#include "base/error.h"
#include "data/input.h"
#include "formats/text_file.h"

namespace lockstep::data {
namespace {

constexpr size_t kPartBytes = size_t{16} << 10;
constexpr size_t kContextBytes = 64;

/// Where to end a part: at a lone space or newline if there is one, since tokens do not span those.
size_t part_length(std::string_view text) {
  if (text.size() <= kPartBytes + 1) return text.size();
  const auto is_visible = [&](size_t offset) { return static_cast<uint8_t>(text[offset]) > ' '; };
  for (const char separator : {' ', '\n'}) {
    for (size_t offset = kPartBytes; offset > kPartBytes / 2; --offset) {
      if (text[offset] != separator || !is_visible(offset + 1)) continue;
      if (!is_visible(text[offset - 1] == '\r' ? offset - 2 : offset - 1)) continue;
      return separator == ' ' ? offset : offset + 1;
    }
  }
  size_t length = kPartBytes;
  while (length > kPartBytes / 2 && (continues_character(text[length]) || text[length] == '\n')) {
    --length;
  }
  return length;
}

std::string with_unix_line_ends(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t found = 0; (found = text.find("\r\n")) != std::string_view::npos;) {
    result += text.substr(0, found);
    text.remove_prefix(found + 1);
  }
  return result += text;
}

std::string ending_of(std::string_view text) {
  text.remove_prefix(text.size() - std::min(text.size(), kContextBytes));
  while (!text.empty() && continues_character(text.front())) text.remove_prefix(1);
  return std::string(text);
}

void read_text(const Path& path, const std::function<void(Record)>& visit) {
  TextFile file(path);
  std::string context;
  while (!file.is_at_end()) {
    const size_t length = part_length(file.peek(2 * kPartBytes));
    TextPart part{.text = with_unix_line_ends(file.take(length))};
    part.context = std::exchange(context, ending_of(part.text));
    part.is_last = file.is_at_end();
    visit({.content = std::move(part)});
  }
}

}  // namespace

void read_rows(const InputFile& file, const std::vector<std::string>& columns,
               const RowVisitor& visit) {
  if (file.format == FileFormat::parquet) {
    read_parquet_rows(file.path, columns, visit);
  } else {
    read_json_rows(file.path, visit);
  }
}

void read_records(const InputFile& file, RowParser& parser,
                  const std::function<void(Record)>& visit) {
  if (!file.has_columns()) {
    read_text(file.path, visit);
    return;
  }
  read_rows(file, parser.wanted_columns(), [&](const Json& row, int64_t line) {
    Record record{.line = line};
    try {
      record.content = parser.parse(row);
    } catch (const InputError& error) {
      throw InputError("{}: {}", place_of(file.path, line), error.what());
    }
    visit(std::move(record));
  });
}

}  // namespace lockstep::data
