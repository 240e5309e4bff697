#include "comm/group.h"

#include <utility>

namespace lockstep {

void Handle::wait() {
  if (const std::function<void()> finish = std::exchange(finish_, nullptr)) finish();
}

}  // namespace lockstep
