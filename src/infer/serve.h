#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "infer/runner.h"
#include "stream/server.h"

namespace lockstep {

/// One rank's part in a replica. Rank 0 owns the pool and hands each request to the others.
class ReplicaRank {
 public:
  /// Rank 0 listens before the weights are loaded, so that a bad address is found at once.
  ReplicaRank(const Recipe& recipe, const FrozenModel& model, const StateOrigin& origin,
              World& world);

  /// Serves until `should_stop` is true on any rank, and returns how many samples that were.
  /// Meanwhile the replica is announced as `name`; rank 0 gives `on_ready` a line that says so.
  int64_t serve(const std::string& name, const std::function<bool()>& should_stop,
                const std::function<void(const std::string&)>& on_ready);

 private:
  /// Rank 0's ids, on every rank: none if it is idle, and nothing if any rank wants to stop.
  std::optional<std::vector<int64_t>> agree(const std::vector<int64_t>& ids, bool wants_to_stop);
  std::vector<int64_t> largest_of_all(const std::vector<int64_t>& values, std::string_view label);

  Path folder_;
  std::vector<int64_t> capture_layers_;
  at::Device device_;
  std::unique_ptr<stream::StateServer> server_;  ///< On rank 0.
  Runner runner_;
};

}  // namespace lockstep
