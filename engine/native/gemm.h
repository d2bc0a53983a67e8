// The register-tiled core of every matrix product. It is compiled once for each element type, with
// T, TILE_ROWS and TILE_VECTORS defined; generated kernels feed it and run their epilogues after it.
//
// Element (m, k) of A is a[m / TILE_ROWS * a_tile + m % TILE_ROWS * a_row + k * a_step]. B comes in
// panels of TILE_VECTORS vectors: row k of panel p starts at b[p * b_panel + k * b_step]. The rows of
// B and C must have room for whole vectors.
#include "prelude.h"

typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
#define LANES ((index_t)(VECTOR_BYTES / sizeof(T)))
#define UNROLLED _Pragma("GCC unroll 8")

// Contraction is off for the whole build, so the fused instruction is asked for by name.
#if IS_FLOAT && defined(__AVX512F__) && IS_DOUBLE
#define fused(a, b, c) __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4)
#elif IS_FLOAT && defined(__AVX512F__)
#define fused(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)
#elif IS_FLOAT && defined(__FMA__) && !defined(__clang__) && IS_DOUBLE
#define fused(a, b, c) __builtin_ia32_vfmaddpd256(a, b, c)
#elif IS_FLOAT && defined(__FMA__) && !defined(__clang__)
#define fused(a, b, c) __builtin_ia32_vfmaddps256(a, b, c)
#elif IS_FLOAT && defined(__aarch64__) && !defined(__clang__)
#include <arm_neon.h>
#if IS_DOUBLE
#define fused(a, b, c) vfmaq_f64(c, a, b)
#else
#define fused(a, b, c) vfmaq_f32(c, a, b)
#endif
#else
SCALAR vector fused(vector a, vector b, vector c) {
#ifdef __clang__
#pragma clang fp contract(on)
#endif
  return a * b + c;
}
#endif

SCALAR void tile(const int rows, const int vectors, index_t depth, const T *a, index_t a_row,
                 index_t a_step, const T *b, index_t b_step, T *c, index_t c_row, int adds) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  UNROLLED for (int m = 0; m < rows; m++)
    UNROLLED for (int v = 0; v < vectors; v++) sums[m][v] = (vector){};
  _Pragma("GCC unroll 2") for (index_t k = depth; k > 0; k--, a += a_step, b += b_step) {
    vector row[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) row[v] = ((const vector *)b)[v];
    UNROLLED for (int m = 0; m < rows; m++) {
      const vector factor = a[m * a_row] - (vector){};
      UNROLLED for (int v = 0; v < vectors; v++) sums[m][v] = fused(factor, row[v], sums[m][v]);
    }
  }
  UNROLLED for (int m = 0; m < rows; m++) {
    vector *out = (vector *)(c + m * c_row);
    UNROLLED for (int v = 0; v < vectors; v++) {
      if (adds) sums[m][v] += out[v];
      out[v] = sums[m][v];
    }
  }
}

SCALAR void panel(const int vectors, index_t rows, index_t depth, const T *a, index_t a_tile,
                  index_t a_row, index_t a_step, const T *b, index_t b_step, T *c, index_t c_row, int adds) {
#define TILE(count) tile(count, vectors, depth, a, a_row, a_step, b, b_step, c, c_row, adds)
  for (; rows >= TILE_ROWS; rows -= TILE_ROWS, a += a_tile, c += TILE_ROWS * c_row) TILE(TILE_ROWS);
#define REST(count) if (rows & count) { TILE(count); a += count * a_row; c += count * c_row; }
  REST(4) REST(2) REST(1)
}

BLOCK_PRODUCT(block_product, T) {
  for (index_t left = (columns + LANES - 1) / LANES; left > 0; left -= TILE_VECTORS) {
#define PANEL(count) panel(count, rows, depth, a, a_tile, a_row, a_step, b, b_step, c, c_row, adds)
    if (left >= TILE_VECTORS) PANEL(TILE_VECTORS);
    else if (TILE_VECTORS > 3 && left == 3) PANEL(3);
    else if (TILE_VECTORS > 2 && left == 2) PANEL(2);
    else PANEL(1);
    b += b_panel;
    c += TILE_VECTORS * LANES;
  }
}
