// 3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3): 16 products for a patch of four results, not 36.
//
// Channels come in whole vectors. The transforms subtract, which would turn an infinity into NaN, so
// whatever comes out not finite is computed again directly. They would also let a masked pixel through
// as a rounding error, so filters that hold a zero are applied directly.
#ifndef __clang__
#pragma GCC optimize("O2", "no-tree-slp-vectorize")
#endif
#define SCALAR static inline __attribute__((always_inline))
typedef long long index_t;
#include "gemm_tile.h"

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define AT(address) (*(vector *)(address))
#define DEPTH 96  // patches that a filter's gradient sums at a time

// These mirror the arguments that winograd.py lists.
typedef struct { index_t images, height, width, channels, rows, columns, filters, top, left; } Sizes;
typedef struct { index_t n, i, j; } Patch;  // its image, and the place of its first result
#define ARGUMENT(n) table[slots[n]]
#define KERNEL(name) void name(void *const *table, const index_t *slots, index_t begin, index_t end, void *scratch)

static const T zeros[MOST_CHANNELS];

SCALAR index_t least(index_t a, index_t b) { return a < b ? a : b; }
SCALAR index_t round_up(index_t a, index_t multiple) { return (a + multiple - 1) / multiple * multiple; }
SCALAR index_t patch_count(const Sizes *s) { return s->images * ((s->rows + 1) / 2) * ((s->columns + 1) / 2); }

// Where column `k` of a matrix that is kept in panels starts. Its rows are PANEL apart.
SCALAR index_t in_panels(index_t k, index_t depth) { return k / PANEL * PANEL * depth + k % PANEL; }

SCALAR int is_finite(vector sum_of_zeros) {
  T total = 0;
  for (int n = 0; n < LANES; n++) total += sum_of_zeros[n];
  return total == 0;
}

static Sizes sizes_of(void *const *table, const index_t *slots) {
  Sizes s;
  for (int n = 0; n < sizeof s / 8; n++) ((index_t *)&s)[n] = (index_t)ARGUMENT(n);
  return s;
}

static Patch patch_at(const Sizes *s, index_t number) {
  const index_t down = (s->rows + 1) / 2, across = (s->columns + 1) / 2;
  return (Patch){number / (down * across), number / across % down * 2, number % across * 2};
}

SCALAR Patch following(const Sizes *s, Patch at) {
  if (at.j + 2 < s->columns) return (Patch){at.n, at.i, at.j + 2};
  return at.i + 2 < s->rows ? (Patch){at.n, at.i + 2, 0} : (Patch){at.n + 1, 0, 0};
}

SCALAR const T *pixel(const Sizes *s, const T *x, Patch at, index_t down, index_t across) {
  const index_t i = at.i + down - s->top, j = at.j + across - s->left;
  return i < 0 || i >= s->height || j < 0 || j >= s->width ? zeros : x + ((at.n * s->height + i) * s->width + j) * s->channels;
}

// Null, where a patch overhangs the results.
SCALAR T *result(const Sizes *s, const T *y, Patch at, index_t down, index_t across) {
  const index_t i = at.i + down, j = at.j + across;
  return i >= s->rows || j >= s->columns ? 0 : (T *)y + ((at.n * s->rows + i) * s->columns + j) * s->filters;
}

// Writes some channels of `count` patches to 16 matrices, with a row for each patch.
static __attribute__((noinline)) void transform_images(const Sizes *s, const T *x, Patch at, index_t count,
                                                      index_t first, index_t channels, T *out, index_t plane) {
  for (; count > 0; count--, at = following(s, at), out += channels) {
    const T *in[4][4];
    EACH(i, 4) EACH(j, 4) in[i][j] = pixel(s, x, at, i, j) + first;
    for (index_t c = 0; c < channels; c += LANES) {
      vector t[4][4];
      EACH(j, 4) {
        const vector a = AT(in[0][j] + c), b = AT(in[1][j] + c), d = AT(in[2][j] + c), e = AT(in[3][j] + c);
        t[0][j] = a - d, t[1][j] = b + d, t[2][j] = d - b, t[3][j] = b - e;
      }
      EACH(i, 4) {
        const vector row[4] = {t[i][0] - t[i][2], t[i][1] + t[i][2], t[i][2] - t[i][1], t[i][1] - t[i][3]};
        EACH(j, 4) AT(out + (4 * i + j) * plane + c) = row[j];
      }
    }
  }
}

// A's rows come in whole tiles. Column `n` of B, if that begins a panel, is at `n * b_column`.
static void multiply_one(Tile t, index_t rows, index_t columns, index_t b_column) {
  const Tile whole = t;
  for (index_t n = 0; n < columns; n += PANEL)
    for (index_t m = 0; m < rows; m += TILE_ROWS) {
      t.a_rows = whole.a_rows + m, t.b = whole.b + n * b_column, t.c = whole.c + m * t.c_row + n;
#define MULTIPLY(v) case v: rows - m > 4 ? all##v(&t) : four##v(&t); break;
      switch (least(TILE_VECTORS, (columns - n) / LANES)) { EACH_WIDTH(MULTIPLY) }
    }
}

// Multiplies 16 pairs of matrices. B is kept in panels.
static void multiply(Tile t, index_t rows, index_t columns, index_t a_plane, index_t b_plane, index_t c_plane) {
  for (int p = 0; p < 16; p++, t.a += a_plane, t.b += b_plane, t.c += c_plane) multiply_one(t, rows, columns, t.depth);
}

// A unit is a channel of the filters. After the 16 planes come the channels' counts of zeros.
KERNEL(transform_filters) {
  const index_t channels = (index_t)ARGUMENT(0), filters = (index_t)ARGUMENT(1), plane = channels * round_up(filters, PANEL);
  const T *const w = ARGUMENT(2);
  T *const u = ARGUMENT(3);
  for (index_t c = begin; c < end; c++) {
    int __attribute__((vector_size(VECTOR_BYTES))) found = {};
    for (index_t tap = 0; tap < 9; tap++)
      for (index_t k = 0; k < filters; k += LANES) found -= AT(w + (tap * channels + c) * filters + k) == 0;
    int total = 0;
    for (int n = 0; n < LANES; n++) total += found[n];
    u[16 * plane + c] = total;
  }
  for (index_t c = begin; c < end; c++)
    for (index_t k = 0; k < filters; k += LANES) {
      vector t[4][3];
#define EXPAND(a, b, d) {a, (a + d + b) * (T)0.5, (a + d - b) * (T)0.5, d}
#define TAP(i, j) AT(w + ((3 * i + j) * channels + c) * filters + k)
      EACH(j, 3) {
        const vector column[4] = EXPAND(TAP(0, j), TAP(1, j), TAP(2, j));
        EACH(i, 4) t[i][j] = column[i];
      }
      EACH(i, 4) {
        const vector row[4] = EXPAND(t[i][0], t[i][1], t[i][2]);
        EACH(j, 4) AT(u + (4 * i + j) * plane + in_panels(k, channels) + c * PANEL) = row[j];
      }
    }
}

// Only the results at fault, so that none depends on the other images of its batch.
static __attribute__((noinline)) void repair(const Sizes *s, const T *x, const T *w, T *y, Patch at, index_t count) {
  for (; count > 0; count--, at = following(s, at))
    for (int place = 0; place < 4; place++) {
      T *const out = result(s, y, at, place / 2, place % 2);
      for (index_t k = 0; out && k < s->filters; k += LANES) {
        if (is_finite(AT(out + k) - AT(out + k))) continue;
        vector sum = {};
        for (int tap = 0; tap < 9; tap++) {
          const T *const in = pixel(s, x, at, place / 2 + tap / 3, place % 2 + tap % 3);
          for (index_t c = 0; c < s->channels; c++)
            sum = fused(in[c] - (vector){}, AT(w + (tap * s->channels + c) * s->filters + k), sum);
        }
        AT(out + k) = sum;
      }
    }
}

// The 16 planes hold the patches' pixels as they are, and each place of a result is one product.
static __attribute__((noinline)) void convolve_directly(const Sizes *s, const T *x, const T *w, T *y, Patch first, index_t count,
                                                       const index_t *a_rows, T *v, index_t plane, T *sums) {
  const index_t channels = s->channels, filters = s->filters;
  index_t a_steps[9 * channels];
  for (index_t tap = 0; tap < 9; tap++)
    for (index_t c = 0; c < channels; c++) a_steps[tap * channels + c] = (tap / 3 * 4 + tap % 3) * plane + c;
  Patch at = first;
  for (index_t m = 0; m < count; m++, at = following(s, at))
    for (int p = 0; p < 16; p++) __builtin_memcpy(v + p * plane + m * channels, pixel(s, x, at, p / 4, p % 4), channels * sizeof(T));
  for (int place = 0; place < 4; place++) {
    const Tile t = {v + (place / 2 * 4 + place % 2) * plane, a_rows, a_steps, w, filters, 9 * channels, sums, filters};
    multiply_one(t, count, filters, 1);
    at = first;
    for (index_t m = 0; m < count; m++, at = following(s, at)) {
      T *const out = result(s, y, at, place / 2, place % 2);
      if (out) __builtin_memcpy(out, sums + m * filters, filters * sizeof(T));
    }
  }
}

// A unit is a group of patches, whose transforms stay in the cache.
KERNEL(convolve) {
  const Sizes sizes = sizes_of(table, slots), *const s = &sizes;
  const index_t group = (index_t)ARGUMENT(9), channels = s->channels, filters = s->filters;
  const T *const x = ARGUMENT(10), *const w = ARGUMENT(11), *const u = ARGUMENT(12);
  // The planes are staggered, or all 16 would fall on one set of the cache.
  const index_t v_plane = group * channels + LANES, m_plane = group * filters + LANES;
  T *const y = ARGUMENT(13), *const v = scratch, *const sums = v + 16 * v_plane, unwanted[MOST_CHANNELS];
  index_t a_rows[group], a_steps[channels];
  const index_t u_plane = channels * round_up(filters, PANEL);
  int is_masked = 0;
  for (index_t c = 0; c < channels; c++) a_steps[c] = c, is_masked |= u[16 * u_plane + c] != 0;
  for (index_t unit = begin; unit < end; unit++) {
    const index_t count = least(group, patch_count(s) - unit * group);
    Patch at = patch_at(s, unit * group);
    for (index_t m = 0; m < group; m++) a_rows[m] = m < count ? m * channels : 0;
    if (is_masked) {
      convolve_directly(s, x, w, y, at, count, a_rows, v, v_plane, sums);
      continue;
    }
    transform_images(s, x, at, count, 0, channels, v, v_plane);
    multiply((Tile){v, a_rows, a_steps, u, PANEL, channels, sums, filters}, count, filters, v_plane, u_plane, m_plane);
    vector probe = {};
    for (index_t m = 0; m < count; m++, at = following(s, at)) {
      T *out[2][2];
      EACH(i, 2) EACH(j, 2) out[i][j] = result(s, y, at, i, j) ?: unwanted;
      for (index_t k = 0; k < filters; k += LANES) {
        vector t[2][4];
#define SUM(i, j) AT(sums + (4 * i + j) * m_plane + m * filters + k)
        EACH(j, 4) t[0][j] = SUM(0, j) + (SUM(1, j) + SUM(2, j)), t[1][j] = (SUM(1, j) - SUM(2, j)) - SUM(3, j);
        EACH(i, 2) {
          const vector left = t[i][0] + (t[i][1] + t[i][2]), right = (t[i][1] - t[i][2]) - t[i][3];
          AT(out[i][0] + k) = left, AT(out[i][1] + k) = right;
          probe += (left - left) + (right - right);
        }
      }
    }
    if (!is_finite(probe)) repair(s, x, w, y, patch_at(s, unit * group), count);
  }
}

// The gradient of one tap, channel and vector of filters, over `count` patches.
static __attribute__((noinline)) vector slope_directly(const Sizes *s, const T *x, const T *dy, Patch at, index_t count,
                                                      int tap, index_t c, index_t k) {
  vector sum = {};
  for (; count > 0; count--, at = following(s, at))
    for (int place = 0; place < 4; place++) {
      const T *const slope = result(s, dy, at, place / 2, place % 2);
      if (slope) sum = fused(pixel(s, x, at, place / 2 + tap / 3, place % 2 + tap % 3)[c] - (vector){}, AT(slope + k), sum);
    }
  return sum;
}

static __attribute__((noinline)) void transform_slopes(const Sizes *s, const T *dy, Patch at, index_t count,
                                                      index_t first, index_t filters, T *out, index_t plane) {
  for (index_t m = 0; m < count; m++, at = following(s, at)) {
    const T *in[2][2];
    EACH(i, 2) EACH(j, 2) in[i][j] = (result(s, dy, at, i, j) ?: zeros) + first;
    for (index_t k = 0; k < filters; k += LANES) {
      vector t[4][2];
#define SPREAD(a, b) {a, a + b, a - b, -b}
      EACH(j, 2) {
        const vector column[4] = SPREAD(AT(in[0][j] + k), AT(in[1][j] + k));
        EACH(i, 4) t[i][j] = column[i];
      }
      EACH(i, 4) {
        const vector row[4] = SPREAD(t[i][0], t[i][1]);
        EACH(j, 4) AT(out + (4 * i + j) * plane + in_panels(k, count) + m * PANEL) = row[j];
      }
    }
  }
}

// A unit is a block of channels and filters, for one share of the patches. The shares are added later.
KERNEL(filter_gradient) {
  const Sizes sizes = sizes_of(table, slots), *const s = &sizes;
  const index_t shares = (index_t)ARGUMENT(9), tallest = (index_t)ARGUMENT(10), widest = (index_t)ARGUMENT(11);
  const index_t down = (s->channels + tallest - 1) / tallest, across = (s->filters + widest - 1) / widest;
  const index_t v_plane = DEPTH * tallest + LANES, z_plane = DEPTH * round_up(widest, PANEL) + LANES;
  const index_t plane = round_up(tallest, TILE_ROWS) * widest + LANES;
  const T *const x = ARGUMENT(12), *const dy = ARGUMENT(13);
  T *const v = scratch, *const z = v + 16 * v_plane, *const sums = z + 16 * z_plane;
  index_t a_rows[tallest + TILE_ROWS], a_steps[DEPTH];
  for (index_t unit = begin; unit < end; unit++) {
    const index_t share = unit / (down * across), c0 = unit / across % down * tallest, k0 = unit % across * widest;
    const index_t channels = least(tallest, s->channels - c0), filters = least(widest, s->filters - k0);
    const index_t first = patch_count(s) * share / shares, last = patch_count(s) * (share + 1) / shares;
    for (index_t m = 0; m < channels + TILE_ROWS; m++) a_rows[m] = m < channels ? m : 0;
    for (index_t k = 0; k < DEPTH; k++) a_steps[k] = k * channels;
    if (first == last) __builtin_memset(sums, 0, 16 * plane * sizeof(T));
    for (index_t done = first, depth; done < last; done += depth) {
      depth = (last - done) / ((last - done + DEPTH - 1) / DEPTH);
      transform_images(s, x, patch_at(s, done), depth, c0, channels, v, v_plane);
      transform_slopes(s, dy, patch_at(s, done), depth, k0, filters, z, z_plane);
      multiply((Tile){v, a_rows, a_steps, z, PANEL, depth, sums, filters, done > first}, channels, filters, v_plane, z_plane, plane);
    }
    T *const dw = (T *)ARGUMENT(14) + (share * 9 * s->channels + c0) * s->filters + k0;
    for (index_t m = 0; m < channels; m++)
      for (index_t k = 0; k < filters; k += LANES) {
        vector t[3][4], probe = {};
#define GATHER(a, b, d, e) {a + (b + d) * (T)0.5, (b - d) * (T)0.5, (b + d) * (T)0.5 + e}
#define TOTAL(i, j) AT(sums + (4 * i + j) * plane + m * filters + k)
#define SLOPE(tap) AT(dw + ((tap) * s->channels + m) * s->filters + k)
        EACH(j, 4) {
          const vector column[3] = GATHER(TOTAL(0, j), TOTAL(1, j), TOTAL(2, j), TOTAL(3, j));
          EACH(i, 3) t[i][j] = column[i];
        }
        EACH(i, 3) {
          const vector row[3] = GATHER(t[i][0], t[i][1], t[i][2], t[i][3]);
          EACH(j, 3) SLOPE(3 * i + j) = row[j], probe += row[j] - row[j];
        }
        for (int tap = is_finite(probe) ? 9 : 0; tap < 9; tap++)
          SLOPE(tap) = slope_directly(s, x, dy, patch_at(s, first), last - first, tap, c0 + m, k0 + k);
      }
  }
}
