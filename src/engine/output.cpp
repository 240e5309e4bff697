#include "engine/output.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "base/text.h"
#include "engine/refusal.h"
#include "recipe/load.h"
#include "recipe/resolved.h"
#include "recipe/yaml.h"
#include "weights/step_folders.h"

namespace lockstep {

namespace {

constexpr const char* kExportedStepFile = ".exported-step";
constexpr std::string_view kResolvedHeading = "# The resolved recipe, rewritten at every start.\n";

/// The keys that name files to read, with those files.
std::vector<std::pair<const char*, std::optional<std::string>>> inputs_named_in(
    const Recipe& recipe) {
  std::vector<std::pair<const char*, std::optional<std::string>>> inputs{
      {"model.from", recipe.model.from},         {"lora.from", recipe.lora.from},
      {"draft.from", recipe.draft.from},         {"draft.dump", recipe.draft.dump},
      {"data.tokenizer", recipe.data.tokenizer}, {"data.chat_template", recipe.data.chat_template}};
  for (const DataSource& source : recipe.data.train) inputs.emplace_back("data.train", source.path);
  for (const DataSource& source : recipe.data.eval.sources) {
    inputs.emplace_back("data.eval", source.path);
  }
  return inputs;
}

bool lies_in(const Path& path, const Path& folder) {
  std::error_code absent;
  for (Path above = weakly_canonical(path, absent); above.has_relative_path();
       above = above.parent_path()) {
    if (equivalent(above, folder, absent)) return true;
  }
  return false;
}

bool is_resolved_recipe(const Path& file) {
  const std::string text = read_file(file);
  if (text.starts_with(kResolvedHeading)) return true;
  Findings of_no_concern;
  return text == to_yaml(load_recipe(read_yaml_file(file, of_no_concern), file, {}, of_no_concern));
}

void require_folders(const Recipe& recipe, Findings& findings) {
  std::error_code absent;
  for (const Path& folder : {recipe.output, checkpoints_folder(recipe)}) {
    if (!exists(symlink_status(folder, absent)) || is_directory(folder, absent)) continue;
    findings.error(
        "bad-output", recipe.origin("output"),
        fmt::format("{} is no folder; move it, or choose another output", folder.string()));
  }
  if (!is_symlink(export_folder(recipe), absent)) return;
  findings.error("bad-output", recipe.origin("output"),
                 fmt::format("{} is a link, which the export would replace; remove it, and put "
                             "the whole output on the other disk",
                             export_folder(recipe).string()));
}

}  // namespace

void check_output(const Recipe& recipe, Findings& findings) {
  require_folders(recipe, findings);
  for (const auto& [key, input] : inputs_named_in(recipe)) {
    if (!input || !lies_in(*input, export_folder(recipe))) continue;
    findings.error(
        "output-replaces-input", recipe.origin(key),
        fmt::format("this run's export would replace {}; choose another output", *input));
  }
  std::error_code either_is_absent;
  if (equivalent(recipe.file, recipe.output / kRecipeFile, either_is_absent) &&
      !is_resolved_recipe(recipe.file)) {
    findings.error("output-replaces-input", recipe.origin("output"),
                   fmt::format("the resolved recipe would replace {}; rename that file, or choose "
                               "another output",
                               recipe.file));
  }
}

void write_resolved_recipe(const Recipe& recipe) {
  write_atomically(recipe.output / kRecipeFile, std::string(kResolvedHeading) + to_yaml(recipe));
}

void note_exported_step(const Recipe& recipe, int64_t step) {
  write_atomically(recipe.output / kExportedStepFile, std::to_string(step));
}

std::optional<int64_t> step_only_in_export(const Recipe& recipe) {
  const Path file = recipe.output / kExportedStepFile;
  std::error_code absent;
  if (!exists(file, absent) || !exists(export_folder(recipe), absent)) return std::nullopt;
  const std::optional<int64_t> step = number_spelt<int64_t>(read_file(file));
  const std::vector<int64_t> saved = saved_steps(checkpoints_folder(recipe));
  return saved.empty() || step > saved.front() ? step : std::nullopt;
}

Descriptor claim_output(const Recipe& recipe, Findings& findings) {
  const Path file = recipe.output / ".lock";
  Claim claim = try_to_lock(file);
  if (claim.is_held_elsewhere) {
    throw Refusal("another run is using {}; wait for it, or choose another output",
                  recipe.output.string());
  }
  if (!claim.why_unlocked.empty()) {
    findings.warning("output-unlocked", recipe.origin("output"),
                     fmt::format("cannot lock {} ({}), so nothing stops a second run from using it",
                                 file.string(), claim.why_unlocked));
  }
  return std::move(claim.descriptor);
}

OutputWatch::OutputWatch(Path output)
    : output_(std::move(output)), folder_(open_for_reading(output_)) {}

void OutputWatch::on_step(const StepReport& report) {
  struct stat named{};
  struct stat held{};
  // Any other failure may pass, and if it does not, the next write reports it.
  const bool is_named = stat(output_.c_str(), &named) == 0;
  if (!is_named && errno != ENOENT) return;
  if (is_named && fstat(folder_.number(), &held) == 0 && held.st_ino == named.st_ino) return;
  throw Refusal(
      "{} was moved or removed during step {}, and may be another run's by now, so this "
      "run stops",
      output_.string(), report.progress.step);
}

void remove_partial_files(const Path& output) {
  constexpr std::array kPatterns{"recipe.yaml.*.partial", "metrics.jsonl.*.partial",
                                 "summary.json.*.partial", ".exported-step.*.partial", ".shared-*"};
  for (const auto& entry : std::filesystem::directory_iterator(output)) {
    const std::string name = entry.path().filename();
    const auto matches = [&](const char* pattern) { return matches_glob(pattern, name); };
    if (entry.is_regular_file() && std::ranges::any_of(kPatterns, matches)) remove(entry.path());
  }
}

}  // namespace lockstep
