#include "recipe/sources.h"

#include <glob.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

/// A folder that exists means itself, whatever its name holds.
std::string with_literal_folders(const Path& pattern) {
  Path literal;
  Path escaped;
  for (const Path& part : pattern) {
    literal /= part;
    std::error_code absent;
    const bool is_there = is_directory(literal, absent);
    std::string name;
    for (const char letter : part.string()) {
      if (is_there && std::string_view("*?[\\").find(letter) != std::string_view::npos)
        name += '\\';
      name += letter;
    }
    escaped /= name;
  }
  return escaped;
}

std::vector<Path> matches_of(const std::string& pattern) {
  const auto is_fatal = [](const char* /*folder*/, int cause) -> int {
    return cause != ENOENT && cause != ENOTDIR;
  };
  glob_t found{};
  const int status = glob(with_literal_folders(pattern).c_str(), GLOB_NOSORT, is_fatal, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (status == GLOB_NOMATCH) return {};
  if (status != 0) throw InputError("cannot search for {}: a folder is unreadable", pattern);
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::vector<Path> visible_entries(const Path& folder) {
  std::vector<Path> paths;
  std::error_code failure;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  if (failure) throw InputError("cannot read {}: {}", folder.string(), failure.message());
  return paths;
}

}  // namespace

std::optional<FileFormat> format_of(const Path& file) {
  const Path name = lower_case(file.filename());
  const Path ending = (name.extension() == ".gz" ? name.stem() : name).extension();
  if (ending == ".txt" || ending == ".md") return FileFormat::text;
  if (ending == ".jsonl" || ending == ".json" || ending == ".ndjson") return FileFormat::json;
  if (name.extension() == ".parquet") return FileFormat::parquet;
  return std::nullopt;
}

bool is_pattern(const std::string& name) {
  std::error_code absent;
  return name.find_first_of("*?[") != std::string::npos && !std::filesystem::exists(name, absent) &&
         !std::filesystem::exists(name + ".idx", absent);
}

std::vector<Path> paths_named_by(const std::string& pattern_or_folder) {
  std::vector<Path> paths = is_pattern(pattern_or_folder) ? matches_of(pattern_or_folder)
                                                          : visible_entries(pattern_or_folder);
  std::ranges::sort(paths);
  return paths;
}

bool is_present(const Path& path) {
  if (is_pattern(path)) return !matches_of(path).empty();
  std::error_code unreachable;
  return exists(path, unreachable) || exists(Path(path.string() + ".idx"), unreachable);
}

bool is_plain_text(const DataSource& source) { return format_of(source.path) == FileFormat::text; }

bool is_megatron_corpus(const DataSource& source) {
  if (format_of(source.path) || is_pattern(source.path)) return false;
  std::error_code absent;
  return !std::filesystem::is_directory(source.path, absent) ||
         std::filesystem::exists(source.path + ".idx", absent);
}

bool trains_on_dump(const Recipe& recipe) {
  return recipe.task == TaskKind::dflash && recipe.draft.states == StateSupply::offline;
}

}  // namespace lockstep
