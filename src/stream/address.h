#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"
#include "stream/waiting.h"

namespace lockstep::stream {

struct Address {
  std::string host;
  uint16_t port = 0;  ///< 0: any free one.

  bool operator==(const Address&) const = default;
};

/// HOST or HOST:PORT; an IPv6 address with a port goes in brackets. No name is looked up. Throws
/// InputError, which names `source`.
Address parse_address(std::string_view text, std::string_view source);
/// The same, where the port cannot be left out.
Address parse_replica_address(std::string_view text, std::string_view source);
std::string to_string(const Address& address);

std::string host_name();

// These sockets do not block.
Descriptor listen_at(const Address& address);
Descriptor connect_to(const Address& address, const Deadline& deadline);

Address local_address(const Descriptor& socket);
Address peer_address(const Descriptor& socket);

/// The network interface that a socket is bound to.
struct Interface {
  enum class Reach : uint8_t { loopback, one_network, all_networks };

  Reach reach = Reach::loopback;
  std::string name;  ///< Empty for all networks.
};

Interface interface_of(const Descriptor& socket);

}  // namespace lockstep::stream
