#include "weights/step_folders.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <string>

#include "weights/manifest.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kPartial = ".partial";
constexpr std::string_view kRemoving = ".removing";

std::string name_of_step(int64_t step, std::string_view suffix = "") {
  return fmt::format("{}{}{}", kPrefix, step, suffix);
}

/// N, if the name is exactly `step-N` and the suffix.
std::optional<int64_t> step_in_name(const std::string& name, std::string_view suffix = "") {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int64_t step = 0;
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  return name == name_of_step(step, suffix) ? std::optional(step) : std::nullopt;
}

std::vector<int64_t> steps_with(const Path& checkpoints, std::string_view suffix) {
  std::vector<int64_t> steps;
  if (!fs::is_directory(checkpoints)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoints)) {
    if (const auto step = step_in_name(entry.path().filename(), suffix)) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

}  // namespace

Path step_folder(const Path& checkpoints, int64_t step) { return checkpoints / name_of_step(step); }

Path partial_folder(const Path& checkpoints, int64_t step) {
  return checkpoints / name_of_step(step, kPartial);
}

std::vector<int64_t> saved_steps(const Path& checkpoints) { return steps_with(checkpoints, ""); }

std::optional<Path> find_checkpoint(const Path& folder) {
  if (!fs::is_directory(folder)) return std::nullopt;
  for (const Path& checkpoints : {folder, folder / "checkpoints"}) {
    const std::vector<int64_t> steps = saved_steps(checkpoints);
    if (!steps.empty()) return step_folder(checkpoints, steps.front());
  }
  const bool is_checkpoint =
      fs::exists(folder / kManifestFile) || step_in_name(fs::canonical(folder).filename());
  return is_checkpoint ? std::optional(folder) : std::nullopt;
}

void remove_leftovers(const Path& checkpoints) {
  for (const std::string_view suffix : {kPartial, kRemoving}) {
    for (const int64_t step : steps_with(checkpoints, suffix)) {
      fs::remove_all(checkpoints / name_of_step(step, suffix));
    }
  }
}

void prune(const Path& checkpoints, int64_t keep) {
  const std::vector<int64_t> steps = saved_steps(checkpoints);
  for (int64_t index = keep; index < std::ssize(steps); ++index) {
    const Path removing = checkpoints / name_of_step(steps[index], kRemoving);
    publish(step_folder(checkpoints, steps[index]), removing);
    fs::remove_all(removing);
  }
}

Path set_aside(const Path& folder) {
  Path aside = folder.string() + ".set-aside";
  for (int number = 2; fs::exists(aside); ++number) {
    aside = fmt::format("{}.set-aside-{}", folder.string(), number);
  }
  fs::rename(folder, aside);
  return aside;
}

}  // namespace lockstep
