#include "stream/slots.h"

#include <algorithm>

namespace lockstep::stream {

SlotLedger::SlotLedger(int64_t slots, int64_t credits) : credits_(credits), slots_(slots) {}

bool SlotLedger::enqueue(uint64_t trainer, Request request) {
  if (credits_spent(trainer) >= credits_) return false;
  waiting_.push_back({.trainer = trainer, .request = std::move(request)});
  return true;
}

std::optional<Order> SlotLedger::take() {
  // The lowest, so that the same few slots stay warm and the others are never touched.
  const auto slot = std::ranges::find(slots_, State::free, &Slot::state);
  if (waiting_.empty() || slot == slots_.end()) return std::nullopt;
  Order order = std::move(waiting_.front());
  waiting_.pop_front();
  order.slot = slot - slots_.begin();
  *slot = {.state = State::filling, .trainer = order.trainer};
  return order;
}

bool SlotLedger::lend(int64_t slot, Clock::time_point now) {
  Slot& filled = slots_.at(slot);
  filled.state = filled.state == State::filling ? State::lent : State::free;
  filled.lent_at = now;
  return filled.state == State::lent;
}

bool SlotLedger::release(uint64_t trainer, int64_t slot) {
  if (slot < 0 || slot >= std::ssize(slots_)) return false;
  if (slots_[slot].state != State::lent || slots_[slot].trainer != trainer) return false;
  slots_[slot] = {};
  return true;
}

void SlotLedger::forget(uint64_t trainer) {
  std::erase_if(waiting_, [&](const Order& order) { return order.trainer == trainer; });
  for (Slot& slot : slots_) {
    if (slot.trainer != trainer) continue;
    if (slot.state == State::lent) slot = {};
    if (slot.state == State::filling) slot.state = State::orphaned;
  }
}

int64_t SlotLedger::credits_spent(uint64_t trainer) const {
  const auto is_held = [&](const Slot& slot) {
    return slot.trainer == trainer && (slot.state == State::filling || slot.state == State::lent);
  };
  return std::ranges::count(waiting_, trainer, &Order::trainer) +
         std::ranges::count_if(slots_, is_held);
}

bool SlotLedger::has_had_a_slot_since(uint64_t trainer, Clock::time_point time) const {
  return std::ranges::any_of(slots_, [&](const Slot& slot) {
    return slot.state == State::lent && slot.trainer == trainer && slot.lent_at <= time;
  });
}

}  // namespace lockstep::stream
