#include "tasks/flux/task.h"

namespace lockstep {

std::unique_ptr<Task> plan_flux_task(const Recipe& /*recipe*/, int /*ranks*/,
                                     Findings& /*findings*/) {
  return nullptr;
}

}  // namespace lockstep
