// Attention tile by tile, with the scores never leaving the block (Dao et al., FlashAttention, 2022).
// Each element of a result is summed by one thread in a fixed order, so there are no atomics.
#pragma once

SCALAR f32 exponential(f32 x) { return exp_f32(x); }
SCALAR f64 exponential(f64 x) { return exp_f64(x); }

// What the kernel leaves out of its own accord. With BLIND_QUERIES, a query whose scores are all -inf gives
// zeros, not NaN. LATER_KEYS does that too, and query i sees only keys 0 to i.
enum class Hiding { NOTHING, BLIND_QUERIES, LATER_KEYS };

// L queries and S keys of D features, and values of E. A thread holds EACH by EACH scores.
// Operands are functions of a row and a column. `score` is also given the product there, and `slope` the
// gradient of the score, which it turns into that of the product. `shared` holds a tile of scores, and then
// the slabs. L and S are QUERIES and KEYS, unless they are known only at run time.
template <class T, class I, I QUERIES, I KEYS, I D, I E, int EACH, Hiding HIDING>
struct Attention {
  static constexpr bool CAUSAL = HIDING == Hiding::LATER_KEYS;
  static constexpr int LANES = 16, SIDE = LANES * EACH, DEPTH = 16;
  static constexpr int OF_D = (D + LANES - 1) / LANES, OF_E = (E + LANES - 1) / LANES;
  typedef T Tile[EACH][EACH];
  typedef Tiling<T, LANES, LANES> Threads;
  static_assert(Threads::run(EACH) == EACH, "a thread's rows are neighbours");

  SCALAR int tile_row(int i) { return Threads::template row<EACH>(i); }
  SCALAR int tile_column(int j) { return Threads::template column<EACH>(j); }
  SCALAR T hidden() { return (T)f32_from_bits(0xff800000u); }
  SCALAR bool sees(I query, I key, I L, I S) { return query < L && key < S && (!CAUSAL || key <= query); }
  SCALAR I last_key(I m0, I S) { return CAUSAL && m0 + SIDE < S ? m0 + SIDE : S; }
  SCALAR T *staging(void *shared) { return (T *)shared + SIDE * PITCH<T, SIDE>; }

  // Adds to `sums` the tile at (m0, n0) of the product of one operand and the transpose of another.
  template <class A, class B>
  SCALAR void add_product(Tile &sums, I m0, I M, I n0, I N, I features, A a, B b, void *shared) {
    Threads::template add_product<DEPTH, true, true>(sums, m0, M, n0, N, features, a, b, staging(shared));
  }

  // Adds to `sums` the product of `tile` and the rows of `other` from n0, of which there are N.
  template <int WIDTH, class Other>
  SCALAR void mix(T (&sums)[EACH][WIDTH], Tile &tile, I n0, I N, I features, Other other, void *shared) {
    T *weights = (T *)shared;
#pragma unroll
    for (int j = 0; j < EACH; j++) {
      Vector<T, EACH> run;
#pragma unroll
      for (int i = 0; i < EACH; i++) run.at[i] = tile[i][j];
      store_vector(weights + tile_column(j) * PITCH<T, SIDE> + tile_row(0), run);
    }
    const auto turned = [=](I d, I n) { return other(n, d); };
    Slab<Unpacked<T>, LANES * WIDTH, DEPTH, false, I, decltype(turned)> rows(staging(shared), 0, features, turned);
    const auto multiply = [&](I n) { Threads::template multiply<DEPTH>(sums, weights + (n - n0) * PITCH<T, SIDE>, rows.staged); };
    for_each_slab<DEPTH>(n0, n0 + SIDE < N ? n0 + SIDE : N, multiply, rows);
  }

  // Stores those of a thread's sums that are inside a matrix of M rows.
  template <int WIDTH, class Store>
  SCALAR void store_rows(T (&sums)[EACH][WIDTH], I m0, I M, I features, Store store) {
#pragma unroll
    for (int i = 0; i < EACH; i++)
#pragma unroll
      for (int j = 0; j < WIDTH; j++) {
        const I m = m0 + tile_row(i), n = Threads::template column<WIDTH>(j);
        if (m < M && n < features) store(m, n, sums[i][j]);
      }
  }

  template <class Q, class K, class V, class Score, class Y, class Keep>
  SCALAR void forward(I tile, Q q, K k, V v, Score score, Y store, Keep keep, void *shared,
                      I L = QUERIES, I S = KEYS) {
    const I m0 = tile * SIDE;
    T top[EACH], total[EACH] = {}, sums[EACH][OF_E] = {};
#pragma unroll
    for (int i = 0; i < EACH; i++) top[i] = hidden();
#pragma unroll 1
    for (I n0 = 0; n0 < last_key(m0, S); n0 += SIDE) {
      Tile scores = {};
      add_product(scores, m0, L, n0, S, D, q, k, shared);
#pragma unroll
      for (int i = 0; i < EACH; i++) {
        const auto higher = [](T a, T b) { return a > b || a != a ? a : b; };
        T best = top[i];
#pragma unroll
        for (int j = 0; j < EACH; j++) {
          const I m = m0 + tile_row(i), n = n0 + tile_column(j);
          const T scored = score(within(m, L), within(n, S), scores[i][j]);
          scores[i][j] = sees(m, n, L, S) ? scored : hidden();
          best = higher(scores[i][j], best);
        }
        best = across_lanes<LANES>(best, higher);
        const T shift = best == hidden() ? 0 : best, fade = exponential(top[i] - shift);
        top[i] = best;
        total[i] *= fade;
#pragma unroll
        for (int j = 0; j < EACH; j++) total[i] += scores[i][j] = exponential(scores[i][j] - shift);
#pragma unroll
        for (int j = 0; j < OF_E; j++) sums[i][j] *= fade;
      }
      mix(sums, scores, n0, S, E, v, shared);
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      T whole = across_lanes<LANES>(total[i], [](T a, T b) { return a + b; });
      whole = whole == 0 && HIDING != Hiding::NOTHING ? 1 : whole;
#pragma unroll
      for (int j = 0; j < OF_E; j++) sums[i][j] /= whole;
      if (tile_column(0) == 0 && m0 + tile_row(i) < L) keep(m0 + tile_row(i), top[i] == hidden() ? 0 : top[i], whole);
    }
    store_rows(sums, m0, L, E, store);
  }

  // Turns a tile of products into weights, and one of their gradients into those of the products.
  template <bool BY_KEYS, class Score, class Slope, class Top, class Total, class Baseline>
  SCALAR void weigh(Tile &weights, Tile &slopes, I m0, I n0, I L, I S, Score score, Slope slope, Top top, Total total,
                    Baseline baseline) {
#pragma unroll
    for (int i = 0; i < EACH; i++)
#pragma unroll
      for (int j = 0; j < EACH; j++) {
        const I m = m0 + (BY_KEYS ? tile_column(j) : tile_row(i)), n = n0 + (BY_KEYS ? tile_row(i) : tile_column(j));
        const I query = within(m, L), key = within(n, S);
        const T weight = exponential(score(query, key, weights[i][j]) - top(query, 0)) / total(query, 0);
        const T sloped = slope(query, key, weight * (slopes[i][j] - baseline(query, 0)));
        weights[i][j] = sees(m, n, L, S) ? weight : 0;
        slopes[i][j] = sees(m, n, L, S) ? sloped : 0;
      }
  }

  // The gradient of a tile of queries.
  template <class Q, class K, class V, class Score, class Slope, class Top, class Total, class DY, class Baseline, class DQ>
  SCALAR void of_queries(I tile, Q q, K k, V v, Score score, Slope slope, Top top, Total total, DY dy, Baseline baseline,
                         DQ store_dq, void *shared, I L = QUERIES, I S = KEYS) {
    const I m0 = tile * SIDE;
    T dq[EACH][OF_D] = {};
#pragma unroll 1
    for (I n0 = 0; n0 < last_key(m0, S); n0 += SIDE) {
      Tile weights = {}, slopes = {};
      add_product(weights, m0, L, n0, S, D, q, k, shared);
      add_product(slopes, m0, L, n0, S, E, dy, v, shared);
      weigh<false>(weights, slopes, m0, n0, L, S, score, slope, top, total, baseline);
      mix(dq, slopes, n0, S, D, k, shared);
    }
    store_rows(dq, m0, L, D, store_dq);
  }

  // The gradients of a tile of keys and of values, summed over the `heads` that share them. `choose` turns
  // the operands to one of those.
  template <class Choose, class Q, class K, class V, class Score, class Slope, class Top, class Total, class DY, class Baseline, class DK, class DV>
  SCALAR void of_keys(I tile, int heads, Choose choose, Q q, K k, V v, Score score, Slope slope, Top top, Total total, DY dy,
                      Baseline baseline, DK store_dk, DV store_dv, void *shared, I L = QUERIES, I S = KEYS) {
    const I n0 = tile * SIDE;
    T dk[EACH][OF_D] = {}, dv[EACH][OF_E] = {};
#pragma unroll 1
    for (int head = 0; head < heads; head++) {
      choose(head);
#pragma unroll 1
      for (I m0 = CAUSAL ? n0 : 0; m0 < L; m0 += SIDE) {
        Tile weights = {}, slopes = {};
        add_product(weights, n0, S, m0, L, D, k, q, shared);
        add_product(slopes, n0, S, m0, L, E, v, dy, shared);
        weigh<true>(weights, slopes, m0, n0, L, S, score, slope, top, total, baseline);
        mix(dk, slopes, m0, L, D, q, shared);
        mix(dv, weights, m0, L, E, dy, shared);
      }
    }
    store_rows(dk, n0, S, D, store_dk);
    store_rows(dv, n0, S, E, store_dv);
  }
};
