// Every matrix product. It is compiled once for each element type T, and knows no size until it runs.
// What is particular to a product comes as generated functions, which gemm.py describes.
//
// A thread packs a block of B that stays in its L2 cache, and takes groups of A's rows past it. A group's
// sums are finished while they are still in the cache. Meanwhile the tiles fetch what comes next.
#ifndef __clang__  // the rest is built at -O1, which keeps copies of the sums on the stack
#pragma GCC optimize("O2", "no-tree-slp-vectorize")
#endif
#define SCALAR static inline __attribute__((always_inline))
typedef long long index_t;
#include "gemm_tile.h"

#define CHUNK 128  // of the depth, summed in registers. Nothing else affects rounding
#define GROUP 48   // of A's rows, which pass a chunk of one panel while that is in the L1 cache
#define BLOCK ((index_t)((256 << 10) / sizeof(T)))  // of B, in elements
#define MOST_WIDTH 512
#define MOST_SLAB 2048    // of the depth, in one block
#define MOST_WANTED 8192  // cache lines
#define FEW_ROWS 400      // up to which B takes long enough to arrive to be worth fetching ahead

// These mirror the arguments that gemm.py lists.
typedef struct { void *function; index_t start; } Piece;  // with the first of its own slots
typedef struct { Piece offsets; index_t stride; } Walk;   // along one axis, by one or the other
typedef struct { const T *base; index_t offset; Walk batch, across, along; Piece fill; } Operand;
typedef struct { const char *base; index_t offset, batch, row, bytes; } Stream;
typedef struct {
  index_t rows, columns, depth, down, across;  // the last two count a matrix's units
  Operand a, b;
  index_t is_packed, is_cold;
  Piece finish;
  index_t stream_count;
  Stream streams[MOST_STREAMS];
} Product;

#define ARGUMENTS void *const *table, const index_t *slots, index_t batch
typedef void Offsets(ARGUMENTS, index_t first, index_t count, index_t *out);
typedef void Fill(ARGUMENTS, index_t first, index_t count, index_t k, index_t depth, T *out, index_t step);
typedef void Finish(ARGUMENTS, index_t m, index_t rows, index_t n, index_t columns, const T *sums, index_t step);
#define CALL(Kind, piece, ...) ((Kind *)(piece).function)(w->table, w->slots + (piece).start, w->batch, __VA_ARGS__)

typedef struct { index_t first, count; } Range;
typedef struct {  // a thread's scratch
  void *const *table;
  const index_t *slots;
  index_t batch, wanted_count;
  Product p;
  const T *a, *b;
  index_t a_rows[GROUP], a_steps[MOST_SLAB], across[MOST_WIDTH], along[MOST_SLAB];
  const char *wanted[MOST_WANTED + CHUNK + 4];
  _Alignas(64) T packed_a[(PANEL > 64 ? PANEL : 64) * MOST_SLAB], packed_b[2 * BLOCK], sums[2 * BLOCK];
} Work;
_Static_assert(sizeof(Work) <= SCRATCH_BYTES, "a thread's scratch is too small");

SCALAR index_t least(index_t a, index_t b) { return a < b ? a : b; }
SCALAR index_t round_up(index_t a, index_t multiple) { return (a + multiple - 1) / multiple * multiple; }
SCALAR int has_stride(const Walk *walk, index_t stride) { return !walk->offsets.function && walk->stride == stride; }

// The size of equal pieces of at most `most`, itself a multiple.
SCALAR index_t even(index_t total, index_t most, index_t multiple) {
  if (total <= most) return round_up(total, multiple);
  const index_t pieces = (total + most - 1) / most;
  return round_up((total + pieces - 1) / pieces, multiple);
}

SCALAR Range share(index_t total, index_t multiple, index_t part, index_t parts) {
  if (parts == 1) return (Range){0, total};
  const index_t all = (total + multiple - 1) / multiple, first = all * part / parts * multiple;
  return (Range){first, least(all * (part + 1) / parts * multiple, total) - first};
}

SCALAR Range piece(Range whole, index_t first, index_t most) {
  return (Range){first, least(most, whole.first + whole.count - first)};
}
#define EACH_PIECE(part, whole, most) \
  for (Range part = piece(whole, (whole).first, most); part.count > 0; part = piece(whole, part.first + (most), most))

static __attribute__((noinline)) void strided(index_t first, index_t stride, index_t count, index_t *out) {
  typedef index_t four __attribute__((vector_size(32), aligned(8), may_alias));
  four next = first + (four){0, 1, 2, 3} * stride;  // every table has room for three more
  for (index_t n = 0; n < count; n += 4, next += 4 * stride) *(four *)(out + n) = next;
}

static void offsets(const Work *w, const Walk *walk, Range range, index_t *out) {
  if (walk->offsets.function) CALL(Offsets, walk->offsets, range.first, range.count, out);
  else strided(range.first * walk->stride, walk->stride, range.count, out);
}

static index_t offset(const Work *w, const Walk *walk, index_t at) {
  index_t found = at * walk->stride;
  if (walk->offsets.function) CALL(Offsets, walk->offsets, at, 1, &found);
  return found;
}

// Asks for `count` runs of bytes to be fetched during the coming tiles.
static __attribute__((noinline)) void want(Work *w, const void *start, index_t count, index_t stride, index_t bytes) {
  if (stride == bytes) {
    const index_t lines = least(count * bytes / 64 + 1, MOST_WANTED - w->wanted_count);
    strided((index_t)start, 64, lines, (index_t *)w->wanted + w->wanted_count);
    w->wanted_count += lines;
    return;
  }
  const char **out = w->wanted + w->wanted_count, **const end = w->wanted + MOST_WANTED;
  for (const char *run = start; count > 0 && end - out > bytes / 64 + 2; count--, run += stride)
    for (const char *line = run - (index_t)run % 64; line < run + bytes; line += 64) *out++ = line;
  w->wanted_count = out - w->wanted;
}

static void want_block(Work *w, const Operand *x, const T *start, Range across, Range along) {
  if (x->fill.function || x->across.offsets.function || x->along.offsets.function || across.count <= 0) return;
  start += across.first * x->across.stride + along.first * x->along.stride;
  if (x->along.stride == 1) want(w, start, across.count, x->across.stride * sizeof(T), along.count * sizeof(T));
  else if (x->across.stride == 1) want(w, start, along.count, x->along.stride * sizeof(T), across.count * sizeof(T));
}

// Copies `depth` rows of `count` elements to rows `step` apart, and pads them with zeros to whole vectors.
static __attribute__((noinline)) void copy_rows(const T *in, const index_t *rows, index_t depth, index_t count,
                                               T *out, index_t step, index_t next_panel) {
  const index_t whole = count / LANES * LANES, last = whole / PANEL * next_panel + whole % PANEL;
  for (index_t k = 0; k < depth; k++, out += step) {
    const T *const row = in + rows[k];
    for (index_t n = 0; n < whole; n += LANES) *(vector *)(out + n / PANEL * next_panel + n % PANEL) = *(const vector *)(row + n);
    if (whole == count) continue;
    const int rest = count - whole;
    *(vector *)(out + last) = (vector){};
    _Pragma("GCC ivdep") _Pragma("GCC unroll 1") for (int n = 0; n < LANES; n++) if (n < rest) out[last + n] = row[whole + n];
  }
}

typedef T four __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));
#define PICK(a, b, i, j, k, l) ((four){a[i], b[j], a[k], b[l]})
#define HALVES(a, b, i) ((four){a[i], a[i + 1], b[i], b[i + 1]})

// Packs panels of any layout: four by four, if `along` is null because the columns are contiguous.
static __attribute__((noinline)) void gather(const T *b, const index_t *across, const index_t *along,
                                            index_t columns, index_t depth, T *panels) {
  for (index_t n = 0; n < round_up(columns, LANES); n += 4) {
    T *const out = panels + n / PANEL * PANEL * depth + n % PANEL;
    index_t k = 0;
    for (; !along && n + 4 <= columns && k + 4 <= depth; k += 4) {
      four x[4];
      UNROLLED for (int i = 0; i < 4; i++) x[i] = *(const four *)(b + across[n + i] + k);
      const four p = PICK(x[0], x[1], 0, 0, 1, 1), q = PICK(x[2], x[3], 0, 0, 1, 1);
      const four r = PICK(x[0], x[1], 2, 2, 3, 3), s = PICK(x[2], x[3], 2, 2, 3, 3);
      const four y[4] = {HALVES(p, q, 0), HALVES(p, q, 2), HALVES(r, s, 0), HALVES(r, s, 2)};
      UNROLLED for (int i = 0; i < 4; i++) *(four *)(out + (k + i) * PANEL) = y[i];
    }
    for (; k < depth; k++) {
      *(four *)(out + k * PANEL) = (four){};
      for (index_t i = 0; i < least(4, columns - n); i++) out[k * PANEL + i] = b[across[n + i] + (along ? along[k] : k)];
    }
  }
}

static void pack_b(Work *w, Range columns, Range slab, T *out) {
  const Operand *const b = &w->p.b;
  if (b->fill.function) {
    EACH_PIECE(part, columns, PANEL) {
      if (b->across.stride == 1) {
        for (index_t k = 0; part.count % LANES && k < slab.count; k++)
          *(vector *)(out + k * PANEL + part.count / LANES * LANES) = (vector){};
        CALL(Fill, b->fill, part.first, part.count, slab.first, slab.count, out, PANEL);
      } else {
        CALL(Fill, b->fill, part.first, part.count, slab.first, slab.count, w->packed_a, slab.count);
        strided(0, slab.count, part.count, w->across);
        gather(w->packed_a, w->across, 0, part.count, slab.count, out);
      }
      out += PANEL * slab.count;
    }
    return;
  }
  offsets(w, &b->along, slab, w->along);
  if (has_stride(&b->across, 1))
    return copy_rows(w->b + columns.first, w->along, slab.count, columns.count, out, PANEL, PANEL * slab.count);
  offsets(w, &b->across, columns, w->across);
  if (has_stride(&b->along, 1)) gather(w->b + slab.first, w->across, 0, columns.count, slab.count, out);
  else gather(w->b, w->across, w->along, columns.count, slab.count, out);
}

// Copies a group of A's rows, which lie side by side, so that each tile's are read straight through.
static __attribute__((noinline)) void pack_a(const T *a, index_t step, index_t rows, index_t depth, T *out) {
  const index_t whole = rows / TILE_ROWS * TILE_ROWS;
  for (index_t k = 0; k < depth; k++, a += step, out += TILE_ROWS) {
    for (index_t m = 0; m < whole; m += TILE_ROWS) __builtin_memcpy(out + m * (depth | 1), a + m, TILE_ROWS * sizeof(T));
    for (index_t m = whole; m < rows; m++) out[whole * (depth | 1) + m - whole] = a[m];
  }
}

// Whether A is read down its columns, by a step that falls on too few cache sets or on too many pages.
static int thrashes(const Operand *a, index_t depth) {
  const index_t step = a->along.stride * sizeof(T);
  return has_stride(&a->across, 1) && !a->along.offsets.function && step * depth > 32 << 10 && step > 256;
}

// Multiplies a group of rows by a block of B, whose panels are `b_panel` apart.
static void multiply(Work *w, Tile t, index_t rows, index_t columns, index_t depth, index_t chunk, index_t b_panel) {
  const char *const *const unwanted = w->wanted + w->wanted_count;
  if (w->wanted_count) strided((index_t)unwanted[-1], 0, chunk, (index_t *)unwanted);
  const T *const b = t.b;
  T *const c = t.c;
  t.wanted = w->wanted;
  for (index_t k = 0; k < depth; k += chunk, t.adds = 1) {
    t.depth = least(chunk, depth - k), t.a_steps = w->a_steps + k;
    for (index_t n = 0; n < columns; n += PANEL) {
      const index_t vectors = least(TILE_VECTORS, (columns - n + LANES - 1) / LANES);
      t.b = b + n / PANEL * b_panel + k * t.b_step;
      for (index_t m = 0; m < rows; m += TILE_ROWS) {
        const int kind = rows - m == 1 ? ONE_ROW : rows - m <= 4 ? FOUR_ROWS : t.wanted < unwanted ? FETCHING : ALL_ROWS;
        t.a_rows = w->a_rows + m, t.c = c + m * t.c_row + n;
        tiles[vectors - 1][kind](&t);
        if (kind == FETCHING) t.wanted += t.depth;
      }
    }
  }
  w->wanted_count = 0;
}

typedef struct { Range rows, columns, slab; } Block;

static void run_block(Work *w, Block at, Block next, index_t chunk, int is_b_in_place) {
  const Product *const p = &w->p;
  const Operand *const a = &p->a, *const b = &p->b;
  const index_t width = round_up(at.columns.count, LANES), depth = at.slab.count;
  const int is_last = at.slab.first + depth == p->depth, is_whole = depth == p->depth;
  Tile t = {.b = w->packed_b, .b_step = PANEL, .c_row = width, .adds = at.slab.first > 0};
  index_t b_panel = PANEL * depth;
  if (p->is_packed) t.b = w->b + at.columns.first * p->depth + at.slab.first * PANEL, b_panel = PANEL * p->depth;
  else if (!is_b_in_place) pack_b(w, at.columns, at.slab, w->packed_b);
  else t.b_step = b->along.stride, t.b = w->b + at.columns.first + at.slab.first * t.b_step, b_panel = PANEL;

  const int is_turned = a->fill.function ? a->across.stride == 1 : width > PANEL && thrashes(a, depth);
  const int is_copied = is_turned || a->fill.function;
  const index_t filled_step = is_turned ? 64 : depth;
  if (a->fill.function) strided(0, is_turned ? filled_step : 1, depth, w->a_steps);
  else if (is_turned) strided(0, TILE_ROWS, depth, w->a_steps);
  else offsets(w, &a->along, at.slab, w->a_steps);

  EACH_PIECE(rows, at.rows, GROUP) {
    t.a = is_copied ? w->packed_a : w->a;
    if (a->fill.function) {
      CALL(Fill, a->fill, rows.first, rows.count, at.slab.first, depth, w->packed_a, filled_step);
      strided(0, is_turned ? 1 : depth, rows.count, w->a_rows);
    } else if (is_turned) {
      pack_a(w->a + rows.first + at.slab.first * a->along.stride, a->along.stride, rows.count, depth, w->packed_a);
      for (index_t m = 0; m < rows.count; m++) w->a_rows[m] = m / TILE_ROWS * TILE_ROWS * (depth | 1) + m % TILE_ROWS;
    } else {
      offsets(w, &a->across, rows, w->a_rows);
    }
    for (index_t m = rows.count; m % TILE_ROWS; m++) w->a_rows[m] = w->a_rows[0];

    const index_t done = rows.first - at.rows.first;
    if (p->is_cold) {
      for (const Stream *x = p->streams; is_last && x < p->streams + p->stream_count; x++)
        want(w, x->base + (x->offset + w->batch * x->batch + rows.first * x->row + at.columns.first) * x->bytes,
             rows.count, x->row * x->bytes, at.columns.count * x->bytes);
      if (done + rows.count < at.rows.count) want_block(w, a, w->a, piece(at.rows, rows.first + GROUP, GROUP), at.slab);
      else want_block(w, a, w->a, piece(next.rows, next.rows.first, GROUP), next.slab);
      if (next.rows.count > 0 && at.rows.count <= FEW_ROWS) {
        const Range part = share(next.slab.count, 16, done / GROUP, (at.rows.count + GROUP - 1) / GROUP);
        const Range along = {next.slab.first + part.first, part.count};
        if (!p->is_packed) want_block(w, b, w->b, next.columns, along);
        else want(w, w->b + next.columns.first * p->depth + along.first * PANEL, (next.columns.count + PANEL - 1) / PANEL,
                  b_panel * sizeof(T), along.count * PANEL * sizeof(T));
      }
    }
    t.c = w->sums + (is_whole ? 0 : done * width);
    multiply(w, t, rows.count, at.columns.count, depth, chunk, b_panel);
    if (is_last) CALL(Finish, p->finish, rows.first, rows.count, at.columns.first, at.columns.count, t.c, width);
  }
}

static void run_unit(Work *w, Range rows, Range columns) {
  const Product *const p = &w->p;
  const Operand *const b = &p->b;
  const index_t chunk = even(p->depth, CHUNK, 1), padded = round_up(columns.count, LANES);
  const int is_b_in_place = !b->fill.function && has_stride(&b->across, 1) && !b->along.offsets.function &&
      padded == columns.count && (rows.count <= 4 * TILE_ROWS || b->along.stride * p->depth <= 4096 * 2);
  // A narrow block means reading A many times, which is dear if it has to be packed.
  const index_t narrowest = least(padded, thrashes(&p->a, p->depth) ? 256 : 128);
  index_t height = rows.count, slab = p->depth;
  index_t width = padded * slab <= BLOCK * 3 / 2 ? MOST_WIDTH : least(BLOCK / slab / PANEL * PANEL, MOST_WIDTH);
  if (slab > MOST_SLAB || width < narrowest || round_up(least(width, padded), PANEL) * slab > 2 * BLOCK) {
    width = even(columns.count, 256, PANEL);  // and the sums wait in the cache for the next slab
    slab = even(p->depth, least(BLOCK / width, MOST_SLAB) / chunk * chunk, chunk);
    height = even(rows.count, 2 * BLOCK / width / GROUP * GROUP, GROUP);
  }
  // With so few rows, weights must be fetched a panel ahead or they would not arrive in time.
  width = p->is_packed && p->is_cold && rows.count <= 64 ? PANEL : even(columns.count, width, PANEL);
  const Range depth = {0, p->depth};
  Block at = {piece(rows, rows.first, height), piece(columns, columns.first, width), piece(depth, 0, slab)};
  while (at.rows.count > 0) {
    Block next = {at.rows, at.columns, piece(depth, at.slab.first + slab, slab)};
    if (next.slab.count <= 0) next.slab = piece(depth, 0, slab), next.columns = piece(columns, at.columns.first + width, width);
    if (next.columns.count <= 0) next.columns = piece(columns, columns.first, width), next.rows = piece(rows, at.rows.first + height, height);
    run_block(w, at, next, chunk, is_b_in_place);
    at = next;
  }
}

void kernel(void *const *table, const index_t *slots, index_t begin, index_t end, void *scratch) {
  Work *const w = scratch;
  Product *const p = &w->p;
  const index_t fixed = __builtin_offsetof(Product, streams) / 8;
  const index_t count = fixed + (index_t)table[slots[fixed - 1]] * (sizeof(Stream) / 8);
  for (index_t n = 0; n < count; n++) __builtin_memcpy((char *)p + 8 * n, table + slots[n], 8);
  w->table = table, w->slots = slots, w->wanted_count = 0;
  for (index_t unit = begin; unit < end; unit++) {
    w->batch = unit / (p->down * p->across);
    w->a = p->a.base + p->a.offset + offset(w, &p->a.batch, w->batch);
    w->b = p->b.base + p->b.offset + offset(w, &p->b.batch, w->batch);
    const Range rows = share(p->rows, TILE_ROWS, unit / p->across % p->down, p->down);
    const Range columns = share(p->columns, p->is_packed ? PANEL : LANES, unit % p->across, p->across);
    if (rows.count > 0 && columns.count > 0) run_unit(w, rows, columns);
  }
}

// A unit is a panel. The arguments are those of a `Matrix`, and then the result.
void make_panels(void *const *table, const index_t *slots, index_t begin, index_t end, void *scratch) {
  Work *const w = scratch;
#define NUMBER(n) ((index_t)table[slots[n]])
  const index_t depth = NUMBER(2), columns = NUMBER(3);
  w->b = (const T *)table[slots[0]] + NUMBER(1);
  w->p.b = (Operand){.along.stride = NUMBER(4), .across.stride = NUMBER(5)};
  const Range whole = {0, depth};
  for (index_t n = begin * PANEL; n < end * PANEL; n += PANEL)
    EACH_PIECE(slab, whole, MOST_SLAB)
      pack_b(w, (Range){n, least(PANEL, columns - n)}, slab, (T *)table[slots[6]] + n * depth + slab.first * PANEL);
}
