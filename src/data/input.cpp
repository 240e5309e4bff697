#include "data/input.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "data/prepared.h"
#include "formats/indexed_tokens.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAccepted =
    "a .txt, .jsonl or .parquet file, a folder or pattern of them, the prefix of a .bin/.idx pair, "
    "or a folder made by `lockstep prepare text`";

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

bool ends_in(const Path& path, std::initializer_list<std::string_view> endings) {
  return std::ranges::find(endings, lower_case(path.extension())) != endings.end();
}

InputFile file_at(const Path& path) {
  if (const auto format = format_of(path)) return {path, *format};
  if (ends_in(path, {".zst", ".bz2", ".xz", ".zip", ".tgz", ".gz"})) {
    throw InputError("{} is compressed, and is no .txt.gz or .jsonl.gz; unpack it first",
                     path.string());
  }
  throw InputError("cannot tell from its name what {} holds; give {}", path.string(), kAccepted);
}

/// `gunzip -k` leaves the same data twice.
std::vector<InputFile> each_once(std::vector<InputFile> files) {
  std::set<Path> paths;
  for (const InputFile& file : files) paths.insert(file.path);
  for (const Path& path : paths) {
    if (!paths.contains(path.string() + ".gz")) continue;
    throw InputError("both {0} and {0}.gz would be read; remove one, or choose with a pattern",
                     path.string());
  }
  return files;
}

std::vector<InputFile> files_matching(const std::string& pattern) {
  if (pattern.find("**") != std::string::npos) {
    throw InputError("{}: `**` does not search subfolders; write one `*/` for each level", pattern);
  }
  std::vector<InputFile> files;
  for (const Path& path : paths_named_by(pattern)) {
    if (fs::is_directory(path) || ends_in(path, {".bin", ".idx"})) {
      throw InputError("{} matches {}; list folders and .bin/.idx pairs one by one", pattern,
                       path.string());
    }
    files.push_back(file_at(path));
  }
  if (!files.empty()) return files;
  throw InputError("no file matches {} (looked from {})", pattern, fs::current_path().string());
}

bool is_about_the_data(const Path& path) {
  const std::string name = lower_case(path.stem());
  const bool is_prose = format_of(path).value_or(FileFormat::text) == FileFormat::text;
  return is_prose && (name == "readme" || name == "license" || name == "licence");
}

/// The split that a word of the file's name says that it is, or nothing.
std::string_view split_of(const InputFile& file) {
  constexpr std::array<std::string_view, 7> kSplits{"train", "test", "validation", "valid",
                                                    "val",   "dev",  "eval"};
  std::string words = ' ' + lower_case(file.path.filename());
  std::ranges::replace_if(words, [](uint8_t letter) { return std::islower(letter) == 0; }, ' ');
  const auto found = std::ranges::find_if(kSplits, [&](std::string_view split) {
    return std::ranges::any_of(std::array{"", "set", "data"}, [&](const char* ending) {
      return words.find(fmt::format(" {}{} ", split, ending)) != std::string::npos;
    });
  });
  return found != kSplits.end() ? *found : "";
}

/// A folder is taken whole or not at all: a guess could leave data out, or train on the test set.
std::vector<InputFile> files_in(const Path& folder) {
  const auto refuse = [&](const std::string& content) {
    return InputError("the folder {} holds {}; choose files with a pattern, such as '{}'",
                      folder.string(), content, (folder / "train*.jsonl").string());
  };
  std::vector<InputFile> files;
  for (const Path& path : paths_named_by(folder)) {
    if (is_about_the_data(path)) continue;
    const std::optional<FileFormat> format = format_of(path);
    if (!format || fs::is_directory(path)) {
      throw refuse(path.filename().string() + ", which is no text, JSON or Parquet file");
    }
    files.push_back({path, *format});
  }
  if (files.empty()) throw InputError("the folder {} holds no data", folder.string());
  const InputFile& first = files.front();
  for (const InputFile& file : files) {
    if (file.format == first.format && split_of(file) == split_of(first)) continue;
    throw refuse(fmt::format("different {}, {} and {}",
                             file.format == first.format ? "splits" : "formats",
                             first.path.filename().string(), file.path.filename().string()));
  }
  return files;
}

}  // namespace

Input find_input(const std::string& name) {
  if (name.empty()) throw InputError("the path of the data is empty; give {}", kAccepted);
  const Path path = name;
  if (is_pattern(name)) return {InputKind::files, path, each_once(files_matching(name))};
  if (is_prepared_folder(path)) return {InputKind::prepared, path};
  if (fs::exists(path) && !fs::is_directory(path) && !fs::exists(idx_file(path))) {
    if (ends_in(path, {".bin", ".idx"})) return {InputKind::corpus, Path(path).replace_extension()};
    return {InputKind::files, path, {file_at(path)}};
  }
  if (fs::exists(idx_file(path)) || fs::exists(bin_file(path))) return {InputKind::corpus, path};
  if (!fs::exists(path)) fail_as_missing(path);
  return {InputKind::files, path, each_once(files_in(path))};
}

}  // namespace lockstep::data
