// Keeps a core's multipliers as busy as they can be, to measure their rate.
#define SCALAR static inline __attribute__((always_inline))
typedef long long index_t;
#include "gemm_tile.h"

enum { CHAINS = 12 };  // enough to hide the latency on any CPU, and few enough for 16 registers

// Returns how many floating-point operations it has done.
index_t multiply_add(index_t turns) {
  vector sums[CHAINS], factor = {};
  __asm__("" : "+m"(factor));
  _Pragma("GCC unroll 12") for (int n = 0; n < CHAINS; n++) sums[n] = factor + (T)n;
  for (index_t turn = 0; turn < turns; turn++)
    _Pragma("GCC unroll 12") for (int n = 0; n < CHAINS; n++) sums[n] = fused(sums[n], factor, factor);
  _Pragma("GCC unroll 12") for (int n = 0; n < CHAINS; n++) factor += sums[n];
  __asm__ volatile("" : : "m"(factor));
  return turns * CHAINS * LANES * 2;
}
