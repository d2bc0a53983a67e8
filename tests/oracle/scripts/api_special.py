"""Special functions, running products, segments, counts and bits."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import batch, case, cases, fails, fed, positive, run_cases, source, x

tf.disable_v2_behavior()

INF, NAN = np.inf, np.nan
POINTS = {
    "asin acos erfinv": [-0.95, -0.3, 0.0, 0.01, 0.6],
    "atan asinh erfc bessel_i0 bessel_i1": [-3.5, -0.3, 0.0, 0.5, 2.5],
    "bessel_i0e bessel_i1e": [-45.0, -3.0, 0.0, 0.2, 19.0, 21.0],
    "acosh": [1.1, 2.0, 30.0],
    "lgamma digamma": [-2.3, -0.5, 0.3, 1.0, 2.0, 9.5, 40.0],
    "ndtri erfcinv": [0.01, 0.3, 0.5, 0.9],
    "reciprocal_no_nan": [-2.0, 0.0, 4.0],
}
EDGES = [-INF, -2.0, -1.0, 0.0, 1.0, 2.0, INF, NAN]
for functions, points in POINTS.items():
    for name in functions.split():
        cases(**{name: lambda f=name, at=points: getattr(tf.math, f)(source(at))})
for name in ("asin", "acos", "atan", "asinh", "acosh", "lgamma", "digamma", "erfc"):
    cases(**{f"{name}_edges": lambda f=name: getattr(tf.math, f)(fed(EDGES))})
for name in ("xlogy", "xlog1py", "xdivy", "multiply_no_nan"):

    def guarded(name=name):
        function = getattr(tf.math, name)
        edges = function(fed([0.0, 0.0, 0.0, 2.0, INF]), fed([0.0, -1.0, NAN, 0.0, 0.0]))
        return function(source([[0.0], [1.5]]), positive(3)), edges

    cases(**{name: guarded})
for name in ("igamma", "igammac"):

    def incomplete(name=name):
        function = getattr(tf, name)
        edges = function(fed([1.0, -1.0, 2.0, NAN, 2.0]), fed([0.0, 1.0, -1.0, 1.0, INF]))
        return function(source([[0.3], [2.0], [30.0]]), source([0.2, 3.5, 28.0])), edges

    cases(**{name: incomplete})
for name in ("cumprod", "cumulative_logsumexp"):

    def running(name=name):
        function, a = getattr(tf.math, name), batch(2, 5)
        return function(a), function(a, -1, reverse=True), tf.exp(function(a, 1, exclusive=True))

    cases(**{name: running})
for kind in ("sum", "mean", "max", "min", "prod"):

    def by_sorted_ids(name=f"segment_{kind}"):
        function, ids = getattr(tf, name), fed([0, 0, 2, 2, 2])
        return function(x(5, 2), ids), function(fed([3, -4, 5, 1, 2]), ids)

    cases(**{f"segment_{kind}": by_sorted_ids})
for kind in ("max", "min", "prod", "sqrt_n"):

    def by_any_ids(name=f"unsorted_segment_{kind}"):
        function, tied = getattr(tf, name), source([2.0, 0.0, 2.0, 3.0, 0.0, 0.0])
        return (
            tf.tanh(function(x(2, 3, 2), fed([[2, 0, 2], [-1, 3, 2]]), 4)),
            function(tied, fed([0, 1, 0, 1, 2, 2]), 3),
            function(fed([1.0]), fed([1]), 2),
        )

    cases(**{f"unsorted_segment_{kind}": by_any_ids})
for kind in ("sum", "mean", "sqrt_n"):

    def by_chosen_rows(name=f"sparse_segment_{kind}"):
        function, arguments = getattr(tf, name), (x(4, 2), fed([3, 0, 3]), fed([0, 2, 2]))
        return function(*arguments), function(*arguments, num_segments=4)

    cases(**{f"sparse_segment_{kind}": by_chosen_rows})


@case
def bitwise():
    results = []
    for dtype in (tf.int8, tf.int32, tf.uint16, tf.int64):
        a = tf.cast(fed([-128, -3, 0, 5, 127, -1]), dtype)
        b = tf.cast(fed([1, 7, 3, 2, 0, 70]), dtype)
        names = "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"
        results += [tf.bitwise.invert(a), *[getattr(tf.bitwise, name)(a, b) for name in names]]
    return results


@case
def next_after():
    start = fed([1.0, 1.0, -2.0, 0.0, 3.0, NAN])
    moved = tf.math.nextafter(start, fed([2.0, 0.0, 0.0, 0.0, 3.0, 1.0]))
    return (moved - start) * 2.0**23, tf.math.nextafter(x(2), x(2))


def ints():
    return fed([-7, -6, 0, 7])


cases(
    inverse_edges=lambda: (tf.math.erfinv(fed([-1.0, 1.0])), tf.math.ndtri(fed([0.0, 1e-30, 1.0]))),
    tails=lambda: (tf.log(tf.erfc(fed([3.0, 9.0]))), tf.log(tf.igammac(fed(2.0), fed(60.0)))),
    zeta=lambda: tf.zeta(fed([[2.0], [3.5]]), source([0.7, 1.0, 12.0])),
    zeta_edges=lambda: tf.zeta(
        fed([1.0, 0.5, 2.0, 3.0, 3.0, 2.5]), fed([1.0, 1, -2, -2, -1.3, -1.3])
    ),
    polygamma=lambda: tf.polygamma(fed([[0.0], [1.0], [2.0]]), source([0.8, 4.0, -1.4])),
    betainc=lambda: tf.betainc(
        fed([0.5, 2.0, 40.0]), fed([0.5, 3.0, 25.0]), source([0.2, 0.8, 0.6])
    ),
    betainc_edges=lambda: tf.betainc(fed([1.0, 1, -1, 1]), fed([2.0] * 4), fed([0.0, 1, 0.5, 2])),
    lbeta=lambda: tf.lbeta(positive(2, 3)),
    polyval=lambda: (tf.math.polyval([x(2), 2.0, x(1)], x(2)), tf.math.polyval([], fed([1.0]))),
    euclidean_norm=lambda: tf.math.reduce_euclidean_norm(x(2, 3), 1, True),
    truncation=lambda: [f(ints(), n) for f in (tf.truncatediv, tf.truncatemod) for n in (3, -3)],
    truncation_of_floats=lambda: tf.truncatemod(fed([-7.5, 7.5]), fed([[2.0], [-2.0]])),
    saturate_cast=lambda: (
        tf.saturate_cast(fed([-300, 5, 300]), tf.int8),
        tf.saturate_cast(fed([-3.0, 400.0]), tf.uint8),
        tf.saturate_cast(fed([1e9, -1.0]), tf.float16),
    ),
    monotonic=lambda: [
        f(fed(values))
        for f in (tf.is_non_decreasing, tf.is_strictly_increasing)
        for values in ([1, 1, 2], [[1, 2], [3, 4]], [2, 1], [5])
    ],
    cumprod_of_integers=lambda: tf.cumprod(fed([2, -3, 0, 4]), exclusive=True),
    logsumexp_edges=lambda: (
        tf.math.cumulative_logsumexp(fed([-INF, -INF, 900.0, 900.0])),
        tf.math.cumulative_logsumexp(fed([1.0, 2.0]), exclusive=True),
    ),
    segment_refusals=lambda: (
        fails(lambda: tf.segment_max(fed([1.0, 2.0, 3.0]), fed([1, 0, 1]))),
        fails(lambda: tf.unsorted_segment_max(fed([1.0]), fed([2]), 2)),
        fails(lambda: tf.unsorted_segment_prod(fed([1.0, 2.0]), fed([0, 0, 0]), 2)),
    ),
    bincount=lambda: (
        tf.bincount(fed([[1, 1], [4, 0]])),
        tf.bincount(fed([1, 1, 4]), fed([0.5, 2.0, 3.0]), minlength=7),
        tf.bincount(fed([1, 1, 4]), maxlength=3, dtype=tf.float32),
        fails(lambda: tf.bincount(fed([-1, 2]))),
    ),
    confusion_matrix=lambda: (
        tf.confusion_matrix(fed([1, 2, 2]), fed([2, 2, 0])),
        tf.confusion_matrix(fed([[1], [1]]), fed([0, 0]), 3, tf.float32, weights=fed([0.5, 2.0])),
        fails(lambda: tf.confusion_matrix(fed([3]), fed([0]), 3)),
    ),
    histogram=lambda: [
        f(fed([[-1.0, 0.0, 1.5], [2.0, 5.0, 15.0]]), [0.0, 5.0], 5)
        for f in (tf.histogram_fixed_width, tf.histogram_fixed_width_bins)
    ],
    small_formulas=lambda: (
        tf.cross(x(2, 3), x(2, 3)),
        tf.clip_by_average_norm(x(4), 0.1),
        tf.accumulate_n([fed([1.0]), fed([2.0])], [1], tf.float32),
        tf.scalar_mul(2.0, x(2)),
    ),
)

run_cases()
