#include "stream/payload.h"

#include <algorithm>

#include "base/checksum.h"
#include "stream/kernels/kernels.h"

namespace lockstep::stream {
namespace {

HashAndCopy& best_kernel() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return hash_and_copy_avx512;
  if (__builtin_cpu_supports("avx2")) return hash_and_copy_avx2;
#endif
  return hash_and_copy_baseline;
}

}  // namespace

void PayloadChecksum::add(std::span<const std::byte> piece) { add_and_copy(piece, nullptr); }

void PayloadChecksum::add_and_copy(std::span<const std::byte> piece, std::byte* destination) {
  pieces_.push_back(best_kernel()(piece.data(), piece.size(), destination));
}

uint64_t PayloadChecksum::value() const { return checksum(std::as_bytes(std::span(pieces_))); }

uint64_t copy_payload(std::span<const std::byte> payload, std::byte* destination) {
  PayloadChecksum sum;
  for (size_t start = 0; start < payload.size(); start += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, payload.size() - start);
    sum.add_and_copy(payload.subspan(start, size), destination + start);
  }
  return sum.value();
}

}  // namespace lockstep::stream
