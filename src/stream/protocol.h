#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "recipe/recipe.h"
#include "stream/states.h"

// What trainers and replicas say to each other over TCP. The states themselves go over UCX.
//
// A frame is "LKST", the version (2 bytes), the kind (2), the body's length (4) and the body.
// Numbers are little-endian. A text or a list starts with its length (4).

namespace lockstep::stream {

inline constexpr uint16_t kProtocolVersion = 1;
inline constexpr size_t kFrameHeaderBytes = 12;
/// Of any message but a request, whose limit is a number of tokens.
inline constexpr size_t kMostBodyBytes = size_t{1} << 17;
inline constexpr size_t kMostTextBytes = 1024;
inline constexpr size_t kMostCaptureLayers = 1024;

/// Bytes that are no message, or a message out of turn. The connection cannot go on.
class ProtocolError : public Error {
 public:
  using Error::Error;
};

/// How UCX reaches some memory of another process.
struct RemoteMemory {
  std::string worker;
  std::string key;
  uint64_t base = 0;
};

/// A trainer's first message.
struct Hello {
  std::string token;
};

/// The answer to a Hello with the right token.
struct Welcome {
  StateOrigin origin;
  int64_t max_tokens = 0;
  int64_t credits = 0;  ///< How many requests the trainer may have made and not yet released.
  int64_t slots = 0;
  int64_t slot_bytes = 0;
  RemoteMemory pool;
};

struct Request {
  uint64_t number = 0;  ///< From 1.
  std::vector<int64_t> ids;
};

/// The states lie in `slot`, and stay there until they are released.
struct Reply {
  uint64_t request = 0;
  StateOrigin origin;
  Precision precision = Precision::fp32;
  uint64_t ids_digest = 0;
  int64_t slot = 0;
  uint64_t checksum = 0;
};

struct Release {
  int64_t slot = 0;
};

/// Asking again would not help.
struct Refusal {
  uint64_t request = 0;  ///< 0: the connection is refused, and closed.
  std::string reason;
};

/// Tells a replica that is working from one that hangs.
struct Heartbeat {};

/// A message's kind is its place here, from 0.
using Message = std::variant<Hello, Welcome, Request, Reply, Release, Refusal, Heartbeat>;

/// Throws ProtocolError for a field that is beyond its limit.
std::string encode(const Message& message);

struct Frame {
  Message message;
  size_t bytes = 0;
};

/// The first frame of `bytes`, or nothing if more must come. Throws ProtocolError as soon as it is
/// known to be malformed, too long, or a request of more than `max_tokens`.
std::optional<Frame> parse_frame(std::string_view bytes, int64_t max_tokens);

uint64_t digest_of_ids(std::span<const int64_t> ids);

at::ScalarType scalar_type_of(Precision precision);
int64_t bytes_of_states(const StateOrigin& origin, Precision precision, int64_t tokens);

}  // namespace lockstep::stream
