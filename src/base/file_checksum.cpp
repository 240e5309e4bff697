#include "base/file_checksum.h"

#include <algorithm>

#include "base/checksum.h"

namespace lockstep {

uint64_t file_checksum(const Path& path) {
  constexpr size_t kHashedAtOnce = size_t{16} << 20;
  const MappedFile file(path);
  RunningChecksum sum;
  for (size_t done = 0; done < file.bytes().size(); done += kHashedAtOnce) {
    sum.add(file.bytes().subspan(done, std::min(kHashedAtOnce, file.bytes().size() - done)));
    file.release_pages();
  }
  return sum.value();
}

uint64_t sampled_checksum(const Path& path) {
  constexpr size_t kPieces = 16;
  constexpr size_t kPieceBytes = size_t{64} << 10;
  const MappedFile file(path);
  const std::span<const std::byte> bytes = file.bytes();
  if (bytes.size() <= kPieces * kPieceBytes) return checksum(bytes);
  RunningChecksum sum;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    sum.add(bytes.subspan((bytes.size() - kPieceBytes) * piece / (kPieces - 1), kPieceBytes));
  }
  return sum.value();
}

}  // namespace lockstep
