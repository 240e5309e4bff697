#pragma once

#include <memory>

#include "comm/backends.h"
#include "comm/checked.h"

namespace lockstep {

/// A group that maps each operation to the c10d backend's own, as suits NCCL. On a GPU, waiting
/// orders the current stream after the operation and does not block the host.
std::unique_ptr<Group> make_backend_group(c10::intrusive_ptr<c10d::Backend> backend,
                                          Membership membership);

}  // namespace lockstep
