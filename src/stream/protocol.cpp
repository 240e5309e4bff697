#include "stream/protocol.h"

#include <concepts>
#include <limits>

#include "base/checksum.h"

namespace lockstep::stream {
namespace {

constexpr std::string_view kMagic = "LKST";
constexpr size_t kLengthBytes = 4;
constexpr size_t kIdBytes = 4;
constexpr size_t kRequestFixedBytes = sizeof(Request::number) + kLengthBytes;
constexpr size_t kMostUcxBytes = kMostBodyBytes / 4;
constexpr size_t kMostIds = size_t{1} << 24;
constexpr int64_t kMostSlots = 1 << 16;
constexpr int64_t kMostSlotBytes = int64_t{1} << 46;
constexpr int64_t kMostCount = std::numeric_limits<uint32_t>::max();

void require_at_most(uint64_t value, uint64_t most, std::string_view what) {
  if (value > most) {
    throw ProtocolError("a message has a {} of {}; the most is {}", what,
                        static_cast<int64_t>(value), most);
  }
}

class Writer {
 public:
  void number(uint64_t value, size_t width = sizeof(uint64_t)) {
    for (size_t place = 0; place < width; ++place)
      bytes_ += static_cast<char>(value >> (8 * place));
  }
  void count(int64_t value, int64_t most) {
    require_at_most(value, most, "number");
    number(value);
  }
  template <typename Enum>
  void choice(Enum value, Enum /*last*/) {
    number(static_cast<uint64_t>(value), 1);
  }
  void text(const std::string& value, size_t most) {
    length(value.size(), most);
    bytes_ += value;
  }
  void list(const std::vector<int64_t>& values, size_t most) {
    length(values.size(), most);
    for (const int64_t value : values) {
      require_at_most(value, kMostCount, "number");
      number(value, kIdBytes);
    }
  }

  const std::string& bytes() const { return bytes_; }

 private:
  void length(size_t value, size_t most) {
    require_at_most(value, most, "length");
    number(value, kLengthBytes);
  }

  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  uint64_t next(size_t width) {
    const std::string_view bytes = take(width);
    uint64_t value = 0;
    for (size_t place = 0; place < width; ++place) {
      value |= uint64_t{static_cast<uint8_t>(bytes[place])} << (8 * place);
    }
    return value;
  }
  void number(uint64_t& value) { value = next(sizeof value); }
  void count(int64_t& value, int64_t most) { value = bounded(sizeof value, most, "number"); }
  template <typename Enum>
  void choice(Enum& value, Enum last) {
    value = static_cast<Enum>(bounded(1, static_cast<uint64_t>(last), "choice"));
  }
  void text(std::string& value, size_t most) {
    value = take(bounded(kLengthBytes, most, "length"));
  }
  void list(std::vector<int64_t>& values, size_t most) {
    const size_t size = bounded(kLengthBytes, most, "length");
    Reader items(take(size * kIdBytes));
    values.resize(size);
    for (int64_t& value : values) value = items.next(kIdBytes);
  }

  size_t bytes_left() const { return rest_.size(); }

 private:
  std::string_view take(size_t size) {
    if (size > rest_.size()) throw ProtocolError("a message ends in the middle of a field");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  uint64_t bounded(size_t width, uint64_t most, std::string_view what) {
    const uint64_t value = next(width);
    require_at_most(value, most, what);
    return value;
  }

  std::string_view rest_;
};

// Each layout is stated once, for a Writer with a constant message and a Reader with an empty one.

template <typename T, typename Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

void lay_out(auto& codec, MaybeConst<StateOrigin> auto& origin) {
  codec.text(origin.target.model_type, kMostTextBytes);
  codec.count(origin.target.layers, kMostCount);
  codec.count(origin.target.width, kMostCount);
  codec.count(origin.target.vocabulary, kMostCount);
  codec.text(origin.target.ends, kMostTextBytes);
  codec.text(origin.target.body, kMostTextBytes);
  codec.list(origin.capture_layers, kMostCaptureLayers);
  codec.choice(origin.final_state, FinalState::after_norm);
}

void lay_out(auto& codec, MaybeConst<Hello> auto& hello) {
  codec.text(hello.token, kMostTextBytes);
}

void lay_out(auto& codec, MaybeConst<Welcome> auto& welcome) {
  lay_out(codec, welcome.origin);
  codec.count(welcome.max_tokens, kMostIds);
  codec.count(welcome.credits, kMostSlots);
  codec.count(welcome.slots, kMostSlots);
  codec.count(welcome.slot_bytes, kMostSlotBytes);
  codec.text(welcome.pool.worker, kMostUcxBytes);
  codec.text(welcome.pool.key, kMostUcxBytes);
  codec.number(welcome.pool.base);
}

void lay_out(auto& codec, MaybeConst<Request> auto& request) {
  codec.number(request.number);
  codec.list(request.ids, kMostIds);
}

void lay_out(auto& codec, MaybeConst<Reply> auto& reply) {
  codec.number(reply.request);
  lay_out(codec, reply.origin);
  codec.choice(reply.precision, Precision::bf16);
  codec.number(reply.ids_digest);
  codec.count(reply.slot, kMostSlots);
  codec.number(reply.checksum);
}

void lay_out(auto& codec, MaybeConst<Release> auto& release) {
  codec.count(release.slot, kMostSlots);
}

void lay_out(auto& codec, MaybeConst<Refusal> auto& refusal) {
  codec.number(refusal.request);
  codec.text(refusal.reason, kMostTextBytes);
}

void lay_out(auto& /*codec*/, MaybeConst<Heartbeat> auto& /*heartbeat*/) {}

template <size_t Kind = 0>
Message empty_message(size_t kind) {
  if constexpr (Kind < std::variant_size_v<Message>) {
    return kind == Kind ? Message(std::in_place_index<Kind>) : empty_message<Kind + 1>(kind);
  } else {
    throw ProtocolError("a message is of the unknown kind {}", kind);
  }
}

void check_body_length(const Message& message, size_t length, int64_t max_tokens) {
  if (!std::holds_alternative<Request>(message)) {
    require_at_most(length, kMostBodyBytes, "length");
  } else if (length > kRequestFixedBytes + (max_tokens * kIdBytes)) {
    throw ProtocolError("a request has {} tokens, and the most is {}",
                        (length - kRequestFixedBytes) / kIdBytes, max_tokens);
  }
}

}  // namespace

std::string encode(const Message& message) {
  Writer body;
  std::visit([&](const auto& content) { lay_out(body, content); }, message);
  Writer header;
  header.number(kProtocolVersion, 2);
  header.number(message.index(), 2);
  header.number(body.bytes().size(), kLengthBytes);
  return std::string(kMagic) + header.bytes() + body.bytes();
}

std::optional<Frame> parse_frame(std::string_view bytes, int64_t max_tokens) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) {
    throw ProtocolError("the other side does not speak Lockstep's protocol for hidden states");
  }
  if (bytes.size() < kFrameHeaderBytes) return std::nullopt;
  Reader header(bytes.substr(kMagic.size()));
  if (const uint64_t version = header.next(2); version != kProtocolVersion) {
    throw ProtocolError(
        "a message has version {} of the protocol, not {}; run the same Lockstep on both sides",
        version, kProtocolVersion);
  }
  Message message = empty_message(header.next(2));
  const size_t length = header.next(kLengthBytes);
  check_body_length(message, length, max_tokens);
  if (header.bytes_left() < length) return std::nullopt;

  Reader body(bytes.substr(kFrameHeaderBytes, length));
  std::visit([&](auto& content) { lay_out(body, content); }, message);
  if (body.bytes_left() > 0) {
    throw ProtocolError("a message has {} bytes after its last field", body.bytes_left());
  }
  return Frame{.message = std::move(message), .bytes = kFrameHeaderBytes + length};
}

uint64_t digest_of_ids(std::span<const int64_t> ids) { return checksum(std::as_bytes(ids)); }

at::ScalarType scalar_type_of(Precision precision) {
  return precision == Precision::bf16 ? at::kBFloat16 : at::kFloat;
}

int64_t bytes_of_states(const StateOrigin& origin, Precision precision, int64_t tokens) {
  const auto element_bytes = static_cast<int64_t>(c10::elementSize(scalar_type_of(precision)));
  return tokens * std::ssize(origin.capture_layers) * origin.target.width * element_bytes;
}

}  // namespace lockstep::stream
