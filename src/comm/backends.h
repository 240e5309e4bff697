#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>

#include "comm/checked.h"
#include "comm/rank_environment.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace lockstep {

/// Connects every rank with every other over Gloo. Ranks on one machine listen on loopback alone;
/// otherwise on $GLOO_SOCKET_IFNAME, or on the interface that leads to the store.
c10::intrusive_ptr<c10d::Backend> make_gloo_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    const RankEnvironment& environment,
                                                    std::chrono::seconds timeout);

/// Connects one group over NCCL. Throws Error if LibTorch was built without it.
c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    const Membership& membership,
                                                    c10::Device device,
                                                    std::chrono::seconds timeout);

}  // namespace lockstep
