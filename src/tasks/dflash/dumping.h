#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "comm/group.h"
#include "infer/runner.h"
#include "tasks/dflash/dump.h"

namespace lockstep::dflash {

/// Every `count`th sample, from the `index`th on.
struct DumpPart {
  int64_t index = 0;
  int64_t count = 1;
};

struct DumpProgress {
  int64_t samples = 0;  ///< In this part.
  int64_t done = 0;
  int64_t written = 0;  ///< The rest of those done were there already.
  int64_t bytes = 0;
};

/// Runs the target over a draft recipe's data, into `draft.dump`.
class Dumping {
 public:
  /// Opens the data and the folder. Throws as prepare_task() does.
  Dumping(const Recipe& recipe, int ranks, Findings& findings);

  /// Collective. The first rank writes, and hears of its progress.
  DumpProgress run(World& world, const DumpPart& part,
                   const std::function<void(const DumpProgress&)>& report) const;

 private:
  std::unique_ptr<FrozenModel> model_;
  StateOrigin origin_;
  Data data_;
  std::optional<DumpWriter> writer_;
};

}  // namespace lockstep::dflash
