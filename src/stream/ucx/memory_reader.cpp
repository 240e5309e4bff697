#include <algorithm>
#include <deque>
#include <map>

#include "stream/payload.h"
#include "stream/transport.h"
#include "stream/ucx/worker.h"

namespace lockstep::stream {
namespace {

/// Enough to keep the wire busy while a piece is hashed.
constexpr size_t kPiecesInFlight = 4;

struct FreeRequest {
  void operator()(void* request) const { ucx().ucp_request_free(request); }
};
/// Null if the operation was complete at once.
using Operation = std::unique_ptr<void, FreeRequest>;

Operation started(ucs_status_ptr_t request, std::string_view action) {
  if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request), action);
  return Operation(request);
}

/// The operations that fail report the cause. Without a handler UCX would print it as well.
void leave_to_the_operations(void* /*argument*/, ucp_ep_h /*endpoint*/, ucs_status_t /*status*/) {}

class UcxMemoryReader final : public MemoryReader {
 public:
  UcxMemoryReader(const Interface& interface, Duration patience, const Alarm& stop)
      : worker_(interface), patience_(patience), stop_(stop) {}
  UcxMemoryReader(const UcxMemoryReader&) = delete;
  UcxMemoryReader& operator=(const UcxMemoryReader&) = delete;
  ~UcxMemoryReader() override {
    key_.reset();  // UCX wants a key that no read is using to end before its endpoint.
    disconnect();
  }

  void connect(const RemoteMemory& remote) {
    const ucp_ep_params_t wanted{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(remote.worker.data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {.cb = leave_to_the_operations}};
    check_ucx(ucx().ucp_ep_create(worker_.handle(), &wanted, &endpoint_),
              "reach the replica (are UCX_TLS and UCX_NET_DEVICES right on both sides?)");
    ucp_rkey_h key = nullptr;
    check_ucx(ucx().ucp_ep_rkey_unpack(endpoint_, remote.key.data(), &key), "open the pool");
    key_.reset(key, ucx().ucp_rkey_destroy);
    base_ = remote.base;
    void* mapped = nullptr;
    if (ucx().ucp_rkey_ptr(key, base_, &mapped) == UCS_OK)
      mapped_ = static_cast<std::byte*>(mapped);
  }

  uint64_t read(size_t offset, size_t bytes, std::span<std::byte> buffer) override {
    if (mapped_ != nullptr) return copy_payload({mapped_ + offset, bytes}, buffer.data());
    try {
      return get(base_ + offset, buffer.first(bytes), registration_of(buffer));
    } catch (const Error&) {
      disconnect();
      throw;
    }
  }

  std::string_view route() const override {
    return mapped_ != nullptr ? "shared memory" : "network";
  }

 private:
  ucp_mem_h registration_of(std::span<std::byte> buffer) {
    Registration& known = buffers_[buffer.data()];
    if (!known) {
      known = worker_.map(buffer.data(), buffer.size(),
                          UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE);
    }
    return known.get();
  }

  uint64_t get(uint64_t source, std::span<std::byte> destination, ucp_mem_h registration) {
    const ucp_request_param_t options{.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = registration};
    const auto piece_at = [&](size_t start) {
      return destination.subspan(start, std::min(kPieceBytes, destination.size() - start));
    };
    PayloadChecksum sum;
    std::deque<Operation> in_flight;
    size_t asked = 0;
    for (size_t arrived = 0; arrived < destination.size(); arrived += kPieceBytes) {
      for (; asked < destination.size() && in_flight.size() < kPiecesInFlight;
           asked += kPieceBytes) {
        const std::span<std::byte> piece = piece_at(asked);
        in_flight.push_back(started(ucx().ucp_get_nbx(endpoint_, piece.data(), piece.size(),
                                                      source + asked, key_.get(), &options),
                                    "read the states"));
      }
      check_ucx(finish(in_flight.front(), Deadline(patience_, &stop_)), "read the states");
      in_flight.pop_front();
      sum.add(piece_at(arrived));
    }
    return sum.value();
  }

  ucs_status_t finish(const Operation& operation, const Deadline& deadline) const {
    while (operation) {
      const ucs_status_t status = ucx().ucp_request_check_status(operation.get());
      if (status != UCS_INPROGRESS) return status;
      const std::optional<pollfd> idle = worker_.advance();
      const bool is_pending = ucx().ucp_request_check_status(operation.get()) == UCS_INPROGRESS;
      if (idle && is_pending) deadline.wait(*idle, "UCX");
    }
    return UCS_OK;
  }

  /// Cancels what is in flight, and asks nothing of the peer, which may be dead.
  void disconnect() {
    if (endpoint_ == nullptr) return;
    const ucp_request_param_t options{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                      .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void* closing = ucx().ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &options);
    try {
      if (UCS_PTR_IS_PTR(closing)) finish(Operation(closing), Deadline(patience_));
    } catch (const Error& error) {
      tell(fmt::format("cannot close a connection: {}", error.what()));
    }
  }

  UcxWorker worker_;
  Duration patience_;
  const Alarm& stop_;
  ucp_ep_h endpoint_ = nullptr;
  std::shared_ptr<ucp_rkey> key_;
  uint64_t base_ = 0;
  const std::byte* mapped_ = nullptr;  ///< The pool itself, where it is in this host's memory.
  std::map<const std::byte*, Registration> buffers_;
};

}  // namespace

std::unique_ptr<MemoryReader> open_memory(const Interface& interface, const RemoteMemory& remote,
                                          Duration patience, const Alarm& stop) {
  auto reader = std::make_unique<UcxMemoryReader>(interface, patience, stop);
  reader->connect(remote);
  return reader;
}

}  // namespace lockstep::stream
