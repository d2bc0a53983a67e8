// The host twin of cuda_kernels/ptx.cuh.
#pragma once
#define SCALAR static inline

extern "C" float sim_widen_f16(unsigned short);
extern "C" unsigned short sim_narrow_f16(float);
SCALAR float widen_f16(unsigned short half) { return sim_widen_f16(half); }
SCALAR unsigned short narrow_f16(float value) { return sim_narrow_f16(value); }
