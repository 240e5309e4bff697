#include "stream/address.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "comm/sockets.h"

namespace lockstep::stream {
namespace {

constexpr int kSocketKind = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

bool is_host(std::string_view text) {
  static constexpr std::string_view kMarks = ".-_:%";
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || kMarks.find(letter) != std::string_view::npos;
  };
  return !text.empty() && text.size() < NI_MAXHOST && std::ranges::all_of(text, is_allowed);
}

bool read_port(std::string_view text, uint16_t& port) {
  const std::optional<uint16_t> number = number_spelt<uint16_t>(text);
  if (number) port = *number;
  return number.has_value();
}

/// A host's addresses, IPv4 first, so that both sides settle on the same one.
class Candidates {
 public:
  explicit Candidates(const Address& address) {
    const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    const std::string port = std::to_string(address.port);
    if (const int failure = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found_)) {
      throw Error("cannot look up the host '{}': {}", address.host, gai_strerror(failure));
    }
    for (const addrinfo* one = found_; one != nullptr; one = one->ai_next) all_.push_back(one);
    std::ranges::stable_partition(all_, [](const auto* one) { return one->ai_family == AF_INET; });
  }
  Candidates(const Candidates&) = delete;
  Candidates& operator=(const Candidates&) = delete;
  ~Candidates() { freeaddrinfo(found_); }

  const std::vector<const addrinfo*>& all() const { return all_; }

 private:
  addrinfo* found_ = nullptr;
  std::vector<const addrinfo*> all_;
};

/// Leaves errno at the cause of a failure.
bool connects(const Descriptor& socket, const addrinfo& target, const Deadline& deadline) {
  while (connect(socket.number(), target.ai_addr, target.ai_addrlen) != 0) {
    if (errno != EINPROGRESS && errno != EALREADY && errno != EINTR) return errno == EISCONN;
    deadline.wait({.fd = socket.number(), .events = POLLOUT}, "a connection");
  }
  return true;
}

/// The host is empty for what is no internet address.
Address numeric_address(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  Address result;
  if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6) &&
      getnameinfo(address, sizeof(sockaddr_in6), host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
      read_port(port.data(), result.port)) {
    result.host = host.data();
  }
  return result;
}

Address end_of(const Descriptor& socket, decltype(getsockname)& ask) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  if (ask(socket.number(), address, &length) != 0) {
    throw Error("cannot read the address of a socket: {}", system_cause());
  }
  return numeric_address(address);
}

}  // namespace

Address parse_address(std::string_view text, std::string_view source) {
  std::string_view host = text;
  Address address;
  bool is_valid = true;
  if (const size_t colon = text.rfind(':');
      colon != text.npos && (colon == text.find(':') || text[colon - 1] == ']')) {
    host = text.substr(0, colon);
    is_valid = read_port(text.substr(colon + 1), address.port);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (!is_valid || !is_host(host)) {
    throw InputError("{}: '{}' is no address; write HOST or HOST:PORT, with a port up to 65535",
                     source, text);
  }
  address.host = host;
  return address;
}

Address parse_replica_address(std::string_view text, std::string_view source) {
  Address address = parse_address(text, source);
  if (address.port == 0) throw InputError("{}: '{}' has no port; write HOST:PORT", source, text);
  return address;
}

std::string to_string(const Address& address) {
  if (address.host.find(':') == std::string::npos) {
    return fmt::format("{}:{}", address.host, address.port);
  }
  return fmt::format("[{}]:{}", address.host, address.port);
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (gethostname(name.data(), name.size() - 1) != 0) {
    throw Error("cannot read this host's name: {}", system_cause());
  }
  return name.data();
}

Descriptor listen_at(const Address& address) {
  const Candidates candidates(address);
  const addrinfo& first = *candidates.all().front();
  Descriptor listener(socket(first.ai_family, kSocketKind, 0));
  const int reuse = 1;
  if (listener.number() < 0 ||
      setsockopt(listener.number(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse) != 0 ||
      bind(listener.number(), first.ai_addr, first.ai_addrlen) != 0 ||
      listen(listener.number(), SOMAXCONN) != 0) {
    throw Error("cannot listen on {}: {}; name a free port or none, and an address of this host",
                to_string(address), system_cause());
  }
  return listener;
}

Descriptor connect_to(const Address& address, const Deadline& deadline) {
  const Candidates candidates(address);
  std::string first_cause;
  for (const addrinfo* target : candidates.all()) {
    Descriptor connection(socket(target->ai_family, kSocketKind, 0));
    if (connection.number() >= 0 && connects(connection, *target, deadline)) return connection;
    if (first_cause.empty()) first_cause = system_cause();
  }
  throw Error("cannot connect: {}", first_cause);
}

Address local_address(const Descriptor& socket) { return end_of(socket, getsockname); }

Address peer_address(const Descriptor& socket) { return end_of(socket, getpeername); }

Interface interface_of(const Descriptor& socket) {
  const std::string host = local_address(socket).host;
  if (is_loopback(host)) return {.name = "lo"};
  if (host == "0.0.0.0" || host == "::") return {.reach = Interface::Reach::all_networks};
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    throw Error("cannot list the network interfaces: {}", system_cause());
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, &freeifaddrs);
  for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
    if (numeric_address(one->ifa_addr).host == host) {
      const std::string label = one->ifa_name;  // That of a second address is like eth0:1.
      return {.reach = Interface::Reach::one_network, .name = label.substr(0, label.find(':'))};
    }
  }
  throw Error("no network interface has the address {}", host);
}

}  // namespace lockstep::stream
