#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

namespace lockstep {

/// Whether it starts with http:// or https://.
bool is_web_address(std::string_view text);

/// `base/path`, with whatever an address cannot hold escaped in the path.
std::string join_address(std::string_view base, std::string_view path);

struct HttpResult {
  enum class Kind : uint8_t {
    done,
    passing_fault,  ///< Of the network or a busy server: another try may work.
    cannot_resume,  ///< The server sends this file only from its start.
    lasting_fault,
  };

  Kind kind = Kind::done;
  std::string cause;
};

/// One try at the bytes from `offset` on, following redirects. It gives up after a minute of
/// silence, or when asked to stop. What `receive` throws is passed on.
HttpResult http_get(const std::string& address, int64_t offset,
                    const std::function<void(std::string_view)>& receive,
                    const std::stop_token& stop);

}  // namespace lockstep
