#include "comm/processes.h"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "comm/backend_group.h"
#include "comm/backends.h"
#include "comm/gloo_group.h"
#include "comm/rendezvous.h"

namespace lockstep {
namespace {

at::Device claim_device(DeviceChoice choice, const RankEnvironment& environment) {
  if (choice == DeviceChoice::cpu) return at::kCPU;
  const int gpus = at::hasCUDA() ? static_cast<int>(at::getNumGPUs()) : 0;
  if (gpus == 0) {
    if (choice != DeviceChoice::cuda) return at::kCPU;
    if (!at::detail::getCUDAHooks().isBuilt()) {
      throw Error(
          "device is cuda, but this program was built without CUDA; use the one that "
          "`./run build --cuda` makes, or set device=cpu");
    }
    throw Error(
        "device is cuda, but this process sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, "
        "or set device=cpu");
  }
  // With --gpus-per-task, srun shows each task only its own.
  const bool sees_only_its_own = gpus == 1 && environment.launcher == Launcher::srun;
  if (environment.local_size > gpus && !sees_only_its_own) {
    throw Error(
        "{} ranks on this machine need a GPU each, but it has {}; start fewer, or set "
        "device=cpu",
        environment.local_size, gpus);
  }
  const at::Device device(
      at::kCUDA, static_cast<at::DeviceIndex>(sees_only_its_own ? 0 : environment.local_rank));
  c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(device);
  return device;
}

class ProcessWorld final : public CheckedWorld {
 public:
  ProcessWorld(const RankEnvironment& environment, at::Device device, std::chrono::seconds timeout)
      : CheckedWorld(environment.rank, environment.size, device) {
    if (environment.size == 1) return;
    rendezvous_ = std::make_shared<Rendezvous>(environment, timeout);
    if (device.is_cpu()) links_ = std::make_shared<Links>(rendezvous_);
  }

  void announce_failure(std::string_view cause) {
    if (rendezvous_) rendezvous_->report_failure(cause);
  }

 private:
  std::unique_ptr<Group> connect(Membership membership) override {
    if (links_) return make_gloo_group(links_, std::move(membership));
    auto backend = make_nccl_backend(rendezvous_->section("nccl/" + membership.key), membership,
                                     device(), rendezvous_->timeout());
    return make_backend_group(std::move(backend), std::move(membership));
  }

  std::shared_ptr<Rendezvous> rendezvous_;
  std::shared_ptr<Links> links_;
};

}  // namespace

std::unique_ptr<World> join_world(const std::optional<RankEnvironment>& environment,
                                  DeviceChoice choice, std::chrono::seconds timeout) {
  if (timeout.count() < 1) throw Error("the timeout is {} s; use 1 or more", timeout.count());
  const RankEnvironment rank = environment.value_or(RankEnvironment{});
  return std::make_unique<ProcessWorld>(rank, claim_device(choice, rank), timeout);
}

void announce_failure(World& joined, std::string_view cause) {
  dynamic_cast<ProcessWorld&>(joined).announce_failure(cause);
}

}  // namespace lockstep
