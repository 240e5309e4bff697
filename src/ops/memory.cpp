#include "ops/memory.h"

#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "ops/block_pool.h"

namespace lockstep::ops {
namespace {

struct Counter {
  std::atomic<int64_t> live = 0;
  std::atomic<int64_t> peak = 0;  ///< Raised only by the thread that the counter belongs to.
};

/// The counter that this thread's allocations on `device`, the CPU or Meta, are charged to.
std::shared_ptr<Counter>& thread_counter(c10::DeviceType device) {
  thread_local std::shared_ptr<Counter> cpu;
  thread_local std::shared_ptr<Counter> meta;
  return device == c10::kCPU ? cpu : meta;
}

/// One allocation's bytes, counted for as long as this exists.
class Charge {
 public:
  Charge(c10::DeviceType device, size_t bytes) : counter_(thread_counter(device)), bytes_(bytes) {
    if (!counter_) return;
    const int64_t live = counter_->live += static_cast<int64_t>(bytes);
    if (live > counter_->peak) counter_->peak = live;
  }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() {
    if (counter_) counter_->live -= static_cast<int64_t>(bytes_);
  }

  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<Counter> counter_;
  size_t bytes_;
};

/// A tensor's data follows its Header: oneDNN frees by the data's address alone.
class CachingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, &release, c10::kCPU};
    const size_t size = block_bytes(bytes);
    void* block = bytes < kLeastPooledBytes ? ::operator new(size) : pool_for(bytes).take(size);
    void* data = static_cast<std::byte*>(block) + sizeof(Header);
    size_t room = size - sizeof(Header);
    std::align(BlockPool::kAlignment, bytes, data, room);
    new (header_of(data)) Header{{c10::kCPU, bytes}, block};
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  struct Header {
    Charge charge;
    void* block;
  };
  static_assert(sizeof(Header) <= BlockPool::kAlignment);

  /// Smaller tensors come from the heap, which reuses them as well and has no lock that all thread
  /// ranks would queue for.
  static constexpr size_t kLeastPooledBytes = size_t{16} << 10;

  /// A pool's blocks are aligned, and the heap's need room to be.
  static size_t block_bytes(size_t bytes) {
    return bytes + BlockPool::kAlignment + (bytes < kLeastPooledBytes ? sizeof(Header) : 0);
  }

  static Header* header_of(void* data) { return static_cast<Header*>(data) - 1; }

  /// Two size classes, so that a long-lived scalar cannot split the room of large tensors.
  static BlockPool& pool_for(size_t bytes) {
    // Never destroyed, since static tensors may be freed later still.
    static auto* const small = new BlockPool(size_t{64} << 20);
    static auto* const large = new BlockPool(size_t{1} << 30);
    return bytes < (size_t{128} << 10) ? *small : *large;
  }

  static void release(void* data) {
    if (data == nullptr) return;
    c10::profiledCPUMemoryReporter().Delete(data);
    Header* header = std::launder(header_of(data));
    const size_t bytes = header->charge.bytes();
    void* block = header->block;
    header->~Header();
    if (bytes < kLeastPooledBytes) return ::operator delete(block);
    pool_for(bytes).give_back(static_cast<std::byte*>(block), block_bytes(bytes));
  }
};

/// Shape-only tensors have no data, but are charged as if they had.
class MetaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const auto release = [](void* charge) { delete static_cast<Charge*>(charge); };
    return {nullptr, new Charge(c10::kMeta, bytes), release, c10::kMeta};
  }

  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {}
};

/// An accelerator has one rank, so its allocator's totals are that rank's.
c10::CachingAllocator::Stat requested_bytes(c10::Device device) {
  c10::DeviceAllocator* allocator = c10::getDeviceAllocator(device.type());
  if (!allocator->initialized()) return {};
  constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return allocator->getDeviceStats(device.index()).requested_bytes[kAllPools];
}

}  // namespace

void install_caching_allocator() {
  static std::once_flag once;
  std::call_once(once, [] {
    constexpr uint8_t kAboveDefault = 1;
    c10::SetAllocator(c10::kCPU, new CachingAllocator, kAboveDefault);
    c10::SetAllocator(c10::kMeta, new MetaAllocator, kAboveDefault);
  });
}

struct MemoryAccount::State {
  c10::Device device;
  std::shared_ptr<Counter> counter;  ///< Null for an accelerator.
  std::shared_ptr<Counter> outer;    ///< What the thread was charged to before.
};

MemoryAccount::MemoryAccount(c10::Device device) : state_(new State{.device = device}) {
  install_caching_allocator();
  if (device.is_cpu() || device.is_meta()) {
    state_->counter = std::make_shared<Counter>();
    state_->outer = std::exchange(thread_counter(device.type()), state_->counter);
  } else if (!device.has_index()) {
    state_->device.set_index(c10::impl::getDeviceGuardImpl(device.type())->getDevice().index());
  }
}

MemoryAccount::~MemoryAccount() {
  if (!state_->counter) return;
  std::shared_ptr<Counter>& current = thread_counter(state_->device.type());
  if (current == state_->counter) current = state_->outer;
}

int64_t MemoryAccount::live_bytes() const {
  return state_->counter ? state_->counter->live.load() : requested_bytes(state_->device).current;
}

int64_t MemoryAccount::peak_bytes() const {
  return state_->counter ? state_->counter->peak.load() : requested_bytes(state_->device).peak;
}

void MemoryAccount::reset_peak() {
  if (state_->counter) {
    state_->counter->peak = state_->counter->live.load();
    return;
  }
  c10::DeviceAllocator* allocator = c10::getDeviceAllocator(state_->device.type());
  if (allocator->initialized()) allocator->resetPeakStats(state_->device.index());
}

}  // namespace lockstep::ops
