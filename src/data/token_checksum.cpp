#include "data/token_checksum.h"

#include <fmt/format.h>

#include "base/checksum.h"
#include "formats/indexed_tokens.h"

namespace lockstep::data {

std::string token_checksum(const Path& prefix) {
  constexpr size_t kPieces = 16;
  constexpr size_t kPieceBytes = size_t{64} << 10;
  const MappedFile file(bin_file(prefix));
  const std::span<const std::byte> bytes = file.bytes();
  if (bytes.size() <= kPieces * kPieceBytes) return as_hex(checksum(bytes));
  RunningChecksum sum;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    sum.add(bytes.subspan((bytes.size() - kPieceBytes) * piece / (kPieces - 1), kPieceBytes));
  }
  return as_hex(sum.value());
}

}  // namespace lockstep::data
