#include "ops/upload.h"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace lockstep::ops {
namespace {

/// A smaller copy takes less time than ordering two streams.
constexpr size_t kLeastPrefetchedBytes = size_t{256} << 10;

at::Tensor queue_copy(const at::Tensor& host, c10::Device device) {
  return host.to(at::TensorOptions(device), /*non_blocking=*/true);
}

/// The host runs ahead of the GPU, so on a stream of its own the copy overlaps the kernels that
/// were queued before it.
at::Tensor prefetch(const at::Tensor& pinned, c10::Device device) {
  const c10::impl::VirtualGuardImpl gpu(device.type());
  // Always the same, as the allocator caches blocks by stream. A thread serves one GPU.
  thread_local const c10::Stream copying = gpu.getStreamFromGlobalPool(device);
  const c10::StreamGuard on_copying(copying);
  const c10::Stream computing = on_copying.original_stream();
  at::Tensor copy = queue_copy(pinned, device);
  c10::Event arrival(device.type());
  arrival.record(copying);
  arrival.block(computing);
  // Otherwise a later copy could be given the block while kernels have yet to read it.
  gpu.recordDataPtrOnStream(copy.storage().data_ptr(), computing);
  return copy;
}

}  // namespace

at::Tensor upload(const at::Tensor& host, c10::Device device) {
  if (!host.is_cpu() || device.is_cpu()) return host.to(device);
  if (!device.is_cuda()) return queue_copy(host, device);
  // LibTorch does not reuse a pinned block before the copies that read it have ended.
  const at::Tensor pinned = at::empty(host.sizes(), host.options().pinned_memory(true)).copy_(host);
  return pinned.nbytes() < kLeastPrefetchedBytes ? queue_copy(pinned, device)
                                                 : prefetch(pinned, device);
}

void upload_into(const at::Tensor& target, const at::Tensor& host) {
  target.copy_(target.is_cuda() ? upload(host, target.device()) : host,
               /*non_blocking=*/!target.is_cpu());
}

}  // namespace lockstep::ops
