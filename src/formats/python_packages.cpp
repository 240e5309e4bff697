#include "formats/python_packages.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "formats/own_python.h"

namespace lockstep {
namespace {

std::vector<Path> paths_in_variable(const char* variable) {
  const char* value = std::getenv(variable);
  std::vector<Path> paths;
  for (std::string_view rest = value != nullptr ? value : ""; !rest.empty();) {
    const std::string_view first = rest.substr(0, rest.find(':'));
    if (!first.empty()) paths.emplace_back(first);
    rest.remove_prefix(std::min(first.size() + 1, rest.size()));
  }
  return paths;
}

/// Folders that have `bin` and `lib`. Links are not followed: a virtual environment's Python is
/// one.
std::vector<Path> python_prefixes() {
  std::vector<Path> interpreters = paths_in_variable("LOCKSTEP_PYTHON");
  interpreters.push_back(own_python());
  for (const Path& folder : paths_in_variable("PATH")) interpreters.push_back(folder / "python3");
  std::vector<Path> prefixes;
  for (const Path& interpreter : interpreters) {
    std::error_code absent;
    if (exists(interpreter, absent)) prefixes.push_back(interpreter.parent_path().parent_path());
  }
  for (const Path& home : paths_in_variable("HOME")) prefixes.push_back(home / ".local");
  prefixes.emplace_back("/usr/local");  // Where Debian's own Python installs.
  return prefixes;
}

std::set<Path> package_folders_in(const Path& prefix) {
  std::set<Path> folders;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(prefix / "lib", absent)) {
    if (!entry.path().filename().string().starts_with("python3")) continue;
    folders.insert({entry.path() / "site-packages", entry.path() / "dist-packages"});
  }
  return folders;
}

}  // namespace

std::optional<Path> find_python_package(std::string_view name) {
  std::vector<Path> folders = paths_in_variable("PYTHONPATH");
  for (const Path& prefix : python_prefixes()) {
    std::ranges::copy(package_folders_in(prefix), std::back_inserter(folders));
  }
  for (const Path& folder : folders) {
    std::error_code absent;
    if (is_directory(folder / name, absent)) return std::filesystem::canonical(folder / name);
  }
  return std::nullopt;
}

}  // namespace lockstep
