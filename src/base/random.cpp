#include "base/random.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/checksum.h"

namespace lockstep {

RandomStream::RandomStream(uint64_t seed, std::string_view purpose, uint64_t step)
    : key_(random_bits(random_bits(checksum(purpose), seed), step)) {}

double RandomStream::uniform(uint64_t index) const {
  return static_cast<double>(bits(index) >> 11) * 0x1p-53;
}

float RandomStream::normal(uint64_t index) const {
  // Box-Muller, with one half of the bits for the radius and the other for the angle.
  const uint64_t draw = bits(index);
  const float radius = (static_cast<float>(draw >> 32) + 1.0F) * 0x1p-32F;
  const float turn = static_cast<float>(draw & 0xffffffffU) * 0x1p-32F;
  return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
}

int64_t permuted_index(const RandomStream& stream, int64_t size, int64_t index) {
  // A Feistel network permutes the next power of four; values past the end go round again.
  constexpr int kRounds = 8;
  const int width = static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1)));
  const int half = std::max(2, (width + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t right = value & mask;
      const uint64_t left = (value >> half) ^ (random_bits(stream.bits(round), right) & mask);
      value = (right << half) | left;
    }
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

}  // namespace lockstep
