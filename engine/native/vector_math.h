// The float functions that lowerings name. Those written here are straight-line code, so loops over
// them vectorise, and scalar and vector code give the same bits. Each is within 3 ulp, and right at
// infinities, NaN and subnormals. The float32 polynomials are near-minimax fits, lowest power first.
#pragma once

#define FROM_LIBRARY(name, T, suffix) SCALAR T name##_##T(T x) { return __builtin_##name##suffix(x); }
#define EXACT(name) FROM_LIBRARY(name, f32, f) FROM_LIBRARY(name, f64, )
EXACT(fabs) EXACT(floor) EXACT(ceil) EXACT(rint) EXACT(sqrt)
FROM_LIBRARY(expm1, f64, ) FROM_LIBRARY(log, f64, ) FROM_LIBRARY(log1p, f64, )
FROM_LIBRARY(erf, f64, ) FROM_LIBRARY(sin, f64, ) FROM_LIBRARY(cos, f64, )

#define BINARY(name)                                                        \
  SCALAR f32 name##_f32(f32 x, f32 y) { return __builtin_##name##f(x, y); } \
  SCALAR f64 name##_f64(f64 x, f64 y) { return __builtin_##name(x, y); }
BINARY(pow) BINARY(fmod) BINARY(atan2)
FLOOR_MOD(f32)
FLOOR_MOD(f64)

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#define MULTIPLY_ADD_F64(a, b, c) __builtin_fma(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define MULTIPLY_ADD_F64 MULTIPLY_ADD
#endif
#define INF_F32 __builtin_inff()

// Up to nine coefficients. The tests on `count` fold away, which a loop would not do in time.
SCALAR f32 horner(f32 x, const f32 *c, int count) {
  f32 sum = c[count - 1];
#define TERM(n) if (n < count - 1) sum = MULTIPLY_ADD(sum, x, c[n]);
  TERM(7) TERM(6) TERM(5) TERM(4) TERM(3) TERM(2) TERM(1) TERM(0)
  return sum;
}
#define POLYNOMIAL(x, ...) \
  ({ static const f32 c[] = {__VA_ARGS__}; horner(x, c, sizeof c / sizeof *c); })

// log(2) in two parts. The first is short enough that its products with exponents are exact.
#define LN2_HIGH 0x1.62e4p-1f
#define LN2_LOW 0x1.7f7d1cp-20f

// exp(r) - 1, for r within log(2) / 2 of zero.
SCALAR f32 expm1_near_zero(f32 r) {
  return MULTIPLY_ADD(r * r, POLYNOMIAL(r,
      5.0e-01f, 1.6666578e-01f, 4.1666556e-02f, 8.363173e-03f, 1.3926176e-03f), r);
}

// exp(x) = 2^exponent * (1 + fraction), for x of moderate size.
typedef struct { i32 exponent; f32 fraction; } Exponential;
SCALAR Exponential split_exp(f32 x) {
  const f32 shifted = MULTIPLY_ADD(x, 0x1.715476p0f, 0x1.8p23f), n = shifted - 0x1.8p23f;
  const f32 r = MULTIPLY_ADD(n, -LN2_LOW, MULTIPLY_ADD(n, -LN2_HIGH, x));
  return (Exponential){(i32)(bits_of_f32(shifted) - bits_of_f32(0x1.8p23f)), expm1_near_zero(r)};
}

SCALAR f32 power_of_two(i32 exponent) { return f32_from_bits(((u32)exponent + 127) << 23); }

SCALAR f32 exp_f32(f32 x) {
  // Arguments that give zero are kept out of the arithmetic, where underflow would be slow.
  const int vanishes = x < -104;
  x = vanishes ? 0 : x;
  const Exponential e = split_exp(x > 89 ? 89 : x);
  // Two scalings by half the exponent reach both the subnormals and infinity.
  const i32 half = e.exponent >> 1;
  const f32 power = (1 + e.fraction) * power_of_two(half) * power_of_two(e.exponent - half);
  return vanishes ? 0 : power;
}

// One scaling will do here: the exponential is never tiny, and may become infinite a little early.
SCALAR f32 sigmoid_f32(f32 x) {
  x = x > 20 ? 20 : x;
  const Exponential e = split_exp(x < -89 ? 89 : -x);
  return 1 / MULTIPLY_ADD(1 + e.fraction, power_of_two(e.exponent), 1);
}

// exp(x) - 1 without cancellation, for x of moderate size.
SCALAR f32 expm1_moderate(f32 x) {
  const Exponential e = split_exp(x);
  const f32 scale = power_of_two(e.exponent);
  return MULTIPLY_ADD(e.fraction, scale, scale - 1);
}

SCALAR f32 expm1_f32(f32 x) {
  const f32 near = __builtin_copysignf(expm1_moderate(x), x), far = exp_f32(x) - 1;
  return fabs_f32(x) < 16 ? near : far;
}

SCALAR f32 log_f32(f32 x) {
  const int subnormal = x < 0x1p-126f;
  const u32 bits = bits_of_f32(x * (subnormal ? 0x1p23f : 1));
  const i32 exponent = (i32)(bits - bits_of_f32(0x1.6a09e6p-1f)) >> 23;
  const f32 f = f32_from_bits(bits - ((u32)exponent << 23)) - 1;
  const f32 n = (f32)(exponent - (subnormal ? 23 : 0));
  // log(1 + f) = 2 atanh(s), arranged so that the exact f carries most of the value.
  const f32 s = f / (2 + f), tail = s * s * POLYNOMIAL(s * s, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  const f32 result = MULTIPLY_ADD(n, LN2_HIGH, MULTIPLY_ADD(n, LN2_LOW, MULTIPLY_ADD(s, tail - f, f)));
  const f32 special = x == 0 ? -INF_F32 : x < 0 ? __builtin_nanf("") : x;
  return (x > 0) & (x < INF_F32) ? result : special;
}

SCALAR f32 log1p_f32(f32 x) {
  const f32 u = 1 + x, logarithm = log_f32(u), corrected = logarithm + (x - (u - 1)) / u;
  return u == 1 ? x : (u > 0) & (u < INF_F32) ? corrected : logarithm;
}

SCALAR f32 tanh_f32(f32 x) {
  const f32 twice = 2 * fabs_f32(x), t = expm1_moderate(twice > 20 ? 20 : twice);
  return __builtin_copysignf(t / (t + 2), x);
}

// The same in float64, where the series of the exponential is as short as a fit would be.
typedef struct { i64 exponent; f64 fraction; } WideExponential;
SCALAR WideExponential split_exp_f64(f64 x) {
  const f64 shifted = MULTIPLY_ADD_F64(x, 0x1.71547652b82fep0, 0x1.8p52), n = shifted - 0x1.8p52;
  const f64 r = MULTIPLY_ADD_F64(n, -0x1.a39ef35793c76p-33, MULTIPLY_ADD_F64(n, -0x1.62e42feep-1, x));
  f64 sum = 1.0 / 6227020800;
#define SERIES(factorial) sum = MULTIPLY_ADD_F64(sum, r, 1.0 / factorial);
  SERIES(479001600) SERIES(39916800) SERIES(3628800) SERIES(362880) SERIES(40320) SERIES(5040)
  SERIES(720) SERIES(120) SERIES(24) SERIES(6) SERIES(2)
  const i64 exponent = (i64)(bits_of_f64(shifted) - bits_of_f64(0x1.8p52));
  return (WideExponential){exponent, MULTIPLY_ADD_F64(r * r, sum, r)};
}

SCALAR f64 power_of_two_f64(u64 exponent) { return f64_from_bits((exponent + 1023) << 52); }

SCALAR f64 exp_f64(f64 x) {
  const int vanishes = x < -746;
  x = vanishes ? 0 : x;
  const WideExponential e = split_exp_f64(x > 710 ? 710 : x);
  const u64 half = (((u64)e.exponent + 2048) >> 1) - 1024;
  const f64 power = (1 + e.fraction) * power_of_two_f64(half) * power_of_two_f64(e.exponent - half);
  return vanishes ? 0 : power;
}

SCALAR f64 sigmoid_f64(f64 x) { return 1 / (1 + exp_f64(-x)); }

SCALAR f64 tanh_f64(f64 x) {
  const f64 twice = 2 * fabs_f64(x);
  const WideExponential e = split_exp_f64(twice > 40 ? 40 : twice);
  const f64 scale = power_of_two_f64(e.exponent), t = MULTIPLY_ADD_F64(e.fraction, scale, scale - 1);
  return __builtin_copysign(t / (t + 2), x);
}

SCALAR f32 erf_f32(f32 x) {
  const f32 a = fabs_f32(x) > 4 ? 4 : fabs_f32(x);
  const f32 near = MULTIPLY_ADD(a, POLYNOMIAL(a * a,
      1.2837917e-01f, -3.7612626e-01f, 1.1283594e-01f, -2.6854211e-02f, 5.1890872e-03f,
      -8.0168643e-04f, 7.875875e-05f), a);
  const f32 root = POLYNOMIAL(a - 1,  // the fourth root of 1 - erf, which needs no exponential
      6.297695e-01f, -4.1548666e-01f, 4.3398617e-03f, 5.0732333e-02f, -3.5410277e-03f,
      -5.7330877e-03f, 1.4945823e-03f, -3.6228164e-05f, -1.70401e-05f);
  const f32 far = MULTIPLY_ADD(-(root * root), root * root, 1);
  return __builtin_copysignf(a < 1 ? near : far, x);
}

// x / pi less an even number, between -1 and 1, for any x. Each piece holds 29 bits of 1 / pi, so
// its product with a float is exact and can be reduced on its own.
SCALAR f64 half_turns(f32 x) {
  f64 sum = 0;
#define PIECE(c) { const f64 p = x * (c / 2); sum += p - rint_f64(p); sum -= rint_f64(sum); }
  PIECE(0x1.45f306c000000p-2) PIECE(0x1.c9c882a000000p-30) PIECE(0x1.4fe13aa000000p-60)
  PIECE(0x1.e8fa9a6000000p-88) PIECE(0x1.dc0db62000000p-117) PIECE(0x1.2b32788000000p-146)
  PIECE(0x1.c820ff2000000p-176)
  return 2 * sum;
}

// sin(pi t), for t between -1/2 and 1/2.
SCALAR f32 sin_half_turns(f64 t) {
  static const f64 c[] = {
      3.141592653536e+00, -5.167712764593e+00, 2.550163317932e+00, -5.992521864819e-01,
      8.205035003145e-02, -7.028303652381e-03};
  const f64 s = t * t;
  return (f32)(t * (c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * c[5]))))));
}

SCALAR f32 sin_f32(f32 x) {
  const f64 t = half_turns(x);
  const f32 sine = sin_half_turns(fabs_f64(t) > 0.5 ? __builtin_copysign(1, t) - t : t);
  return x == 0 ? x : sine;
}

SCALAR f32 cos_f32(f32 x) { return sin_half_turns(0.5 - fabs_f64(half_turns(x))); }
