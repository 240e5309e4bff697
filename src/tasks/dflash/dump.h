#pragma once

#include <functional>

#include "models/draft/target.h"
#include "tasks/dflash/samples.h"

// Hidden states on the disk.

namespace lockstep::dflash {

struct Dump {
  Data data;
  std::function<HiddenStates(const Sample&)> read_states;
};

/// Opens `draft.dump`, in Lockstep's format or Model-Optimizer's. Throws InputError if it is
/// incomplete, or of another target or other layers.
Dump open_dump(const Recipe& recipe, const DraftTarget& target, Findings& findings);

/// A folder of Model-Optimizer's `.pt` files.
Dump open_pt_dump(const Recipe& recipe, const DraftTarget& target, Findings& findings);

/// Writes `draft.dump`. Several may write one dump, each its own samples.
class DumpWriter {
 public:
  /// Throws InputError if the folder holds anything but the beginnings of this very dump.
  DumpWriter(const Recipe& recipe, const StateOrigin& origin, const Data& data);

  /// Whether an earlier run wrote this sample.
  bool has(Purpose split, int64_t number, const Sample& sample) const;
  /// The file appears whole or not at all.
  void write(Purpose split, int64_t number, const Sample& sample, const HiddenStates& states) const;

 private:
  Path folder_;
};

/// Throws InputError, which names the file, for a token outside the vocabulary.
void check_tokens(const Sample& sample, int64_t vocabulary);

}  // namespace lockstep::dflash
