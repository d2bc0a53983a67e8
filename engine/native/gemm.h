// The register-tiled core of every matrix product. It is compiled once for each element type, with
// T, TILE_ROWS, TILE_VECTORS and PREFETCHES defined; generated kernels feed it and run their epilogues.
//
// Element (m, k) of A is a[a_rows[m] + a_steps[k]], which covers transposes and the windows of a
// convolution with no copy. B comes in panels of TILE_VECTORS vectors: row k of panel p starts at
// b[p * b_panel + k * b_step]. The rows of B and C must have room for whole vectors.
#ifndef __clang__
#pragma GCC optimize("O2")  // the rest is built at -O1, where register allocation is weaker
#endif
#include "prelude.h"

typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
#define LANES ((index_t)(VECTOR_BYTES / sizeof(T)))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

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

SCALAR void tile(const int rows, const int vectors, index_t depth, const T *a, const index_t *a_rows,
                 const index_t *a_steps, const T *b, index_t b_step, T *c, index_t c_row, int adds,
                 const char *next, index_t pace) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  const T *starts[TILE_ROWS];
  UNROLLED for (int m = 0; m < rows; m++) {
    starts[m] = a + a_rows[m];
    __asm__("" : "+r"(starts[m]));  // keeps each row's address whole, in a register
    UNROLLED for (int v = 0; v < vectors; v++) sums[m][v] = (vector){};
  }
  const index_t *step = a_steps, *const end = a_steps + depth;
  _Pragma("GCC unroll 1") do {  // unrolled, GCC runs out of registers and spills the sums
    const index_t at = *step;
    vector row[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) row[v] = ((const vector *)b)[v];
    UNROLLED for (int m = 0; m < rows; m++) {
      const vector factor = starts[m][at] - (vector){};
      UNROLLED for (int v = 0; v < vectors; v++) sums[m][v] = fused(factor, row[v], sums[m][v]);
    }
    b += b_step;
    if (PREFETCHES) __builtin_prefetch(next, 0, 2);
    next += pace;
  } while (++step != end);
  UNROLLED for (int m = 0; m < rows; m++) {
    vector *out = (vector *)(c + m * c_row);
    UNROLLED for (int v = 0; v < vectors; v++) {
      if (adds) sums[m][v] += out[v];
      out[v] = sums[m][v];
    }
  }
}

SCALAR void panel(const int vectors, index_t rows, index_t depth, const T *a, const index_t *a_rows,
                  const index_t *a_steps, const T *b, index_t b_step, T *c, index_t c_row, int adds,
                  const char *next, index_t pace) {
#define TILE(count) { \
  tile(count, vectors, depth, a, a_rows, a_steps, b, b_step, c, c_row, adds, next, pace); \
  a_rows += count, c += count * c_row, next += pace * depth; }
  for (; rows >= TILE_ROWS; rows -= TILE_ROWS) TILE(TILE_ROWS)
  if (rows & 4) TILE(4)
  if (rows & 2) TILE(2)
  if (rows & 1) TILE(1)
}

// Adds `rows` by `depth` of A times `depth` by `columns` of B to C, or overwrites C.
static void multiply(index_t rows, index_t columns, index_t depth, const T *a, const index_t *a_rows,
                     const index_t *a_steps, const T *b, index_t b_panel, index_t b_step, T *c,
                     index_t c_row, int adds) {
  // Between them, a panel's tiles fetch the next panel, so that weights arrive from memory in time.
  const index_t tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
  const index_t pace = (TILE_VECTORS * VECTOR_BYTES + tiles - 1) / tiles;
  for (index_t left = (columns + LANES - 1) / LANES; left > 0; left -= TILE_VECTORS) {
#define PANEL(count) \
  panel(count, rows, depth, a, a_rows, a_steps, b, b_step, c, c_row, adds, (const char *)(b + b_panel), pace)
    if (left >= TILE_VECTORS) PANEL(TILE_VECTORS);
    else if (TILE_VECTORS > 3 && left == 3) PANEL(3);
    else if (TILE_VECTORS > 2 && left == 2) PANEL(2);
    else PANEL(1);
    b += b_panel;
    c += TILE_VECTORS * LANES;
  }
}

typedef T four __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));
#define PICK(a, b, i, j, k, l) ((four){a[i], b[j], a[k], b[l]})
#define HALVES(a, b, i) ((four){a[i], a[i + 1], b[i], b[i + 1]})

// Packs a B whose columns are contiguous into panels, four by four, with zeros after the last column.
static void transpose(index_t columns, index_t depth, const T *b, index_t b_column, T *panels) {
  const index_t width = TILE_VECTORS * LANES, padded = (columns + LANES - 1) / LANES * LANES;
  for (index_t n = 0; n < padded; n += 4) {
    T *out = panels + n / width * width * depth + n % width;
    const T *in = b + n * b_column;
    index_t k = 0;
    for (; n + 4 <= columns && k + 4 <= depth; k += 4) {
      four x[4];
      UNROLLED for (int i = 0; i < 4; i++) x[i] = *(const four *)(in + i * b_column + k);
      const four p = PICK(x[0], x[1], 0, 0, 1, 1), q = PICK(x[2], x[3], 0, 0, 1, 1);
      const four r = PICK(x[0], x[1], 2, 2, 3, 3), s = PICK(x[2], x[3], 2, 2, 3, 3);
      const four y[4] = {HALVES(p, q, 0), HALVES(p, q, 2), HALVES(r, s, 0), HALVES(r, s, 2)};
      UNROLLED for (int i = 0; i < 4; i++) *(four *)(out + (k + i) * width) = y[i];
    }
    for (; k < depth; k++)
      UNROLLED for (int i = 0; i < 4; i++) out[k * width + i] = n + i < columns ? in[i * b_column + k] : 0;
  }
}

const GEMM_CORE(T) core = {multiply, transpose};
