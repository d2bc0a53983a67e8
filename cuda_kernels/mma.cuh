// The product of gemm.cuh on tensor cores, with sums in float32. Slabs are staged in 32-bit words.
#pragma once

#define HALF_FORMAT(Name, type)                                                                        \
  struct Name {                                                                                        \
    typedef f32 Value;                                                                                 \
    typedef u32 Word;                                                                                  \
    static constexpr int PER_WORD = 2;                                                                 \
    SCALAR u32 pack(const f32 (&pair)[2]) { return narrow_##type(pair[0]) | (u32)narrow_##type(pair[1]) << 16; } \
    SCALAR void mma(f32 (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) { mma_##type(sums, a, b); }  \
  };
HALF_FORMAT(Format_float16, f16)
HALF_FORMAT(Format_bfloat16, bf16)

struct Format_tf32 {
  typedef f32 Value;
  typedef u32 Word;
  static constexpr int PER_WORD = 1;
  SCALAR u32 pack(const f32 (&value)[1]) { return narrow_tf32(value[0]); }
  SCALAR void mma(f32 (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) { mma_tf32(sums, a, b); }
};

// As `gemm_tile`. A warp holds 32 by 32 sums, and the warps of one place take 8 lines each in turn.
// `shared` holds the slabs, and afterwards every warp's sums.
//
// Which of a warp's rows, columns and lines the instruction takes for which is ours to choose. Lane 4g + t
// supplies rows and columns 4g to 4g + 3 of lines 2t and 2t + 1: four loads of 16 bytes, whose banks do
// not meet, for eight instructions. It is left with rows 4g to 4g + 3 of columns 8t to 8t + 7.
template <class Format, int ROWS, int COLUMNS, int DEPTH, int FINISHED, bool A_ALONG_K, bool B_ALONG_K, class I, class A, class B, class Finish>
SCALAR void mma_tile(I tile, I M, I N, I K, A load_a, B load_b, Finish finish, void *shared) {
  constexpr int LINES = DEPTH / Format::PER_WORD, ACROSS = COLUMNS / 32, PLACES = ROWS / 32 * ACROSS;
  constexpr int SPLITS = GEMM_THREADS / 32 / PLACES;
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int split = warp / PLACES, top = warp % PLACES / ACROSS * 32, side = warp % ACROSS * 32;
  const I across = (N + COLUMNS - 1) / COLUMNS, m0 = tile / across * ROWS, n0 = tile % across * COLUMNS;
  Slab<Format, ROWS, LINES, A_ALONG_K, I, A> a(shared, m0, M, load_a);
  Slab<Format, COLUMNS, LINES, B_ALONG_K, I, B> b(a.staged + a.WORDS, n0, N, load_b);
  f32 sums[2][4][4] = {};
  const auto multiply = [&](I) {
#pragma unroll
    for (int first = 0; first < LINES; first += 8 * SPLITS) {
      if (first + 8 * split >= LINES) break;
      const int line = first + 8 * split + 2 * t;
      const u32 *as = a.staged + line * PITCH<u32, ROWS> + top + 4 * g, *bs = b.staged + line * PITCH<u32, COLUMNS> + side + 4 * g;
      const auto a0 = load_vector<4>(as), a1 = load_vector<4>(as + PITCH<u32, ROWS>);
      const auto b0 = load_vector<4>(bs), b1 = load_vector<4>(bs + PITCH<u32, COLUMNS>);
#pragma unroll
      for (int i = 0; i < 4; i += 2)
#pragma unroll
        for (int j = 0; j < 4; j++)
          Format::mma(sums[i / 2][j], {a0.at[i], a0.at[i + 1], a1.at[i], a1.at[i + 1]}, {b0.at[j], b1.at[j]});
    }
  };
  for_each_slab<DEPTH>(I(0), K, multiply, a, b);

  // In every other group of four rows, runs of four change places, again for the banks' sake.
  const auto part = [=](int split, int row, int column) { return (f32 *)shared + (split * ROWS + row) * COLUMNS + (column ^ (row & 4)); };
#pragma unroll
  for (int i = 0; i < 4; i++)
#pragma unroll
    for (int half = 0; half < 2; half++) {
      Vector<f32, 4> run;
#pragma unroll
      for (int j = 0; j < 4; j++) run.at[j] = sums[i / 2][j][i % 2 * 2 + half];
      store_vector(part(split, top + 4 * g + i, side + 8 * t + 4 * half), run);
    }
  __syncthreads();
#pragma unroll 2
  for (unsigned first = 0; first < ROWS * COLUMNS; first += GEMM_THREADS * FINISHED) {
    const int row = (first + threadIdx.x * FINISHED) / COLUMNS, column = threadIdx.x * FINISHED % COLUMNS;
    auto run = load_vector<FINISHED>(part(0, row, column));
#pragma unroll
    for (int other = 1; other < SPLITS; other++) {
      const auto more = load_vector<FINISHED>(part(other, row, column));
#pragma unroll
      for (int j = 0; j < FINISHED; j++) run.at[j] += more.at[j];
    }
    if (m0 + row < M && n0 + column < N) finish(m0 + row, (n0 + column) / FINISHED, run);
  }
  __syncthreads();
}
