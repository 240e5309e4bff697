// Gives a LibTorch without CUDA a device of that name, on which the GPU tests can run. Its
// operators are the CPU's. Like a GPU, it refuses stray host tensors, and the host cannot follow
// its pointers. It has no queue, so it shows nothing about the order of streams.

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "gpu/step_watch.h"

namespace lockstep::testing {
namespace {

const c10::Device kSimulated(c10::kCUDA, 0);

/// Turns a host address into one that faults, and back.
void* flipped(const void* address) {
  constexpr uintptr_t kUnmappedBit = uintptr_t{1} << 55;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ kUnmappedBit);
}

struct SimulatedMemory final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* block = c10::alloc_cpu(bytes);
    return {flipped(block), block, &c10::free_cpu, kSimulated};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(flipped(to), flipped(from), bytes);
  }
  bool initialized() override { return false; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    return {};
  }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  void resetPeakStats(c10::DeviceIndex /*index*/) override {}
};

struct PinnedMemory final : c10::Allocator {
  static void release(void* block) { c10::free_cpu(block); }

  c10::DataPtr allocate(size_t bytes) override {
    void* block = c10::alloc_cpu(bytes);
    return {block, block, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

SimulatedMemory simulated_memory;
PinnedMemory pinned_memory;
const c10::AllocatorRegisterer<c10::kCUDA> kAllocatorRegistration(&simulated_memory);

struct SimulatedHooks final : at::CUDAHooksInterface {
  explicit SimulatedHooks(at::CUDAHooksArgs /*arguments*/) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::Device getDeviceFromPtr(void* /*data*/) const override { return kSimulated; }
  int getNumGPUs() const override { return 1; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
};

const at::RegistererCUDAHooksRegistry kHooksRegistration(
    "CUDAHooks", at::CUDAHooksRegistry(),
    at::RegistererCUDAHooksRegistry::DefaultCreator<SimulatedHooks>);

struct SimulatedGuard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  static c10::Stream only_stream() { return c10::Stream(c10::Stream::DEFAULT, kSimulated); }

  c10::Device getDevice() const override { return kSimulated; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return kSimulated; }
  c10::Stream getStream(c10::Device /*device*/) const noexcept override { return only_stream(); }
  c10::Stream exchangeStream(c10::Stream /*stream*/) const noexcept override {
    return only_stream();
  }
  c10::Stream getStreamFromGlobalPool(c10::Device /*device*/, bool /*is_urgent*/) const override {
    return only_stream();
  }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

C10_REGISTER_GUARD_IMPL(CUDA, SimulatedGuard);

constexpr c10::DispatchKeySet kSimulatedKeys(c10::DispatchKey::CUDA);

at::Tensor allocate(at::IntArrayRef size, std::optional<at::ScalarType> dtype,
                    std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                    std::optional<bool> /*is_pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &simulated_memory, kSimulatedKeys,
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor allocate_strided(at::IntArrayRef size, at::IntArrayRef stride,
                            std::optional<at::ScalarType> dtype,
                            std::optional<at::Layout> /*layout*/,
                            std::optional<at::Device> /*device*/,
                            std::optional<bool> /*is_pinned*/) {
  return at::detail::empty_strided_generic(size, stride, &simulated_memory, kSimulatedKeys,
                                           c10::dtype_or_default(dtype));
}

/// Only outputs are resized, so the elements need not be kept.
const at::Tensor& resize_output(const at::Tensor& tensor, at::IntArrayRef size,
                                std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() != size) {
    const at::Tensor fresh = at::empty(size, tensor.options());
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(size, fresh.strides(),
                                                        /*storage_offset=*/0);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen fixes the signature
}

at::Tensor seen_from_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(flipped(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                       tensor.scalar_type());
}

at::Tensor& copy_elements(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const at::DisableRecordFunctionGuard unwatched;
  if (to.numel() == 0) return to;
  const at::Tensor& other = to.is_cpu() ? to : from;
  const bool is_pageable =
      other.is_cpu() && other.storage().data_ptr().get_deleter() != &PinnedMemory::release;
  TORCH_CHECK(!(non_blocking && is_pageable), "a copy that must not block needs pinned memory");
  seen_from_host(to).copy_(seen_from_host(from));
  return to;
}

at::Tensor copy_result(const at::Tensor& from, const at::Tensor& to) {
  return to.resize_(from.sizes()).copy_(from);
}

void run_on_the_cpu(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const at::DisableRecordFunctionGuard unwatched;
  const size_t count = operation.schema().arguments().size();
  const c10::ArrayRef<const c10::IValue> arguments(stack->data() + stack->size() - count, count);
  TORCH_CHECK(!mixes_devices(arguments), operation.schema().name(), " has a stray CPU tensor");
  at::native::cpu_fallback(operation, stack, /*error_on_views=*/true);
}

}  // namespace

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_the_cpu>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", &allocate);
  library.impl("empty_strided", &allocate_strided);
  library.impl("resize_", &resize_output);
  library.impl("copy_", &copy_elements);
  library.impl("_copy_from_and_resize", &copy_result);
  library.impl("view", &at::native::view);
  library.impl("as_strided", &at::native::as_strided_tensorimpl);
  library.impl("_reshape_alias", &at::native::_reshape_alias);
  library.impl("unfold", &at::native::unfold);
  // The CPU's version checks strides and alignment with the same code as CUDA's.
  library.impl("_grouped_mm", torch::CppFunction::makeFromBoxedFunction<&run_on_the_cpu>());
}

}  // namespace lockstep::testing
