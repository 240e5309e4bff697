#include <array>
#include <thread>

#include "stream/transport.h"
#include "stream/ucx/worker.h"

namespace lockstep::stream {
namespace {

class UcxSharedMemory final : public SharedMemory {
 public:
  UcxSharedMemory(const Interface& interface, size_t bytes)
      : worker_(interface),
        memory_(worker_.map(nullptr, bytes,
                            UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                                UCP_MEM_MAP_PROT_REMOTE_READ)) {
    ucp_mem_attr_t attributes{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    check_ucx(ucx().ucp_mem_query(memory_.get(), &attributes), "locate the pool");
    data_ = static_cast<std::byte*>(attributes.address);
    description_ = {.worker = worker_.address(),
                    .key = packed_key(),
                    .base = reinterpret_cast<uintptr_t>(data_)};
    thread_ = std::jthread([this](const std::stop_token& stop) { answer_readers(stop); });
  }

  std::byte* data() const override { return data_; }
  const RemoteMemory& description() const override { return description_; }

 private:
  std::string packed_key() const {
    void* packed = nullptr;
    size_t size = 0;
    check_ucx(ucx().ucp_rkey_pack(worker_.context(), memory_.get(), &packed, &size),
              "make a key for the pool");
    std::string key(static_cast<const char*>(packed), size);
    ucx().ucp_rkey_buffer_release(packed);
    return key;
  }

  /// Connections, and reads over TCP, need this side's help.
  void answer_readers(const std::stop_token& stop) const {
    const std::stop_callback wake(stop, [this] { stopping_.raise(); });
    try {
      while (!stop.stop_requested()) {
        const std::optional<pollfd> idle = worker_.advance();
        if (!idle) continue;
        std::array watched{*idle, stopping_.watch()};
        wait_for_any(watched, Clock::time_point::max());
      }
    } catch (const Error& error) {
      tell(fmt::format("{}; trainers will find that reads from this replica stall", error.what()));
    }
  }

  UcxWorker worker_;
  Registration memory_;
  std::byte* data_ = nullptr;
  RemoteMemory description_;
  Alarm stopping_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<SharedMemory> share_memory(const Interface& interface, size_t bytes) {
  return std::make_unique<UcxSharedMemory>(interface, bytes);
}

}  // namespace lockstep::stream
