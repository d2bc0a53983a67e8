// The float functions that lowerings name, from CUDA's own library.
#pragma once

#define UNARY(name)                                   \
  SCALAR f32 name##_f32(f32 x) { return name##f(x); } \
  SCALAR f64 name##_f64(f64 x) { return name(x); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos)

#define BINARY(name)                                            \
  SCALAR f32 name##_f32(f32 x, f32 y) { return name##f(x, y); } \
  SCALAR f64 name##_f64(f64 x, f64 y) { return name(x, y); }
BINARY(pow) BINARY(fmod) BINARY(atan2)

SCALAR f32 sigmoid_f32(f32 x) { return 1 / (1 + exp_f32(-x)); }
SCALAR f64 sigmoid_f64(f64 x) { return 1 / (1 + exp_f64(-x)); }

// A maximum in the low half of a word, and in the high half a sum of exponentials relative to it.
SCALAR u64 exp_sum(f32 top, f32 total) { return bits_of_f32(top) | (u64)bits_of_f32(total) << 32; }
SCALAR u64 exp_sum_of(f32 x) { return exp_sum(x, 1); }
SCALAR f32 top_of_exp_sum(u64 sum) { return f32_from_bits((u32)sum); }

SCALAR u64 merge_exp_sums(u64 a, u64 b) {
  const f32 x = top_of_exp_sum(a), y = top_of_exp_sum(b);
  const f32 of_x = f32_from_bits(a >> 32), of_y = f32_from_bits(b >> 32);
  const f32 scale = exp_f32(x == y ? 0 : -fabs_f32(x - y));  // two of -inf may yet meet a number
  const bool keeps = (x >= y) | (x != x);
  return exp_sum(keeps ? x : y, fmaf(keeps ? of_y : of_x, scale, keeps ? of_x : of_y));
}

// An infinite maximum makes it NaN, as exp(x - maximum) would.
SCALAR f32 total_of_exp_sum(u64 sum) {
  return f32_from_bits(sum >> 32) + (top_of_exp_sum(sum) - top_of_exp_sum(sum));
}

FLOOR_MOD(f32)
FLOOR_MOD(f64)
