#pragma once

#include <string>

#include "dialects/primus/experiment.h"
#include "dialects/translation.h"

// The parts of the translation, in the order in which they run.

namespace lockstep::primus {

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

}  // namespace lockstep::primus
