#include "data/input.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "data/prepared.h"
#include "formats/indexed_tokens.h"
#include "formats/tables.h"
#include "formats/text_file.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPartBytes = size_t{16} << 10;
constexpr size_t kContextBytes = 64;
constexpr std::string_view kAccepted =
    "a .txt, .jsonl or .parquet file, the prefix of a .bin/.idx pair, or a folder made by "
    "`lockstep prepare text`";

[[noreturn]] void fail_as_missing(const Path& path) {
  std::vector<std::string> neighbours;
  std::error_code no_parent;
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path(), no_parent)) {
    const Path name = entry.path().filename();
    neighbours.push_back(name.extension() == ".idx" ? name.stem() : name);
  }
  throw InputError("there is no file, folder or .bin/.idx pair {} (looked from {}){}",
                   path.string(), fs::current_path().string(),
                   did_you_mean(path.filename().string(), neighbours));
}

Input input_of_file(const Path& path) {
  std::string ending = path.extension();
  for (char& letter : ending)
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  if (ending == ".txt" || ending == ".md") return {InputKind::text, path};
  if (ending == ".jsonl" || ending == ".json" || ending == ".ndjson")
    return {InputKind::json, path};
  if (ending == ".parquet") return {InputKind::parquet, path};
  if (ending == ".bin" || ending == ".idx") {
    return {InputKind::corpus, Path(path).replace_extension()};
  }
  if (ending == ".gz" || ending == ".zst" || ending == ".bz2" || ending == ".xz" ||
      ending == ".zip") {
    throw InputError("{} is compressed; unpack it first", path.string());
  }
  throw InputError("cannot tell from its name what {} holds; give {}", path.string(), kAccepted);
}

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
  while (!file.rest().empty()) {
    TextPart part{.text = with_unix_line_ends(file.take(part_length(file.rest())))};
    part.context = std::exchange(context, ending_of(part.text));
    part.is_last = file.rest().empty();
    visit({.content = std::move(part)});
  }
}

}  // namespace

Input find_input(const std::string& name) {
  if (name.empty()) throw InputError("the path of the data is empty; give {}", kAccepted);
  const Path path = name;
  if (is_prepared_folder(path)) return {InputKind::prepared, path};
  if (fs::exists(path) && !fs::is_directory(path) && !fs::exists(idx_file(path))) {
    return input_of_file(path);
  }
  if (fs::exists(idx_file(path)) || fs::exists(bin_file(path))) return {InputKind::corpus, path};
  if (!fs::exists(path)) fail_as_missing(path);
  throw InputError(
      "{} is a folder, but not a prepared one; list its files, or merge them with `lockstep "
      "prepare text FILE… --output FOLDER`",
      name);
}

void read_records(const Input& input, RowParser& parser, const std::function<void(Record)>& visit) {
  const auto visit_row = [&](const Json& row, int64_t line) {
    Record record{.line = line};
    try {
      record.content = parser.parse(row);
    } catch (const InputError& error) {
      throw InputError("{}: {}", place_of(input.path, line), error.what());
    }
    visit(std::move(record));
  };
  if (input.kind == InputKind::json) {
    read_json_rows(input.path, visit_row);
  } else if (input.kind == InputKind::parquet) {
    read_parquet_rows(input.path, parser.wanted_columns(), visit_row);
  } else {
    read_text(input.path, visit);
  }
}

}  // namespace lockstep::data
