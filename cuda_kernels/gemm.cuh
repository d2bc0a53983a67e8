// A tiled matrix product whose operand loads and epilogue are generated code.
#pragma once

SCALAR f32 multiply_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
SCALAR f64 multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }
SCALAR i32 multiply_add(i32 a, i32 b, i32 c) { return (i32)((u32)a * (u32)b + (u32)c); }
SCALAR i64 multiply_add(i64 a, i64 b, i64 c) { return (i64)((u64)a * (u64)b + (u64)c); }

constexpr int GEMM_SIDE = 16;   // a block is this many threads square
constexpr int GEMM_DEPTH = 16;  // how much of the inner axis a tile covers

// Fills tile[k][x] with zeros past the edges. Neighbouring threads follow the operand's
// contiguous axis, so their loads coalesce.
template <int WIDTH, bool ALONG_K, class T, class I, class Load>
SCALAR void load_tile(T (&tile)[GEMM_DEPTH][WIDTH + 1], I x0, I xs, I k0, I ks, Load load) {
#pragma unroll
  for (int pass = 0; pass < WIDTH * GEMM_DEPTH / (GEMM_SIDE * GEMM_SIDE); pass++) {
    const int at = threadIdx.x + pass * GEMM_SIDE * GEMM_SIDE;
    const int k = ALONG_K ? at % GEMM_DEPTH : at / WIDTH;
    const int x = ALONG_K ? at / GEMM_DEPTH : at % WIDTH;
    tile[k][x] = x0 + x < xs && k0 + k < ks ? load(x0 + x, k0 + k) : T(0);
  }
}

// One block computes tile number `tile` of an M by N product. Each thread holds TM by TN sums.
template <class T, int TM, int TN, bool A_ALONG_K, bool B_ALONG_K, class I, class A, class B, class Finish>
SCALAR void gemm_tile(I tile, I M, I N, I K, A load_a, B load_b, Finish finish) {
  constexpr int ROWS = GEMM_SIDE * TM, COLUMNS = GEMM_SIDE * TN;
  __shared__ T as[GEMM_DEPTH][ROWS + 1], bs[GEMM_DEPTH][COLUMNS + 1];  // padded against bank conflicts
  const I across = (N + COLUMNS - 1) / COLUMNS;
  const I m0 = tile / across * ROWS, n0 = tile % across * COLUMNS;
  const int y = threadIdx.x / GEMM_SIDE, x = threadIdx.x % GEMM_SIDE;
  T sums[TM][TN] = {};
  for (I k0 = 0; k0 < K; k0 += GEMM_DEPTH) {
    load_tile<ROWS, A_ALONG_K>(as, m0, M, k0, K, load_a);
    load_tile<COLUMNS, B_ALONG_K>(bs, n0, N, k0, K, load_b);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < GEMM_DEPTH; k++)
#pragma unroll
      for (int i = 0; i < TM; i++)
#pragma unroll
        for (int j = 0; j < TN; j++)
          sums[i][j] = multiply_add(as[k][y + i * GEMM_SIDE], bs[k][x + j * GEMM_SIDE], sums[i][j]);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < TM; i++)
#pragma unroll
    for (int j = 0; j < TN; j++) {
      const I m = m0 + y + i * GEMM_SIDE, n = n0 + x + j * GEMM_SIDE;
      if (m < M && n < N) finish(m, n, sums[i][j]);
    }
}
