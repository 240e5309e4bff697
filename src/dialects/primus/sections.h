#pragma once

#include <cstdint>
#include <optional>

#include "dialects/primus/experiment.h"
#include "dialects/translation.h"

// The parts of the translation, in the order in which they run.

namespace lockstep::primus {

/// The code of a finding about what Primus would do otherwise.
constexpr const char* kDiffersUpstream = "differs-upstream";

void translate_model(Translation& translation, const Experiment& experiment);
void translate_noising(Translation& translation);
void translate_precision(Translation& translation);
void translate_steps(Translation& translation);
void translate_optimizer(Translation& translation);
void translate_layout(Translation& translation);
void translate_files(Translation& translation, const Experiment& experiment);
void translate_data(Translation& translation);
void translate_evaluation(Translation& translation);

/// Accounts for every key that the sections above did not ask about.
void report_other_keys(Translation& translation, const Experiment& experiment, const Path& file);

/// Whether the flag is written, and true.
bool is_on(Translation& translation, const std::string& key);

/// The samples in a validation split, from its shards' indexes. Where the folder is not on this
/// machine, they are taken to be the benchmark's.
struct SplitSize {
  int64_t samples = 0;
  bool is_assumed = false;
};

/// Nothing if the folder exists, but cannot be counted without reading its shards.
std::optional<SplitSize> size_of_split(const Path& folder);

}  // namespace lockstep::primus
