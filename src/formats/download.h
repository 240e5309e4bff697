#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/files.h"

// Fetching over HTTP with patience. What cannot be fetched is an InputError with the address.

namespace lockstep {

struct Retries {
  int count = 5;                                 ///< Tries that bring new bytes are not counted.
  std::chrono::duration<double> first_pause{1};  ///< It doubles, up to a minute.
  std::function<void(const std::string& notice)> announce;  ///< Called from the fetching thread.
  std::stop_token stop;
};

/// In lower-case hexadecimal.
std::string md5_of_file(const Path& path);

/// A file of up to 64 MiB.
std::string download_text(const std::string& address, const Retries& retries);

/// Leaves a file with this MD5 at `path`. It goes on from whatever an earlier call left there, and
/// starts afresh if that gives another MD5.
void download_file(const std::string& address, std::string_view md5, const Path& path,
                   const Retries& retries);

}  // namespace lockstep
