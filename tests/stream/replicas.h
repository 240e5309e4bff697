#pragma once

#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <sys/socket.h>

#include <atomic>
#include <functional>
#include <future>
#include <thread>

#include "stream/client.h"
#include "stream/folder.h"
#include "stream/payload.h"
#include "stream/server.h"
#include "support/scratch.h"

// Replicas without a model, on loopback.

namespace lockstep::stream {

using namespace std::chrono_literals;
using Ids = std::vector<int64_t>;
using ::testing::AllOf;
using testing::error_of;
using ::testing::HasSubstr;

/// Only a test that fails waits this long.
inline constexpr Duration kLongWait = 30s;

inline StateOrigin small_origin(int64_t width = 8) {
  return {.target = {"llama", 4, width, 100, "ends", "body"}, .capture_layers = {2, 4}};
}

/// Different for any other tokens.
inline at::Tensor states_of(const Ids& ids, const StateOrigin& origin = small_origin()) {
  const int64_t width = origin.target.width;
  return at::tensor(ids).view({-1, 1, 1}) * 1000 +
         at::arange(std::ssize(ids) * 2 * width, at::kFloat).view({-1, 2, width});
}

template <typename Condition>
bool eventually(const Condition& holds) {
  const Clock::time_point end = Clock::now() + kLongWait;
  while (!holds()) {
    if (Clock::now() > end) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

/// What the replicas and trainers of one test share.
struct Job {
  Job() {
    recipe.output = scratch.path();
    recipe.data.seq_length = 16;
    recipe.stream.timeout_seconds = 30;
  }

  Path folder() const { return stream_folder(recipe); }
  ServerOptions options() const { return server_options(recipe, origin); }
  StateClient client() const { return {recipe, origin}; }

  testing::Scratch scratch;
  Recipe recipe;
  StateOrigin origin = small_origin();
};

/// A real server, whose orders the test takes and fills.
struct ManualReplica {
  ManualReplica(const Job& job, const std::string& name)
      : ManualReplica(job, name, job.options()) {}
  ManualReplica(const Job& job, const std::string& name, const ServerOptions& given)
      : options(given), server(given), announcement(job.folder(), name, server.address()) {}

  Order take() { return server.next_order(kLongWait).value(); }
  void fill(const Order& order) {
    const at::Tensor states = states_of(order.request.ids, options.origin);
    server.answer(order, states.to(scalar_type_of(options.precision)));
  }

  ServerOptions options;
  StateServer server;
  Announcement announcement;
};

/// One that fills every order by itself.
struct WorkingReplica : ManualReplica {
  using ManualReplica::ManualReplica;

  std::atomic<int64_t> served = 0;
  std::jthread thread{[this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::optional<Order> order = server.next_order(10ms);
      if (!order) continue;
      ++served;
      fill(*order);
    }
  }};
};

/// Answers every request, but `spoil` changes the reply or the slot first, or withholds the reply.
class FaultyReplica {
 public:
  using Spoil = std::function<void(std::optional<Reply>&, std::byte* slot)>;

  FaultyReplica(const Job& job, const std::string& name, Spoil spoil)
      : origin_(job.origin),
        spoil_(std::move(spoil)),
        announcement_(job.folder(), name, local_address(listener_)) {}
  ~FaultyReplica() { stop_.raise(); }

  int64_t requests() const { return requests_; }

 private:
  static constexpr int64_t kSlotBytes = 4096;

  void run() {
    while (!stop_.wait(5ms)) {
      Descriptor socket(accept4(listener_.number(), nullptr, nullptr, SOCK_NONBLOCK));
      if (socket.number() >= 0) error_of([&] { talk(Channel(std::move(socket))); });
    }
  }

  /// Ends by throwing, when the trainer leaves.
  void talk(Channel channel) {
    const Deadline deadline(kLongWait, &stop_);
    channel.accept_requests_of(16);
    channel.receive(deadline);
    channel.send(Welcome{origin_, 16, 1, 1, kSlotBytes, pool_->description()}, deadline);
    while (true) {
      const Message message = channel.receive(deadline);
      const auto* request = std::get_if<Request>(&message);
      if (request == nullptr) continue;
      const at::Tensor states = states_of(request->ids);
      const std::span bytes(static_cast<const std::byte*>(states.data_ptr()), states.nbytes());
      std::optional reply = Reply{.request = request->number,
                                  .origin = origin_,
                                  .ids_digest = digest_of_ids(request->ids),
                                  .checksum = copy_payload(bytes, pool_->data())};
      spoil_(reply, pool_->data());
      if (reply) channel.send(*reply, deadline);
      ++requests_;
    }
  }

  StateOrigin origin_;
  Spoil spoil_;
  Descriptor listener_ = listen_at({.host = "127.0.0.1"});
  std::unique_ptr<SharedMemory> pool_ = share_memory(interface_of(listener_), kSlotBytes);
  Announcement announcement_;
  Alarm stop_;
  std::atomic<int64_t> requests_ = 0;
  std::jthread thread_{[this] { run(); }};
};

inline std::future<HiddenStates> fetch_later(StateClient& client, const Ids& ids) {
  return std::async(std::launch::async, [&client, ids] { return client.fetch(ids); });
}

}  // namespace lockstep::stream
