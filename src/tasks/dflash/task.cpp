#include "tasks/dflash/task.h"

namespace lockstep {

std::unique_ptr<Task> plan_dflash_task(const Recipe& /*recipe*/, int /*ranks*/,
                                       Findings& /*findings*/) {
  return nullptr;
}

}  // namespace lockstep
