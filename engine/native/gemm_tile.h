// The register tiles of a matrix product, for one element type T.
//
// Element (m, k) of A is a[a_rows[m] + a_steps[k]], which covers transposes and the windows of a
// convolution with no copy. Row k of a panel of B starts at b[k * b_step]. The rows of B and C must
// have room for whole vectors.
#pragma once

typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
#define LANES ((index_t)(VECTOR_BYTES / sizeof(T)))
#define PANEL (TILE_VECTORS * LANES)
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

// Contraction is off for the whole build, so the fused instruction is asked for by name.
#if IS_PAIRED  // each float of `a` and `b` holds two bfloat16
SCALAR vector fused(vector a, vector b, vector c) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
}
#elif IS_FLOAT && defined(__AVX512F__) && IS_DOUBLE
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

typedef struct {
  const T *a;
  const index_t *a_rows, *a_steps;
  const T *b;
  index_t b_step, depth;
  T *c;
  index_t c_row, adds;      // to C, or else overwrites it
  const char *const *wanted;  // a cache line to fetch in each step, while the multipliers are busy
} Tile;

SCALAR void tile(const int rows, const int vectors, const int fetches, const Tile *t) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  const T *starts[TILE_ROWS], *b = t->b;
  UNROLLED for (int m = 0; m < rows; m++) {
    starts[m] = t->a + t->a_rows[m];
    __asm__("" : "+r"(starts[m]));  // keeps each row's address whole, in a register
    UNROLLED for (int v = 0; v < vectors; v++) sums[m][v] = (vector){};
  }
  const index_t *const steps = t->a_steps + t->depth, b_step = t->b_step;
  const char *const *const wanted = t->wanted + t->depth;
  index_t k = -t->depth;
  _Pragma("GCC unroll 1") do {  // unrolled, GCC runs out of registers and spills the sums
    const index_t at = steps[k];
    vector row[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) row[v] = ((const vector *)b)[v];
    UNROLLED for (int m = 0; m < rows; m++) {
      const vector factor = starts[m][at] - (vector){};
      UNROLLED for (int v = 0; v < vectors; v++) sums[m][v] = fused(factor, row[v], sums[m][v]);
    }
    b += b_step;
    if (fetches) __builtin_prefetch(wanted[k], 0, 2);
  } while (++k);
  T *const c = t->c;
  const index_t c_row = t->c_row;
#define EACH_SUM(does) UNROLLED for (int m = 0; m < rows; m++) UNROLLED for (int v = 0; v < vectors; v++) { \
    vector *const out = (vector *)(c + m * c_row) + v; does; }
  if (t->adds) EACH_SUM(sums[m][v] += *out)
  EACH_SUM(*out = sums[m][v])
}

// Other numbers of rows take the next taller tile. Each tile costs time to compile.
enum { ONE_ROW, FOUR_ROWS, ALL_ROWS, FETCHING };
#define TILE(name, rows, fetches, vectors) \
  static void name##vectors(const Tile *t) { tile(rows, vectors, fetches, t); }
#define DEFINE(v) TILE(one, 1, 0, v) TILE(four, 4, 0, v) TILE(all, TILE_ROWS, 0, v) TILE(fetching, TILE_ROWS, 1, v)
#define LIST(v) {one##v, four##v, all##v, fetching##v},
#if TILE_VECTORS == 4
#define EACH_WIDTH(does) does(1) does(2) does(3) does(4)
#else
#define EACH_WIDTH(does) does(1) does(2)
#endif
EACH_WIDTH(DEFINE)
static void (*const tiles[][4])(const Tile *) = {EACH_WIDTH(LIST)};
