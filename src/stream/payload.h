#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep::stream {

inline constexpr size_t kPieceBytes = size_t{1} << 22;

/// The XXH3 of the XXH3s of a payload's pieces, so that each can be hashed as it arrives.
class PayloadChecksum {
 public:
  /// Pieces come in order, and all but the last have kPieceBytes.
  void add(std::span<const std::byte> piece);
  /// The same, while copying it. Memory is read once for both.
  void add_and_copy(std::span<const std::byte> piece, std::byte* destination);

  uint64_t value() const;

 private:
  std::vector<uint64_t> pieces_;
};

/// Returns the payload's checksum. `destination` is aligned to 64 bytes.
uint64_t copy_payload(std::span<const std::byte> payload, std::byte* destination);

}  // namespace lockstep::stream
