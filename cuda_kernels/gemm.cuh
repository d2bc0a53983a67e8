// A tiled matrix product whose operand loads and epilogue are generated code.
#pragma once

SCALAR f32 multiply_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
SCALAR f64 multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }
SCALAR i32 multiply_add(i32 a, i32 b, i32 c) { return (i32)((u32)a * (u32)b + (u32)c); }
SCALAR i64 multiply_add(i64 a, i64 b, i64 c) { return (i64)((u64)a * (u64)b + (u64)c); }

// A block is this many threads square. Element [i][j] of a thread's part of a tile is at
// tile_row(i) and tile_column(j).
constexpr int GEMM_SIDE = 16;
SCALAR int tile_row(int i) { return threadIdx.x / GEMM_SIDE + i * GEMM_SIDE; }
SCALAR int tile_column(int j) { return threadIdx.x % GEMM_SIDE + j * GEMM_SIDE; }

// A thread's share of one operand's next slab, on its way to shared memory. Neighbouring threads
// follow the operand's contiguous axis, so their loads coalesce.
template <class T, int WIDTH, int DEPTH, bool ALONG_K>
struct Slab {
  static constexpr int THREADS = GEMM_SIDE * GEMM_SIDE, COUNT = WIDTH * DEPTH / THREADS;
  static constexpr int PITCH = WIDTH + 1;  // against bank conflicts
  T values[COUNT];

  SCALAR int k(int n) { return ALONG_K ? (threadIdx.x + n * THREADS) % DEPTH : (threadIdx.x + n * THREADS) / WIDTH; }
  SCALAR int x(int n) { return ALONG_K ? (threadIdx.x + n * THREADS) / DEPTH : (threadIdx.x + n * THREADS) % WIDTH; }

  template <class I, class Load>
  __device__ __forceinline__ void fetch(I x0, I xs, I k0, I ks, Load load) {
#pragma unroll
    for (int n = 0; n < COUNT; n++)
      values[n] = x0 + x(n) < xs && k0 + k(n) < ks ? load(x0 + x(n), k0 + k(n)) : T(0);
  }

  __device__ __forceinline__ void put(T *staged) const {
#pragma unroll
    for (int n = 0; n < COUNT; n++) staged[k(n) * PITCH + x(n)] = values[n];
  }
};

// Adds to `sums` the tile at (m0, n0) of an M by N product over the inner positions k0 to K.
// `shared` holds DEPTH * (GEMM_SIDE * (TM + TN) + 2) values.
template <int DEPTH, bool A_ALONG_K, bool B_ALONG_K, class T, int TM, int TN, class I, class A, class B>
SCALAR void add_product(T (&sums)[TM][TN], I m0, I M, I n0, I N, I k0, I K, A load_a, B load_b, void *shared) {
  Slab<T, GEMM_SIDE * TM, DEPTH, A_ALONG_K> a;
  Slab<T, GEMM_SIDE * TN, DEPTH, B_ALONG_K> b;
  T *as = (T *)shared, *bs = as + DEPTH * a.PITCH;
  a.fetch(m0, M, k0, K, load_a);
  b.fetch(n0, N, k0, K, load_b);
#pragma unroll 1
  while (k0 < K) {
    a.put(as);
    b.put(bs);
    __syncthreads();
    k0 += DEPTH;
    a.fetch(m0, M, k0, K, load_a);  // in flight while this slab is multiplied
    b.fetch(n0, N, k0, K, load_b);
#pragma unroll 8
    for (int k = 0; k < DEPTH; k++) {
      T right[TN];
#pragma unroll
      for (int j = 0; j < TN; j++) right[j] = bs[k * b.PITCH + tile_column(j)];
#pragma unroll
      for (int i = 0; i < TM; i++) {
        const T left = as[k * a.PITCH + tile_row(i)];
#pragma unroll
        for (int j = 0; j < TN; j++) sums[i][j] = multiply_add(left, right[j], sums[i][j]);
      }
    }
    __syncthreads();
  }
}

// Calls `visit(m, n, value)` for each of a thread's elements that is inside an M by N matrix.
template <class T, int TM, int TN, class I, class Visit>
SCALAR void for_each_inside(T (&tile)[TM][TN], I m0, I M, I n0, I N, Visit visit) {
#pragma unroll
  for (int i = 0; i < TM; i++)
#pragma unroll
    for (int j = 0; j < TN; j++)
      if (m0 + tile_row(i) < M && n0 + tile_column(j) < N) visit(m0 + tile_row(i), n0 + tile_column(j), tile[i][j]);
}

// One block computes tile number `tile` of an M by N product. Each thread holds EACH by EACH sums.
template <class T, int EACH, int DEPTH, bool A_ALONG_K, bool B_ALONG_K, class I, class A, class B, class Finish>
SCALAR void gemm_tile(I tile, I M, I N, I K, A load_a, B load_b, Finish finish, void *shared) {
  constexpr int SIDE = GEMM_SIDE * EACH;
  const I across = (N + SIDE - 1) / SIDE, m0 = tile / across * SIDE, n0 = tile % across * SIDE;
  T sums[EACH][EACH] = {};
  add_product<DEPTH, A_ALONG_K, B_ALONG_K>(sums, m0, M, n0, N, I(0), K, load_a, load_b, shared);
  for_each_inside(sums, m0, M, n0, N, finish);
}
