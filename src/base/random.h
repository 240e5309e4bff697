#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

/// Adding this to a key moves its stream on by one index.
constexpr uint64_t kRandomStride = 0x9e3779b97f4a7c15ULL;

/// The `index`th 64 random bits of the stream with this key: SplitMix64, which can jump anywhere.
constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + ((index + 1) * kRandomStride);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

/// Random numbers as a pure function of (seed, purpose, step, index), and so never of the rank.
class RandomStream {
 public:
  RandomStream(uint64_t seed, std::string_view purpose, uint64_t step = 0);

  uint64_t bits(uint64_t index) const { return random_bits(key_, index); }
  /// In [0, 1).
  double uniform(uint64_t index) const;
  /// Standard normal.
  float normal(uint64_t index) const;

 private:
  uint64_t key_;
};

/// Where a random permutation of [0, size) sends `index`, in constant time and memory.
int64_t permuted_index(const RandomStream& stream, int64_t size, int64_t index);

}  // namespace lockstep
