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

FLOOR_MOD(f32)
FLOOR_MOD(f64)
