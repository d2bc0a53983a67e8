// What every generated C kernel may use. It includes no system header, which keeps compiles short.
#pragma once
#define SCALAR static inline __attribute__((always_inline))
#include "scalar.h"
#include "vector_math.h"

typedef i64 index_t;

// No turn of the loop that follows reads what another turn writes.
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

// Hides a mask's bound, which the compiler would otherwise make the end of a scalar loop.
#define OPAQUE(x) __asm__("" : "+r"(x))

SCALAR index_t least(index_t a, index_t b) { return a < b ? a : b; }

SCALAR void record_failure(u32 *word, u32 code) {
  u32 seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (code < seen && !__atomic_compare_exchange_n(word, &seen, code, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

// Half precision by arithmetic on the bits, which vectorises on any CPU.
SCALAR f32 widen_f16(f16 half) {
  const u32 magnitude = (u32)(half & 0x7fff) << 13;
  const f32 normal = f32_from_bits(magnitude + (magnitude >= 0x7c00u << 13 ? 224u << 23 : 112u << 23));
  const f32 subnormal = (f32)(i32)(half & 0x3ff) * 0x1p-24f;
  return f32_from_bits(bits_of_f32(half & 0x7c00 ? normal : subnormal) | (u32)(half & 0x8000) << 16);
}

SCALAR f16 narrow_f16(f32 value) {
  const u32 bits = bits_of_f32(value), magnitude = bits & 0x7fffffff;
  const u32 normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  const u32 subnormal = bits_of_f32(f32_from_bits(magnitude) + 0.5f) - bits_of_f32(0.5f);
  const u32 finite = magnitude < 113u << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
  return (f16)((magnitude > 0x7f800000 ? 0x7e00 : finite) | (bits >> 16 & 0x8000));
}

SCALAR bf16 narrow_bf16(f32 value) {
  const u32 bits = bits_of_f32(value);
  return (bf16)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
