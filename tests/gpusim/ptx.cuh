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

SCALAR unsigned narrow_tf32(float value) {
  return value != value ? 0x7fffe000 : (__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fffu;
}

extern "C" void sim_mma(char kind, float *sums, const unsigned *a, const unsigned *b);
SCALAR void mma_f16(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) { sim_mma('h', sums, a, b); }
SCALAR void mma_bf16(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) { sim_mma('b', sums, a, b); }
SCALAR void mma_tf32(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) { sim_mma('t', sums, a, b); }
