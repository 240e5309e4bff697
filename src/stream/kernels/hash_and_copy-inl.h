#pragma once

// All here has internal linkage, so that no function of one instruction set can stand in for
// another's. For the same reason it uses no template of the standard library.

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "stream/kernels/kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace lockstep::stream {

/// Small enough to be in the first-level cache still when it is hashed.
constexpr size_t kBlockBytes = 4096;

/// Stores bypass the cache, which saves reading the destination. Loads are announced a block ahead,
/// because the processor's own prefetching stops at the end of a page.
static inline void copy_block(const std::byte* source, std::byte* destination) {
#if defined(__AVX512F__)
  for (size_t at = 0; at < kBlockBytes; at += sizeof(__m512i)) {
    _mm_prefetch(source + at + kBlockBytes, _MM_HINT_T1);
    _mm512_stream_si512(reinterpret_cast<__m512i*>(destination + at),
                        _mm512_loadu_si512(source + at));
  }
#elif defined(__AVX2__)
  for (size_t at = 0; at < kBlockBytes; at += 2 * sizeof(__m256i)) {
    _mm_prefetch(source + at + kBlockBytes, _MM_HINT_T1);
    const auto* from = reinterpret_cast<const __m256i*>(source + at);
    auto* to = reinterpret_cast<__m256i*>(destination + at);
    _mm256_stream_si256(to, _mm256_loadu_si256(from));
    _mm256_stream_si256(to + 1, _mm256_loadu_si256(from + 1));
  }
#else
  std::memcpy(destination, source, kBlockBytes);
#endif
}

static inline uint64_t hash_and_copy(const std::byte* source, size_t size, std::byte* destination) {
  if (destination == nullptr) return XXH3_64bits(source, size);
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  size_t done = 0;
  for (; done + (2 * kBlockBytes) <= size; done += kBlockBytes) {
    copy_block(source + done, destination + done);
    XXH3_64bits_update(&state, source + done, kBlockBytes);
  }
  std::memcpy(destination + done, source + done, size - done);
  XXH3_64bits_update(&state, source + done, size - done);
#if defined(__AVX2__)
  _mm_sfence();
#endif
  return XXH3_64bits_digest(&state);
}

}  // namespace lockstep::stream
