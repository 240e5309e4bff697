#include "stream/channel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace lockstep::stream {

Channel::Channel(Descriptor socket) : socket_(std::move(socket)) {
  const int on = 1;
  if (setsockopt(socket_.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      setsockopt(socket_.number(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) != 0) {
    throw Error("cannot set up a socket: {}", system_cause());
  }
}

void Channel::send(const Message& message, const Deadline& deadline) {
  const std::string frame = encode(message);
  std::string_view rest = frame;
  while (!rest.empty()) {
    const ssize_t sent = ::send(socket_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      rest.remove_prefix(sent);
    } else if (errno == EAGAIN || errno == EINTR) {
      deadline.wait({.fd = socket_.number(), .events = POLLOUT}, "the other side to read");
    } else {
      throw Error("the connection was lost: {}", system_cause());
    }
  }
}

std::optional<Message> Channel::receive() {
  std::array<char, 1 << 14> block{};
  while (true) {
    if (std::optional<Frame> frame = parse_frame(unparsed_, max_tokens_)) {
      unparsed_.erase(0, frame->bytes);
      return std::move(frame->message);
    }
    const ssize_t received = recv(socket_.number(), block.data(), block.size(), 0);
    if (received == 0) throw Error("the connection was closed");
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (received < 0) throw Error("the connection was lost: {}", system_cause());
    unparsed_.append(block.data(), received);
  }
}

Message Channel::receive(const Deadline& deadline) {
  while (true) {
    if (std::optional<Message> message = receive()) return std::move(*message);
    deadline.wait(watch(), "an answer");
  }
}

}  // namespace lockstep::stream
