#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "recipe/recipe.h"
#include "stream/states.h"

namespace lockstep {

/// A trainer's link to the replicas that `lockstep serve` runs. Thread-safe; a process needs one.
/// Constructing it touches nothing: it connects when the first sample is asked for.
class StateClient {
 public:
  StateClient(const Recipe& recipe, StateOrigin expected);
  StateClient(const StateClient&) = delete;
  StateClient& operator=(const StateClient&) = delete;
  ~StateClient();

  /// Hints that `fetch(ids)` will follow; give hints in the order of need. It never blocks. It does
  /// nothing while the same hint, or stream.prefetch others, are waiting to be fetched.
  void prefetch(const std::vector<int64_t>& ids);

  /// The states of these tokens, of which there is at least one. A failed request is tried again,
  /// on another replica if there is one. Throws Error after stream.timeout_seconds, or at once if a
  /// replica serves another target. The tensor's memory is reused once the caller lets go of it.
  HiddenStates fetch(const std::vector<int64_t>& ids);

  /// What was counted so far: samples, bytes, retries, and the same for each replica.
  Json report() const;

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace lockstep
