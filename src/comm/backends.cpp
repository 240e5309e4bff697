#include "comm/backends.h"

#include <ranges>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#ifdef USE_C10D_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "base/error.h"
#include "base/process.h"
#include "comm/sockets.h"

namespace lockstep {
namespace {

using c10d::ProcessGroupGloo;
using GlooDevices = std::vector<std::shared_ptr<gloo::transport::Device>>;

GlooDevices devices_on(std::string_view interfaces) {
  GlooDevices devices;
  for (const auto name : std::views::split(interfaces, ',')) {
    devices.push_back(ProcessGroupGloo::createDeviceForInterface({name.begin(), name.end()}));
  }
  return devices;
}

GlooDevices choose_devices(const RankEnvironment& environment) {
  if (environment.is_one_machine()) return {ProcessGroupGloo::createDeviceForHostname(kLoopback)};
  if (const auto interfaces = nonempty_variable("GLOO_SOCKET_IFNAME")) {
    return devices_on(*interfaces);
  }

  const std::string& host = environment.store.host;
  const std::string address = address_toward(host);
  if (is_loopback(address) && !is_loopback(host)) {
    throw Error(
        "the host '{}' is a loopback address here, which other machines cannot reach; set "
        "GLOO_SOCKET_IFNAME to the cluster's network interface",
        host);
  }
  return {ProcessGroupGloo::createDeviceForHostname(address)};
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_gloo_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    const RankEnvironment& environment,
                                                    std::chrono::seconds timeout) {
  const auto options = ProcessGroupGloo::Options::create(timeout);
  options->devices = choose_devices(environment);
  options->threads = 1;  // Sends and receives use none of them.
  return c10::make_intrusive<ProcessGroupGloo>(store, environment.rank, environment.size, options);
}

#ifdef USE_C10D_NCCL

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    const Membership& membership,
                                                    c10::Device device,
                                                    std::chrono::seconds timeout) {
  // Each group gets a stream of its own. Without priority, its kernels would queue behind the
  // products that they should overlap.
  const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = timeout;
  options->group_name = membership.key;
  options->global_ranks_in_group.assign(membership.members.begin(), membership.members.end());
  const auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(
      store, membership.rank, static_cast<int>(membership.members.size()), options);
  backend->setBoundDeviceId(device);
  backend->eagerConnectSingleDevice(device);
  return backend;
}

#else

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(
    const c10::intrusive_ptr<c10d::Store>& /*store*/, const Membership& membership,
    c10::Device device, std::chrono::seconds /*timeout*/) {
  throw Error(
      "group '{}' on {} needs NCCL, which this LibTorch lacks; build against one that has it, or "
      "set device=cpu",
      membership.name, device.str());
}

#endif

}  // namespace lockstep
