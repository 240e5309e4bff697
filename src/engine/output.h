#pragma once

#include <optional>

#include "base/files.h"
#include "base/finding.h"
#include "engine/observer.h"
#include "recipe/recipe.h"

namespace lockstep {

// What a run keeps in its output.
constexpr const char* kRecipeFile = "recipe.yaml";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kSummaryFile = "summary.json";
inline Path checkpoints_folder(const Recipe& recipe) { return recipe.output / "checkpoints"; }
inline Path export_folder(const Recipe& recipe) { return recipe.output / "export"; }

/// Refuses a run that would replace one of its own inputs, or could not write its results.
void check_output(const Recipe& recipe, Findings& findings);

void write_resolved_recipe(const Recipe& recipe);
void note_exported_step(const Recipe& recipe, int64_t step);

/// The step of the run's export, if that is later than all of its checkpoints.
std::optional<int64_t> step_only_in_export(const Recipe& recipe);

/// Keeps other runs out of an existing output folder until the result is closed, or this process
/// ends. Throws if another run has it, and warns if the file system has no locks.
Descriptor claim_output(const Recipe& recipe, Findings& findings);

/// Stops a run whose output folder has been removed or moved: another may have taken the name.
class OutputWatch final : public Observer {
 public:
  explicit OutputWatch(Path output);

  void on_step(const StepReport& report) override;

 private:
  Path output_;
  Descriptor folder_;
};

/// Removes the small files that a killed run was writing. For whoever has claimed the folder.
void remove_partial_files(const Path& output);

}  // namespace lockstep
