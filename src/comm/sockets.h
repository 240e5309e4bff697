#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"

namespace lockstep {

inline constexpr const char* kLoopback = "127.0.0.1";

/// Whether this is "localhost" or a numeric loopback address. No name is looked up.
bool is_loopback(std::string_view host);

/// A socket that listens on 127.0.0.1 alone. Port 0 takes any free one.
Descriptor listen_on_loopback(uint16_t port = 0);

uint16_t port_of(const Descriptor& socket);

/// This machine's address on its route to `host`. Nothing is sent there.
std::string address_toward(const std::string& host);

}  // namespace lockstep
