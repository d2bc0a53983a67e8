// The host twin of cuda_kernels/ptx.cuh.
#pragma once
#define SCALAR static inline

extern "C" float sim_widen_f16(unsigned short);
extern "C" unsigned short sim_narrow_f16(float);
SCALAR float widen_f16(unsigned short half) { return sim_widen_f16(half); }
SCALAR unsigned short narrow_f16(float value) { return sim_narrow_f16(value); }

SCALAR unsigned short narrow_bf16(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
