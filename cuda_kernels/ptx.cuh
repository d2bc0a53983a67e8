// All inline PTX. The simulated GPU replaces this header, and only this one, with a host twin.
#pragma once
#define SCALAR static __device__ __forceinline__

SCALAR float widen_f16(unsigned short half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

SCALAR unsigned short narrow_f16(float value) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

SCALAR unsigned short narrow_bf16(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
#else
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// What follows needs sm_80.

SCALAR unsigned narrow_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// A warp adds to 16 by 8 sums the product of 16 by 8 words and 8 by 8. A word is two halves or one TF32.
// Lane 4g + t holds (the PTX ISA, "Matrix Fragments for mma.m16n8k8" and "mma.m16n8k16"):
//   a: rows g, g + 8, g, g + 8 at words t, t, t + 4, t + 4
//   b: column g at words t, t + 4
//   sums: rows g, g, g + 8, g + 8 at columns 2t, 2t + 1, 2t, 2t + 1
#define MMA(type, shape)                                                                                 \
  SCALAR void mma_##type(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {             \
    asm volatile("mma.sync.aligned." #shape ".row.col.f32." #type "." #type ".f32 "                      \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                       \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                            \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                    \
  }
MMA(f16, m16n8k16)
MMA(bf16, m16n8k16)
MMA(tf32, m16n8k8)
#undef MMA
