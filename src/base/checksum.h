#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace lockstep {

/// The 64-bit XXH3 hash, which is the same on every machine.
uint64_t checksum(std::span<const std::byte> bytes);
uint64_t checksum(std::string_view text);

/// Sixteen digits, as files and their names hold a checksum.
std::string as_hex(uint64_t checksum);

/// The same hash over bytes that arrive in pieces.
class RunningChecksum {
 public:
  RunningChecksum();

  void add(std::span<const std::byte> bytes);
  uint64_t value() const;

 private:
  struct Release {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Release> state_;
};

}  // namespace lockstep
