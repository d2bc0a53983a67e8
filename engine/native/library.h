// Kernels that sort, or that call LAPACK, on one row or one matrix for each unit of work.
// T is the element type. LAPACK's routines come as arguments, and its matrices are column-major.
#include "prelude.h"

#define KERNEL(name) void name(void *const *table, const i64 *slots, i64 begin, i64 end, void *scratch)
#define ARGUMENT(n) table[slots[n]]
#define SIZE(n) ((int)(index_t)ARGUMENT(n))
#define EACH for (index_t unit = begin; unit < end; unit++)
#define COPY(to, from, count) __builtin_memcpy(to, from, (count) * sizeof(T))
#define CALL(n, ...) ((void (*)(void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *))ARGUMENT(n))(FOURTEEN(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))
#define FOURTEEN(a, b, c, d, e, f, g, h, i, j, k, l, m, n, ...) a, b, c, d, e, f, g, h, i, j, k, l, m, n

// Workspace comes from the thread's scratch if it fits there. Without memory, the op reports a failure.
static void *take(void *scratch, index_t bytes) { return bytes <= SCRATCH_BYTES ? scratch : __builtin_malloc(bytes); }
static void give_back(void *scratch, void *taken) {
  if (taken != scratch) __builtin_free(taken);
}

static int is_finite(const T *x, index_t count) {
  int found = 1;
  for (index_t i = 0; i < count; i++) found &= x[i] - x[i] == 0;
  return found;
}

// The operand and the result are row-major, so LAPACK sees their transposes.
KERNEL(cholesky) {
  int n = SIZE(1), info;
  const index_t area = (index_t)n * n;
  EACH {
    const T *a = (T *)ARGUMENT(2) + unit * area;
    T *root = (T *)ARGUMENT(3) + unit * area;
    for (index_t i = 0; i < n; i++) {
      COPY(root + i * n, a + i * n, i + 1);
      __builtin_memset(root + i * n + i + 1, 0, (n - i - 1) * sizeof(T));
    }
    CALL(0, "U", &n, root, &n, &info);
    for (index_t i = 0; i < n; i++) info |= !(root[i * n + i] > 0);
    ((u8 *)ARGUMENT(4))[unit] = !info;
  }
}

// Likewise row-major: A X = B is solved as X' A' = B'.
KERNEL(triangular_solve) {
  int n = SIZE(1), columns = SIZE(2);
  T one = 1;
  EACH {
    T *a = (T *)ARGUMENT(5) + unit * n * n, *x = (T *)ARGUMENT(7) + unit * n * columns;
    int is_regular = 1;
    for (index_t i = 0; i < n; i++) is_regular &= a[i * n + i] != 0;
    COPY(x, (T *)ARGUMENT(6) + unit * n * columns, (index_t)n * columns);
    char *half = SIZE(3) ? "U" : "L";
    if (columns == 1)  // the same bytes are a column, for which the library is quicker
      CALL(0, "L", half, SIZE(4) ? "N" : "T", "N", &n, &columns, &one, a, &n, x, &n);
    else
      CALL(0, "R", half, SIZE(4) ? "T" : "N", "N", &columns, &n, &one, a, &n, x, &columns);
    ((u8 *)ARGUMENT(8))[unit] = is_regular;
  }
}

KERNEL(solve) {
  int n = SIZE(1), columns = SIZE(2), info = 1;
  const index_t area = (index_t)n * n;
  T *lu = take(scratch, (area + n) * sizeof(T));
  EACH {
    T *x = (T *)ARGUMENT(5) + unit * n * columns;
    COPY(x, (T *)ARGUMENT(4) + unit * n * columns, (index_t)n * columns);
    if (lu) COPY(lu, (T *)ARGUMENT(3) + unit * area, area), CALL(0, &n, &columns, lu, &n, lu + area, x, &n, &info);
    ((u8 *)ARGUMENT(6))[unit] = !info;
  }
  give_back(scratch, lu);
}

// The diagonal of U, with the signs of the rows' exchanges. Its product is the determinant.
KERNEL(pivots) {
  int n = SIZE(1), info;
  const index_t area = (index_t)n * n;
  T *lu = take(scratch, (area + n) * sizeof(T));
  EACH {
    int *order = (int *)(lu + area);
    if (lu) COPY(lu, (T *)ARGUMENT(2) + unit * area, area), CALL(0, &n, &n, lu, &n, order, &info);
    for (index_t i = 0; i < n; i++)
      ((T *)ARGUMENT(3))[unit * n + i] = !lu ? 0 : order[i] == i + 1 ? lu[i * n + i] : -lu[i * n + i];
    ((u8 *)ARGUMENT(4))[unit] = !!lu;
  }
  give_back(scratch, lu);
}

// LAPACK counts its workspace in 32 bits, so a matrix that needs more is refused.
#define MOST_SIDE 23000

KERNEL(eigh) {
  int n = SIZE(1), room = least(1 + 64L * n + 2L * n * n, 0x7fffffff), integers = 3 + 5 * n;
  const index_t area = (index_t)n * n;
  T *work = n > MOST_SIDE ? 0 : take(scratch, ((index_t)room + integers) * sizeof(T));
  EACH {
    T *vectors = (T *)ARGUMENT(4) + unit * area;
    COPY(vectors, (T *)ARGUMENT(2) + unit * area, area);
    int info = !(work && is_finite(vectors, area));
    if (!info) CALL(0, "V", "L", &n, vectors, &n, (T *)ARGUMENT(3) + unit * n, work, &room, work + room, &integers, &info);
    ((u8 *)ARGUMENT(5))[unit] = !info;
  }
  give_back(scratch, work);
}

KERNEL(qr) {
  int m = SIZE(2), n = SIZE(3), inner = SIZE(4), count = least(m, n), room = 64 * (inner > n ? inner : n), info;
  const index_t area = (index_t)m * n;
  T *a = take(scratch, (area + count + room) * sizeof(T)), *scales = a + area;
  EACH {
    T *q = (T *)ARGUMENT(6) + unit * m * inner, *r = (T *)ARGUMENT(7) + unit * inner * n;
    ((u8 *)ARGUMENT(8))[unit] = !!a;
    if (!a) continue;
    COPY(a, (T *)ARGUMENT(5) + unit * area, area);
    CALL(0, &m, &n, a, &m, scales, scales + count, &room, &info);
    for (index_t j = 0; j < n; j++)
      for (index_t i = 0; i < inner; i++) r[j * inner + i] = i <= j ? a[j * m + i] : 0;
    COPY(q, a, (index_t)m * count);
    CALL(1, &m, &inner, &count, q, &m, scales, scales + count, &room, &info);
  }
  give_back(scratch, a);
}

KERNEL(svd) {
  int m = SIZE(1), n = SIZE(2), count = least(m, n), is_full = SIZE(3);
  int left = is_full ? m : count, right = is_full ? n : count, room = least(4L * count * count + 72L * (m + (i64)n), 0x7fffffff);
  const index_t area = (index_t)m * n;
  T *a = count > MOST_SIDE ? 0 : take(scratch, (area + room + 8 * count) * sizeof(T));
  EACH {
    const T *x = (T *)ARGUMENT(4) + unit * area;
    T *s = (T *)ARGUMENT(5) + unit * count, *u = (T *)ARGUMENT(6) + unit * m * left, *v = (T *)ARGUMENT(7) + unit * right * n;
    int info = !(a && is_finite(x, area));
    if (!info) COPY(a, x, area), CALL(0, is_full ? "A" : "S", &m, &n, a, &m, s, u, &m, v, &right, a + area, &room, a + area + room, &info);
    ((u8 *)ARGUMENT(8))[unit] = !info;
  }
  give_back(scratch, a);
}

// A stable merge sort of positions, in which NaN is above every number. The second result is its workspace.
KERNEL(argsort) {
  const index_t n = SIZE(0), is_falling = SIZE(1);
  EACH {
    const T *x = (T *)ARGUMENT(2) + unit * n;
    i32 *const result = (i32 *)ARGUMENT(3) + unit * n, *from = result, *to = (i32 *)ARGUMENT(4) + unit * n;
    for (index_t i = 0; i < n; i++) from[i] = i;
    for (index_t run = 1; run < n; run *= 2) {
      for (index_t start = 0; start < n; start += 2 * run) {
        const index_t middle = least(start + run, n), stop = least(middle + run, n);
        index_t i = start, j = middle, k = start;
        while (i < middle && j < stop) {
          const T low = x[from[is_falling ? i : j]], high = x[from[is_falling ? j : i]];
          const int overtakes = (low < high) | ((high != high) & (low == low));
          to[k++] = from[overtakes ? j : i], j += overtakes, i += !overtakes;
        }
        while (i < middle) to[k++] = from[i++];
        while (j < stop) to[k++] = from[j++];
      }
      i32 *const last = from;
      from = to, to = last;
    }
    if (from != result) __builtin_memcpy(result, from, n * sizeof(i32));
  }
}
