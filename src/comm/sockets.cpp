#include "comm/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <optional>

#include "base/error.h"

namespace lockstep {
namespace {

/// Connecting a datagram socket only chooses the route.
std::optional<std::string> source_for(const addrinfo& target) {
  const Descriptor probe(socket(target.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> text{};
  if (probe.number() < 0 || connect(probe.number(), target.ai_addr, target.ai_addrlen) != 0 ||
      getsockname(probe.number(), source, &length) != 0 ||
      getnameinfo(source, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return std::nullopt;
  }
  return text.data();
}

}  // namespace

bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

Descriptor listen_on_loopback(uint16_t port) {
  Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int reuse = 1;
  if (listener.number() < 0 ||
      setsockopt(listener.number(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse) != 0 ||
      bind(listener.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.number(), SOMAXCONN) != 0) {
    throw Error("cannot listen on {}:{}: {}", kLoopback, port, system_cause());
  }
  return listener;
}

uint16_t port_of(const Descriptor& socket) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  if (getsockname(socket.number(), reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    throw Error("cannot read the port of a socket: {}", system_cause());
  }
  return ntohs(address.sin_port);
}

std::string address_toward(const std::string& host) {
  constexpr const char* kAnyPort = "9";
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), kAnyPort, &hints, &found); failure != 0) {
    throw Error("cannot look up the host '{}': {}", host, gai_strerror(failure));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> targets(found, &freeaddrinfo);
  // IPv4 first, so that every machine settles on the same family.
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* target = targets.get(); target != nullptr; target = target->ai_next) {
      if (target->ai_family != family) continue;
      if (const std::optional<std::string> source = source_for(*target)) return *source;
    }
  }
  throw Error("this machine has no route to the host '{}'", host);
}

}  // namespace lockstep
