// A tiled matrix product whose operand loads and epilogue are generated code.
//
// An operand is a function `load(x, k)`: x is its row or column of the result, and k the inner position.
// If it gives a Vector, that holds neighbours along x, and x counts such vectors.
#pragma once

SCALAR f32 multiply_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
SCALAR f64 multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }
SCALAR i32 multiply_add(i32 a, i32 b, i32 c) { return (i32)((u32)a * (u32)b + (u32)c); }
SCALAR i64 multiply_add(i64 a, i64 b, i64 c) { return (i64)((u64)a * (u64)b + (u64)c); }
template <class T> SCALAR T plus(T a, T b) { return a + b; }
SCALAR i32 plus(i32 a, i32 b) { return (i32)((u32)a + (u32)b); }
SCALAR i64 plus(i64 a, i64 b) { return (i64)((u64)a + (u64)b); }

template <class T> SCALAR Vector<T, 1> as_vector(T value) { return {{value}}; }
template <class T, int N> SCALAR Vector<T, N> as_vector(Vector<T, N> value) { return value; }

constexpr int GEMM_THREADS = 256;

// What is outside an operand is read from its edge and thrown away, so that no branch comes between loads.
template <class I> SCALAR I within(I at, I end) { return at < end ? at : end - 1; }

// In shared memory an operand has a line of WIDTH values for each k. Lines are an odd number of 16 bytes
// apart, so the same place in 8 neighbouring lines is in 8 different groups of banks.
template <class T, int WIDTH>
constexpr int PITCH = (WIDTH * sizeof(T) / 16 | 1) * 16 / sizeof(T);

// How a slab's values are staged: as they are, one inner position to a line.
template <class T>
struct Unpacked {
  typedef T Value;
  typedef T Word;
  static constexpr int PER_WORD = 1;
  SCALAR T pack(const T (&values)[1]) { return values[0]; }
};

// A thread's share of an operand's next LINES lines, on their way to shared memory. Neighbouring threads
// follow the operand's contiguous axis, so their loads coalesce.
template <class Format, int WIDTH, int LINES, bool ALONG_K, class I, class Load>
struct Slab {
  typedef typename Format::Value T;
  typedef typename Format::Word Word;
  static constexpr int LOADED = sizeof((*(Load *)0)(I(0), I(0))) / sizeof(T), WIDEST = 16 / sizeof(T);
  static constexpr int RUN = ALONG_K ? WIDEST : LOADED, RUNS = WIDTH / RUN;
  static constexpr int COUNT = (RUNS * LINES + GEMM_THREADS - 1) / GEMM_THREADS;
  static constexpr int WORDS = LINES * PITCH<Word, WIDTH>;
  Word *staged;
  I x0, xs;
  Load load;
  T values[COUNT][RUN][Format::PER_WORD];

  __device__ __forceinline__ Slab(void *shared, I x0, I xs, Load load) : staged((Word *)shared), x0(x0), xs(xs), load(load) {}

  SCALAR bool exists(int n) { return (n + 1) * GEMM_THREADS <= RUNS * LINES || threadIdx.x + n * GEMM_THREADS < RUNS * LINES; }

  // The quotient and the remainder of the n-th run's number. Where it can, n adds only a constant.
  template <int BY> SCALAR int quotient(int n) {
    return GEMM_THREADS % BY ? (threadIdx.x + n * GEMM_THREADS) / BY : threadIdx.x / BY + n * (GEMM_THREADS / BY);
  }
  template <int BY> SCALAR int remainder(int n) { return (threadIdx.x + (GEMM_THREADS % BY ? n * GEMM_THREADS : 0)) % BY; }

  SCALAR int x(int n) { return (ALONG_K ? quotient<LINES>(n) : remainder<RUNS>(n)) * RUN; }

  SCALAR int line(int n) {
    constexpr int GROUPS = WIDTH / WIDEST;
    if constexpr (ALONG_K) return remainder<LINES>(n);
    else if constexpr (8 % GROUPS) return quotient<RUNS>(n);
    else {  // short lines that are stored together are GROUPS apart, where their banks do not meet
      const unsigned turn = quotient<RUNS>(n);
      return turn / 8 * 8 + turn % (8 / GROUPS) * GROUPS + turn % 8 / (8 / GROUPS);
    }
  }

  __device__ __forceinline__ void fetch(I k0, I ks) {
#pragma unroll
    for (int n = 0; n < COUNT; n++)
#pragma unroll
      for (int part = 0; part < Format::PER_WORD; part++)
#pragma unroll
        for (int j = 0; j < RUN; j += LOADED) {
          const I at = x0 + x(n) + j, k = k0 + line(n) * Format::PER_WORD + part;
          const auto loaded = as_vector(load(within(at / LOADED, xs / LOADED), within(k, ks)));
#pragma unroll
          for (int i = 0; i < LOADED; i++) values[n][j + i][part] = loaded.at[i];
        }
  }

  __device__ __forceinline__ void put(I k0, I ks) {
#pragma unroll
    for (int n = 0; n < COUNT; n++) {
      Vector<Word, RUN> run;
#pragma unroll
      for (int j = 0; j < RUN; j++) {
#pragma unroll
        for (int part = 0; part < Format::PER_WORD; part++)
          if (k0 + line(n) * Format::PER_WORD + part >= ks) values[n][j][part] = 0;
        run.at[j] = Format::pack(values[n][j]);
      }
      if (exists(n)) store_vector(staged + line(n) * PITCH<Word, WIDTH> + x(n), run);
    }
  }
};

// Stages the inner positions k0 to K, DEPTH at a time, and calls `multiply` with the first of each lot.
// It ends with a barrier, after which shared memory is free.
template <int DEPTH, class I, class Multiply, class... Slabs>
SCALAR void for_each_slab(I k0, I K, Multiply multiply, Slabs &...slabs) {
#pragma unroll 1
  for (I k = k0; k < K + DEPTH; k += DEPTH) {
    if (k < K) (slabs.fetch(k, K), ...);  // in flight while the last slabs are multiplied
    if (k > k0) {
      multiply(k - DEPTH);
      __syncthreads();
    }
    if (k < K) {
      (slabs.put(k, K), ...);
      __syncthreads();
    }
  }
}

// A block's threads, DOWN by ACROSS over a tile. Each place has SPLITS threads of one warp, which take the
// inner positions in turn. A thread's rows and columns come in runs, of which each is one load.
template <class T, int DOWN, int ACROSS>
struct Tiling {
  static constexpr int SPLITS = GEMM_THREADS / (DOWN * ACROSS);
  // Lanes between the threads of a place. 8 neighbouring lanes, which load together, read one line or 8.
  static constexpr int APART = SPLITS >= 8 ? 1 : 8;
  SCALAR constexpr int run(int count) { return count % (16 / sizeof(T)) == 0 ? 16 / sizeof(T) : 2 - count % 2; }

  SCALAR int split() { return threadIdx.x / APART % SPLITS; }
  SCALAR unsigned place() { return threadIdx.x / (APART * SPLITS) * APART + threadIdx.x % APART; }
  template <int TM> SCALAR int row(unsigned i) { return (i / run(TM) * DOWN + place() / ACROSS) * run(TM) + i % run(TM); }
  template <int TN> SCALAR int column(unsigned j) { return (j / run(TN) * ACROSS + place() % ACROSS) * run(TN) + j % run(TN); }

  template <int DEPTH, int TM, int TN>
  SCALAR void multiply(T (&sums)[TM][TN], const T *as, const T *bs) {
    constexpr int DOWNWARD = run(TM), SIDEWAYS = run(TN);
#pragma unroll 8
    for (int step = 0; step < DEPTH / SPLITS; step++) {
      const int k = step * SPLITS + split();
      Vector<T, DOWNWARD> left[TM / DOWNWARD];
      Vector<T, SIDEWAYS> right[TN / SIDEWAYS];
#pragma unroll
      for (int i = 0; i < TM; i += DOWNWARD) left[i / DOWNWARD] = load_vector<DOWNWARD>(as + k * PITCH<T, DOWN * TM> + row<TM>(i));
#pragma unroll
      for (int j = 0; j < TN; j += SIDEWAYS) right[j / SIDEWAYS] = load_vector<SIDEWAYS>(bs + k * PITCH<T, ACROSS * TN> + column<TN>(j));
#pragma unroll
      for (int i = 0; i < TM; i++)
#pragma unroll
        for (int j = 0; j < TN; j++)
          sums[i][j] = multiply_add(left[i / DOWNWARD].at[i % DOWNWARD], right[j / SIDEWAYS].at[j % SIDEWAYS], sums[i][j]);
    }
  }

  // Adds to `sums` the tile at (m0, n0) of an M by N product. `shared` holds DEPTH lines of each operand.
  template <int DEPTH, bool A_ALONG_K, bool B_ALONG_K, int TM, int TN, class I, class A, class B>
  SCALAR void add_product(T (&sums)[TM][TN], I m0, I M, I n0, I N, I K, A load_a, B load_b, void *shared) {
    Slab<Unpacked<T>, DOWN * TM, DEPTH, A_ALONG_K, I, A> a(shared, m0, M, load_a);
    Slab<Unpacked<T>, ACROSS * TN, DEPTH, B_ALONG_K, I, B> b(a.staged + a.WORDS, n0, N, load_b);
    for_each_slab<DEPTH>(I(0), K, [&](I) { multiply<DEPTH>(sums, a.staged, b.staged); }, a, b);
  }

  // Adds up the parts of a place's COUNT sums, in a fixed order. In each round a thread hands half of its
  // sums to a partner, so all are left with a share of the epilogue. Returns which sum is now its first.
  template <int COUNT, int BIT = 1>
  SCALAR int add_splits(T *sums) {
    if constexpr (BIT == SPLITS) return 0;
    else if constexpr (COUNT == 1) {
      sums[0] = plus(sums[0], __shfl_xor_sync(0xffffffffu, sums[0], BIT * APART));
      return 0;
    } else {
      const bool is_upper = split() & BIT;
#pragma unroll
      for (int n = 0; n < COUNT / 2; n++) {
        const T low = sums[n], high = sums[n + COUNT / 2];
        sums[n] = plus(is_upper ? high : low, __shfl_xor_sync(0xffffffffu, is_upper ? low : high, BIT * APART));
      }
      return is_upper * (COUNT / 2) + add_splits<COUNT / 2, BIT * 2>(sums);
    }
  }
};

// One block computes tile number `tile` of an M by N product, and each thread 4 by 4 sums of it.
// `finish(m, n, sums)` is given FINISHED neighbours in a row, and n counts such vectors.
template <class T, int ROWS, int COLUMNS, int DEPTH, int FINISHED, bool A_ALONG_K, bool B_ALONG_K, class I, class A, class B, class Finish>
SCALAR void gemm_tile(I tile, I M, I N, I K, A load_a, B load_b, Finish finish, void *shared) {
  typedef Tiling<T, ROWS / 4, COLUMNS / 4> Threads;
  const I across = (N + COLUMNS - 1) / COLUMNS, m0 = tile / across * ROWS, n0 = tile % across * COLUMNS;
  T parts[4][4] = {}, sums[16];
  Threads::template add_product<DEPTH, A_ALONG_K, B_ALONG_K>(parts, m0, M, n0, N, K, load_a, load_b, shared);
#pragma unroll
  for (int i = 0; i < 16; i++) sums[i] = parts[i / 4][i % 4];
  const unsigned first = Threads::template add_splits<16>(sums);
#pragma unroll
  for (int i = 0; i * Threads::SPLITS < 16; i += FINISHED) {
    const I m = m0 + Threads::template row<4>((first + i) / 4), n = n0 + Threads::template column<4>((first + i) % 4);
    Vector<T, FINISHED> run;
#pragma unroll
    for (int j = 0; j < FINISHED; j++) run.at[j] = sums[i + j];
    if (m < M && n < N && Threads::split() < 16) finish(m, n / FINISHED, run);  // past 16, sums are held twice
  }
}
