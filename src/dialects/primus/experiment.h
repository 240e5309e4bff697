#pragma once

#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "recipe/overrides.h"

namespace lockstep::primus {

/// An experiment with its presets and the command line. Keys are bare: `lr`, `workspace`.
struct Experiment {
  Node inherited;  ///< From the presets: `config` over `model`.
  Node written;    ///< In the experiment's own files, and on the command line.
  std::vector<Override> native_overrides;

  Node settings() const { return merged(inherited, written); }
};

/// Follows `extends`, finds the presets and expands variables. Throws InputError for a file that
/// is missing or cannot be read.
Experiment read_experiment(Node document, const Path& file, const std::vector<Override>& overrides,
                           Findings& findings);

}  // namespace lockstep::primus
