#pragma once

#include <ATen/core/Tensor.h>

#include <condition_variable>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "stream/channel.h"
#include "stream/slots.h"
#include "stream/transport.h"

namespace lockstep::stream {

struct ServerOptions {
  StateOrigin origin;
  Precision precision = Precision::fp32;
  Address listen;
  std::string token;
  int64_t slots = 0;
  int64_t max_tokens = 0;
  Duration lease{};  ///< A trainer that keeps a slot for longer counts as dead.
};

/// Makes the job's token if there is none yet.
ServerOptions server_options(const Recipe& recipe, StateOrigin origin);

/// A replica's pool, and its side of the protocol. A thread of its own talks to the trainers; the
/// owner takes their orders and fills them.
class StateServer {
 public:
  explicit StateServer(ServerOptions options);

  /// Where trainers reach it: under the host's name, if it listens on every address.
  const Address& address() const { return address_; }
  int64_t pool_bytes() const { return options_.slots * slot_bytes_; }

  /// Its ids are at most max_tokens, and all in the vocabulary.
  std::optional<Order> next_order(Duration most_wait);
  /// `planes` is [tokens, capture layers, width], in the precision of the options.
  void answer(const Order& order, const at::Tensor& planes);

 private:
  struct Trainer {
    Channel channel;
    std::string name;
    Clock::time_point connected_at;
    bool is_trusted = false;
  };

  void run(const std::stop_token& stop);
  void attend_once();
  void accept_trainer();
  /// Runs `action`, and drops the trainer if that fails.
  void deal_with(uint64_t id, const std::function<void(Trainer&)>& action);
  void handle(uint64_t id, Trainer& trainer, Message message);
  void greet(Trainer& trainer, const Message& message) const;
  void look_after(uint64_t id, Trainer& trainer) const;

  ServerOptions options_;
  int64_t credits_;
  int64_t slot_bytes_;
  Descriptor listener_;
  Address address_;
  std::unique_ptr<SharedMemory> pool_;
  Alarm wake_;

  std::mutex mutex_;  ///< For all below.
  std::condition_variable changed_;
  SlotLedger ledger_;
  std::map<uint64_t, Trainer> trainers_;
  uint64_t last_trainer_ = 0;
  Clock::time_point next_round_;
  bool is_accepting_ = true;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace lockstep::stream
