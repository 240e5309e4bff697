#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "stream/protocol.h"
#include "stream/waiting.h"

namespace lockstep::stream {

/// A request that has a slot to be answered in.
struct Order {
  uint64_t trainer = 0;
  Request request;
  int64_t slot = 0;
};

/// Who has which slot of a replica's pool, and who waits for one. A request costs its trainer a
/// credit, which comes back with the slot; so the queue is bounded too. It has no lock of its own.
class SlotLedger {
 public:
  SlotLedger(int64_t slots, int64_t credits);

  /// False if the trainer has no credit left.
  bool enqueue(uint64_t trainer, Request request);
  /// The oldest request, if there is a free slot.
  std::optional<Order> take();
  /// The slot is filled. False if its trainer has gone meanwhile, which frees it.
  bool lend(int64_t slot, Clock::time_point now);
  /// False unless the slot is lent to this trainer.
  bool release(uint64_t trainer, int64_t slot);
  /// Drops its requests, and frees its slots but for one that is being filled.
  void forget(uint64_t trainer);

  int64_t credits_spent(uint64_t trainer) const;
  bool has_had_a_slot_since(uint64_t trainer, Clock::time_point time) const;

 private:
  enum class State : uint8_t { free, filling, orphaned, lent };
  struct Slot {
    State state = State::free;
    uint64_t trainer = 0;
    Clock::time_point lent_at;
  };

  int64_t credits_;
  std::vector<Slot> slots_;
  std::deque<Order> waiting_;
};

}  // namespace lockstep::stream
