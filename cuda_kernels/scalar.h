// Types and scalar functions in the common subset of C and CUDA C++. Both back ends include it,
// after defining SCALAR as their spelling of an inline function.
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned short f16, bf16;  // the bits; arithmetic happens in f32
typedef float f32;
typedef double f64;

#define BIT_CAST(name, From, To) \
  SCALAR To name(From x) { union { From from; To to; } pun; pun.from = x; return pun.to; }
BIT_CAST(f32_from_bits, u32, f32)
BIT_CAST(f64_from_bits, u64, f64)
BIT_CAST(bits_of_f64, f64, u64)
BIT_CAST(bits_of_f32, f32, u32)

SCALAR f32 widen_bf16(bf16 half) { return f32_from_bits((u32)half << 16); }

// Narrows with the last bit set if anything was lost, so a second rounding still comes out right.
SCALAR f32 round_to_odd(f64 x) {
  const f32 near = (f32)x;
  const u32 overshot = x > 0 ? near > x : near < x;
  return near == x || x != x ? near : f32_from_bits((bits_of_f32(near) - overshot) | 1);
}

// A zero divisor or a negative exponent has been reported by a check. None of these may trap.
#define INTEGER_FUNCTIONS(T, U, lowest, highest)                                        \
  SCALAR T floordiv_##T(T a, T b) {                                                     \
    if (b == 0) return 0;                                                               \
    if (lowest < 0 && b == (T)-1) return (T)(0 - (U)a);                                 \
    return (T)(a / b - (lowest < 0 && a % b != 0 && (a > 0) != (b > 0)));               \
  }                                                                                     \
  SCALAR T floormod_##T(T a, T b) { return (T)((U)a - (U)floordiv_##T(a, b) * (U)b); }  \
  SCALAR T pow_##T(T base, T exponent) {                                                \
    U power = 1, factor = (U)base;                                                      \
    for (; exponent > 0; exponent >>= 1, factor *= factor)                              \
      if (exponent & 1) power *= factor;                                                \
    return (T)power;                                                                    \
  }                                                                                     \
  SCALAR T saturate_##T(f64 x) {                                                        \
    return x >= (f64)highest ? (T)highest : x <= (f64)lowest ? (T)lowest : x != x ? (T)0 : (T)x; \
  }
INTEGER_FUNCTIONS(i8, u32, -128, 127)
INTEGER_FUNCTIONS(i16, u32, -32768, 32767)
INTEGER_FUNCTIONS(i32, u32, -2147483648LL, 2147483647)
INTEGER_FUNCTIONS(i64, u64, (-9223372036854775807LL - 1), 9223372036854775807LL)
INTEGER_FUNCTIONS(u8, u32, 0, 255)
INTEGER_FUNCTIONS(u16, u32, 0, 65535)
INTEGER_FUNCTIONS(u32, u32, 0, 4294967295u)
INTEGER_FUNCTIONS(u64, u64, 0, 18446744073709551615ULL)

#define FLOOR_MOD(T)                                            \
  SCALAR T floormod_##T(T a, T b) {                             \
    const T rest = fmod_##T(a, b);                              \
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; \
  }

// The first 64 bits of Philox4x32-10 (Salmon et al., 2011) on the counter (element, count).
#define PHILOX_ROUND(n) {                                                  \
    const u64 first = (u64)a * 0xD2511F53u, second = (u64)c * 0xCD9E8D57u; \
    a = (u32)(second >> 32) ^ b ^ ((u32)key + n * 0x9E3779B9u);            \
    c = (u32)(first >> 32) ^ d ^ ((u32)(key >> 32) + n * 0xBB67AE85u);     \
    b = (u32)second;                                                       \
    d = (u32)first;                                                        \
  }
SCALAR u64 philox(u64 key, u64 count, u64 element) {
  u32 a = (u32)element, b = (u32)(element >> 32), c = (u32)count, d = (u32)(count >> 32);
  PHILOX_ROUND(0u) PHILOX_ROUND(1u) PHILOX_ROUND(2u) PHILOX_ROUND(3u) PHILOX_ROUND(4u)
  PHILOX_ROUND(5u) PHILOX_ROUND(6u) PHILOX_ROUND(7u) PHILOX_ROUND(8u) PHILOX_ROUND(9u)
  return a | (u64)b << 32;
}
