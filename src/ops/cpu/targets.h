#pragma once

// Included before any Highway header. Kernels are compiled for AVX-512, AVX2, NEON and the
// baseline: further targets would add build time and no speed, and vectors must have a fixed size.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_AVX3_DL | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | \
   HWY_RVV)

/// Defines cpu::NAME of ops/kernels.h from each target's kernel of that name.
#define LOCKSTEP_EXPORT_KERNEL(name) \
  HWY_EXPORT(name);                  \
  decltype(&reference::name) name() { return HWY_DYNAMIC_POINTER(name); }
