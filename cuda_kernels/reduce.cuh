// Reductions across the threads of a block, in a fixed order. Every thread must call them.
#pragma once

// Combines each run of LANES neighbouring threads: a power of two up to 32, or a block of whole warps,
// for which `shared` holds a value for each warp. All of them get the same bits.
template <int LANES, class T, class Combine>
SCALAR T across_lanes(T value, Combine combine, void *shared = nullptr) {
#pragma unroll
  for (int step = (LANES < 32 ? LANES : 32) / 2; step > 0; step /= 2) {
    const T other = (T)__shfl_xor_sync(0xffffffffu, value, step);
    value = (threadIdx.x & step) ? combine(other, value) : combine(value, other);
  }
  if constexpr (LANES > 32) {
    T *of_warp = (T *)shared;
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < LANES / 32; warp++) value = combine(value, of_warp[warp]);
    __syncthreads();
  }
  return value;
}

// Combines the threads at one lane of each of a block's WARPS warps. The first warp gets the results.
// `shared` holds a value for each thread.
template <int WARPS, class T, class Combine>
SCALAR T across_warps(T value, Combine combine, void *shared) {
  T *of_thread = (T *)shared;
  of_thread[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < 32)
    for (int warp = 1; warp < WARPS; warp++)
      value = combine(value, of_thread[warp * 32 + threadIdx.x]);
  __syncthreads();
  return value;
}

// The first lane among a ballot's votes, of which there is at least one.
SCALAR int lowest_bit(u32 votes) { return __popc(~votes & (votes - 1)); }
