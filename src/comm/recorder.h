#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "comm/checked.h"

namespace lockstep {

/// One call on a group of two or more, without its tensors.
struct RecordedCall {
  int group = 0;  ///< In the recording's list.
  Operation::Kind kind = Operation::Kind::all_reduce;
  std::string label;
  std::string payload;  ///< What the other members' calls must agree on, beside kind and label.
  int peer = 0;
  std::vector<int64_t> output_rows;
  std::vector<int64_t> input_rows;
  double bytes_sent = 0;  ///< By this member, if collectives go round a ring.

  bool is_collective() const { return Operation{.kind = kind}.is_collective(); }
};

/// "all_reduce 'gradient norm' of 1 Double elements"
std::string to_string(const RecordedCall& call);

/// All that one rank asked of its groups, in order.
struct Recording {
  struct Event {
    enum class Kind : uint8_t { start, wait };

    Kind kind = Kind::start;
    int call = 0;
  };

  std::vector<Membership> groups;
  std::vector<std::shared_ptr<const RecordedCall>> calls;  ///< Repeated calls may share one.
  std::vector<Event> events;
};

/// One rank of a world of shape-only tensors. Its groups move nothing and never block; they write
/// to `recording`, which must outlive them.
std::unique_ptr<World> make_recording_world(int rank, int size, Recording& recording);

}  // namespace lockstep
