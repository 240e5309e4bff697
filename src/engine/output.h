#pragma once

#include "base/files.h"
#include "base/finding.h"
#include "recipe/recipe.h"

namespace lockstep {

// What a run keeps in its output.
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kSummaryFile = "summary.json";
inline Path checkpoints_folder(const Recipe& recipe) { return recipe.output / "checkpoints"; }
inline Path export_folder(const Recipe& recipe) { return recipe.output / "export"; }

/// Refuses a run whose export would replace the model that it starts from.
void check_output(const Recipe& recipe, Findings& findings);

/// Keeps other runs out of an existing output folder until the result is closed, or this process
/// ends. Throws if another run has it, and warns if the file system has no locks.
Descriptor claim_output(const Recipe& recipe, Findings& findings);

/// Removes the small files that a killed run was writing. For whoever has claimed the folder.
void remove_partial_files(const Path& output);

}  // namespace lockstep
