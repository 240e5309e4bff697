// Prints the fp32 FLOP/s of OpenMP's threads when they do nothing but multiply and add in their
// widest registers. Each line is one trial.

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr int kChains = 12;  // Independent, and enough to hide the instruction's latency.
constexpr int64_t kSteps = 100'000'000;

/// The compiler must not know the operands, nor that the result goes unused.
volatile float opaque = 0.5F;

double multiply_and_add() {
  const Vector factor = Vector{} + opaque;
  std::array<Vector, kChains> chains{};
  for (Vector& chain : chains) chain += opaque;
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& chain : chains) chain = (chain * factor) + factor;
  }
  for (const Vector& chain : chains) {
    for (int lane = 0; lane < kLanes; ++lane) [[maybe_unused]]
      const volatile float used = chain[lane];
  }
  return 2.0 * kLanes * kChains * kSteps;
}

}  // namespace

int main() {
  constexpr int kTrials = 7;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    double flops = 0;
#pragma omp parallel reduction(+ : flops)
    flops += multiply_and_add();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::printf("%g\n", flops / seconds.count());
  }
}
