// Built in place of ucx/ when LOCKSTEP_UCX is off.

#include "base/error.h"
#include "stream/transport.h"

namespace lockstep::stream {
namespace {

Error built_without_ucx() {
  return Error(
      "this Lockstep was built without UCX, so it cannot stream hidden states; build it with "
      "-DLOCKSTEP_UCX=ON, or set draft.states to online or offline");
}

}  // namespace

void require_transport() { throw built_without_ucx(); }

std::unique_ptr<SharedMemory> share_memory(const Interface& /*interface*/, size_t /*bytes*/) {
  throw built_without_ucx();
}

std::unique_ptr<MemoryReader> open_memory(const Interface& /*interface*/,
                                          const RemoteMemory& /*remote*/, Duration /*patience*/,
                                          const Alarm& /*stop*/) {
  throw built_without_ucx();
}

}  // namespace lockstep::stream
