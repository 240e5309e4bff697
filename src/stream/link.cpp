#include "stream/link.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "base/checksum.h"

namespace lockstep::stream {

Link::Link(const Address& address, std::string label, const std::string& token,
           const LinkOptions& options, const Alarm& stop)
    : label_(std::move(label)),
      options_(options),
      stop_(stop),
      channel_(connect_to(address, deadline())) {
  channel_.send(Hello{token}, deadline());
  Message greeting = channel_.receive(deadline());
  if (const auto* refusal = std::get_if<Refusal>(&greeting)) {
    throw ConnectionRefusal("{}", refusal->reason);
  }
  auto* welcome = std::get_if<Welcome>(&greeting);
  if (welcome == nullptr || welcome->credits == 0 || welcome->pool.worker.empty() ||
      welcome->pool.key.empty()) {
    throw ProtocolError("its first message is no welcome");
  }
  welcome_ = std::move(*welcome);
  verify(welcome_.origin);
  reader_ = open_memory(interface_of(channel_.socket()), welcome_.pool, options_.silence, stop_);
}

void Link::ask(const Request& request) {
  channel_.send(request, deadline());
  if (open_.empty()) last_heard_ = Clock::now();
  open_.push_back({.request = request.number,
                   .tokens = std::ssize(request.ids),
                   .ids_digest = digest_of_ids(request.ids),
                   .asked_at = Clock::now()});
}

std::optional<Answer> Link::collect() {
  while (const std::optional<Message> message = channel_.receive()) {
    last_heard_ = Clock::now();
    if (const auto* reply = std::get_if<Reply>(&*message)) {
      Answer answer{.request = reply->request, .content = read(*reply)};
      last_heard_ = Clock::now();
      return answer;
    }
    if (const auto* refusal = std::get_if<Refusal>(&*message)) {
      if (refusal->request == 0) throw Error("it ended the connection: {}", refusal->reason);
      return Answer{.request = close_request(refusal->request).request, .content = *refusal};
    }
    if (!std::holds_alternative<Heartbeat>(*message)) {
      throw ProtocolError("a message of kind {} came out of turn", message->index());
    }
  }
  if (!open_.empty() && Clock::now() > last_heard_ + options_.silence) {
    throw Error("it has been silent for {}", as_seconds(options_.silence));
  }
  return std::nullopt;
}

std::optional<Duration> Link::longest_wait() const {
  if (open_.empty()) return std::nullopt;
  return std::chrono::duration_cast<Duration>(Clock::now() - open_.front().asked_at);
}

void Link::verify(const StateOrigin& origin) const {
  try {
    verify_origin(origin, options_.expected, label_);
  } catch (const Error& error) {
    throw WrongStates("{}", error.what());
  }
}

Link::Open Link::close_request(uint64_t request) {
  const auto found = std::ranges::find(open_, request, &Open::request);
  if (found == open_.end())
    throw ProtocolError("it answered request {}, which is not open", request);
  const Open closed = *found;
  open_.erase(found);
  return closed;
}

HiddenStates Link::read(const Reply& reply) {
  const Open asked = close_request(reply.request);
  verify(reply.origin);
  if (reply.ids_digest != asked.ids_digest) throw Error("it sent the states of other tokens");
  const int64_t bytes = bytes_of_states(reply.origin, reply.precision, asked.tokens);
  if (reply.slot >= welcome_.slots || bytes > welcome_.slot_bytes) {
    throw ProtocolError("its {} bytes in slot {} would lie outside its pool", bytes, reply.slot);
  }
  const auto buffer = options_.buffers->borrow(bytes, welcome_.slot_bytes);
  const uint64_t found = reader_->read(reply.slot * welcome_.slot_bytes, bytes, *buffer);
  if (found != reply.checksum) {
    throw Error("the states arrived damaged: their checksum is {}, not {}", as_hex(found),
                as_hex(reply.checksum));
  }
  channel_.send(Release{reply.slot}, deadline());
  const std::vector<int64_t> shape{asked.tokens, std::ssize(reply.origin.capture_layers),
                                   reply.origin.target.width};
  return {.planes = at::from_blob(
              buffer->data(), shape, [buffer](void* /*data*/) {}, scalar_type_of(reply.precision)),
          .final_state = reply.origin.final_state};
}

}  // namespace lockstep::stream
