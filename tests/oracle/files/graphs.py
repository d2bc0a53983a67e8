"""Expressions that real TensorFlow turns into a `GraphDef`, with their gradients where they have any.

`x` is float32 [None, 4, 6, 2], `m` a positive float32 [None, 4], and `n` int32 [None] below 4.
"""

import numpy as np

RANDOM = np.random.default_rng(0)
FEEDS = {
    "x": RANDOM.normal(size=(3, 4, 6, 2)).astype("f"),
    "m": RANDOM.uniform(0.1, 0.9, (3, 4)).astype("f"),
    "n": np.array([2, 0, 3], np.int32),
}
FOR_LITE = [
    "unary",
    "binary",
    "integers",
    "comparisons",
    "selects",
    "activations",
    "reductions",
    "scans",
    "products",
    "shapes",
    "slices",
    "joins",
    "pads",
    "indexing",
    "segments",
    "convolutions",
    "pools",
    "losses",
    "resizes",
    "cond",
    "while",
    "cond in loop",
    "map and scan",
]


def fixed(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


def cases(tf, x, m, n):
    """Each gives a tensor or a list of them."""
    nn, image, math = tf.nn, tf.image, tf.math
    w = tf.reduce_mean(m) * fixed(3, 2, 2, 4)  # so that filters have gradients too
    unary = """abs acos asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp expm1 floor lgamma
        log log1p ndtri negative reciprocal rint round rsqrt sigmoid sign sin sinh sqrt square tan tanh
        bessel_i0e bessel_i1e softplus softsign log_sigmoid"""
    binary = """add subtract multiply divide pow maximum minimum squared_difference atan2 floormod
        floordiv xlogy xdivy divide_no_nan multiply_no_nan"""

    def growing():
        step = lambda i, y: (i + 1, tf.concat([y, y[:, -1:] * m[:, :1]], 1))  # noqa: E731
        loose = [tf.TensorShape([]), tf.TensorShape([None, None])]
        return tf.while_loop(lambda i, y: i < n[0], step, [0, m], loose)[1]

    def collecting():
        items = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        step = lambda i, a: (i + 1, a.write(i, m[i] * 2))  # noqa: E731
        return tf.while_loop(lambda i, a: i < n[0], step, [0, items])[1].stack()

    def collatz():
        step = lambda k, c: (tf.cond(tf.equal(k % 2, 0), lambda: k // 2, lambda: 3 * k + 1), c + 1)  # noqa: E731
        return tf.while_loop(lambda k, c: k > 1, step, [n[2] + 4, 0])[1]

    def checked():
        with tf.control_dependencies([tf.assert_less(m, 1.0), tf.assert_rank(m, 2)]):
            return tf.check_numerics(m, "m") * 2

    def twice():
        p = n[0] > 1
        y = tf.cond(p, lambda: tf.exp(m), lambda: -m) + 1
        return tf.cond(p, lambda: [y * m, y], lambda: [m, m])

    return {
        "unary": lambda: [getattr(math, name)(m) for name in unary.split()],
        "binary": lambda: [getattr(math, name)(m, m[:1] + 0.3) for name in binary.split()],
        "integers": lambda: [
            (n - 2) // 2,
            (n - 2) % 3,
            tf.truncatediv(n - 3, 2),
            tf.div(n - 3, 2),
            tf.raw_ops.Div(x=n - 3, y=2),
            tf.bitwise.bitwise_xor(n, 5),
            tf.bitwise.left_shift(n, 2),
        ],
        "comparisons": lambda: [
            (m > 0.5) & ~(m >= 0.7) | tf.equal(m, 0.0),
            tf.is_nan(m),
            tf.reduce_any(m < 0.2, 1),
            tf.reduce_all(m <= 0.8),
        ],
        "selects": lambda: [
            tf.where(n > 1, m, m * m),
            tf.where_v2(m > 0.5, m, m[:1]),
            tf.where(m > 0.5),
            tf.clip_by_value(m, 0.3, 0.6),
        ],
        "activations": lambda: [
            f(x * 4)
            for f in (
                nn.relu,
                nn.relu6,
                nn.elu,
                nn.selu,
                nn.leaky_relu,
                nn.softmax,
                nn.log_softmax,
                nn.swish,
            )
        ],
        "reductions": lambda: [
            f(x, a, keepdims=k)
            for f in (
                tf.reduce_sum,
                tf.reduce_mean,
                tf.reduce_max,
                tf.reduce_min,
                tf.reduce_prod,
                tf.reduce_logsumexp,
            )
            for a, k in (([0, -1], False), (1, True))
        ],
        "whole": lambda: [
            tf.reduce_mean(tf.placeholder_with_default(m, None)),
            tf.norm(x),
            nn.l2_loss(x),
            tf.argmax(m, 1),
            tf.argmin(x, -1, output_type=tf.int32),
        ],
        "scans": lambda: [
            tf.cumsum(m, 1, True, True),
            tf.cumprod(m, 0),
            *nn.top_k(m, 2),
            tf.sort(m),
            *tf.unique(n // 2),
        ],
        "products": lambda: [
            tf.matmul(m, m, True),
            tf.matmul(x, x, adjoint_b=True),
            tf.matmul(x, fixed(2, 3)),
            tf.einsum("bi,bijk->kb", m, x),
            tf.tensordot(x, m, [[0, 1], [0, 1]]),
        ],
        "shapes": lambda: [
            tf.reshape(x, [tf.shape(x)[0], -1]),
            tf.squeeze(m[:, :1], [1]),
            tf.transpose(x, [1, 3, 0, 2]),
            tf.tile(m, [2, 3]),
            tf.broadcast_to(m[:, None], [3, 2, 4]),
            tf.size(x),
            tf.fill(tf.shape(m), m[0, 0]),
        ],
        "slices": lambda: [
            x[1:, ::-2, None, ..., 0],
            x[n[0]],
            m[:, n[1] : n[2]],
            tf.slice(x, [1, 0, 2, 0], [-1, 2, 3, 1]),
            tf.reverse(x, [1, 2]),
            tf.roll(m, 1, 1),
            tf.reverse_sequence(m, n, 1),
        ],
        "joins": lambda: [
            tf.concat([m, m[:, :2] * 2], -1),
            tf.concat([m, m * m], 0),
            tf.stack([m, m * m], 1),
            *tf.unstack(m, axis=1),
            *tf.split(x, 2, 2),
            *tf.split(m, [1, -1], 1),
        ],
        "pads": lambda: [
            tf.pad(m, [[1, 0], [2, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ],
        "indexing": lambda: [
            tf.gather(m, n, axis=1),
            tf.gather(m, n % 3),
            tf.gather(m, n, batch_dims=1),
            tf.gather_nd(m, tf.stack([n % 3, n], 1)),
            tf.scatter_nd(n[:, None], m, [5, 4]),
            tf.one_hot(n, 4),
            tf.boolean_mask(m, n > 0),
            tf.sequence_mask(n),
        ],
        "segments": lambda: [
            tf.unsorted_segment_sum(m, n // 2, 3),
            tf.segment_mean(m, [0, 0, 1]),
            *tf.dynamic_partition(m, n % 2, 2),
            tf.linalg.band_part(x, 1, 0),
            tf.matrix_diag(m),
        ],
        "convolutions": lambda: [
            nn.conv2d(x, w, [1, 2, 1, 1], "SAME"),
            nn.conv2d(x, w, 1, [[0, 0], [1, 2], [0, 1], [0, 0]]),
            nn.atrous_conv2d(x, w, 2, "SAME"),
            nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
            nn.conv2d_transpose(x, w[..., :2], [tf.shape(x)[0], 8, 12, 2], 2),
            nn.conv1d(x[:, 0], w[0], 1, "VALID"),
            nn.conv3d(x[:, None], w[None], [1] * 5, "SAME"),
        ],
        "pools": lambda: [
            nn.max_pool(x, 3, 2, "SAME"),
            nn.avg_pool(x, 3, 2, "SAME"),
            nn.max_pool3d(x[:, None], [1, 1, 2, 2, 1], 1, "VALID"),
            nn.lrn(x, 1),
            tf.space_to_depth(x, 2),
            tf.depth_to_space(tf.tile(x, [1, 1, 1, 2]), 2),
        ],
        "norms": lambda: [
            *nn.fused_batch_norm(x, m[0, :2], m[1, :2]),
            nn.fused_batch_norm(x, m[0, :2], m[1, :2], fixed(2), [1.0, 2.0], is_training=False)[0],
            *nn.moments(x, [0, 2]),
            nn.l2_normalize(m, 1),
        ],
        "losses": lambda: [
            nn.softmax_cross_entropy_with_logits_v2(nn.softmax(m), m * 3),
            nn.sparse_softmax_cross_entropy_with_logits(labels=n, logits=m),
            nn.sigmoid_cross_entropy_with_logits(labels=m, logits=m - 0.5),
            tf.losses.huber_loss(m, m * m),
            nn.in_top_k(m, n, 2),
        ],
        "resizes": lambda: [
            image.resize_bilinear(x, [7, 5]),
            image.resize_bilinear(x, [7, 5], True),
            image.resize_nearest_neighbor(x, [8, 9], half_pixel_centers=True),
        ],
        "constants": lambda: [
            tf.constant(2.5, shape=[30, 4]),
            tf.constant([1, 2], shape=[100]),
            tf.cast(m, tf.float16) * tf.constant(1.5, tf.float16),
            tf.cast(m * 9, tf.uint8),
            tf.range(n[2]),
            tf.linspace(0.0, 1.0, 5),
        ],
        "old and rare": lambda: [
            tf.sparse_to_dense(n, [5], [7, 8, 9], -1, False),
            tf.raw_ops.SpaceToBatch(input=x, paddings=[[0, 0], [1, 1]], block_size=2),
            tf.stop_gradient(tf.fake_quant_with_min_max_args(x, -1.1, 0.7, 4)),
            tf.stop_gradient(tf.fake_quant_with_min_max_vars(x, -m[0, 0], m[0, 1], 6, True)),
            tf.decode_raw(tf.strings.join(["ab", "cd"]), tf.int16),
        ],
        "checked": checked,
        "cond": lambda: tf.cond(
            n[0] > 1, lambda: [tf.sin(m) * m, m[0]], lambda: [m + 1, tf.ones([4])]
        ),
        "same condition twice": twice,
        "nested cond": lambda: tf.cond(
            n[1] < 1, lambda: tf.cond(n[0] > 5, lambda: m, lambda: m * m), lambda: -m
        ),
        "case": lambda: [
            tf.case([(n[0] > 2, lambda: m), (n[0] > 1, lambda: m * m)], lambda: -m),
            tf.switch_case(n[2], [lambda: m, lambda: m * 3]),
        ],
        "untaken check": lambda: tf.cond(n[0] > 3, lambda: tf.gather(m, 9), lambda: m[0]),
        "while": lambda: tf.while_loop(
            lambda i, y: i < n[2], lambda i, y: (i + 1, tf.sin(y) * m), [0, m]
        )[1],
        "no turns": lambda: tf.while_loop(
            lambda i, y: i < n[1], lambda i, y: (i + 1, y * m), [0, m]
        )[1],
        "loop in cond": lambda: tf.cond(
            n[0] > 1, lambda: tf.foldl(lambda a, b: a * b, m), lambda: m[0]
        ),
        "cond in loop": collatz,
        "cond in loop, differentiated": lambda: tf.map_fn(
            lambda r: tf.cond(r[0] > 0.5, lambda: r * r, lambda: tf.sin(r)), m
        ),
        "growing": growing,
        "collecting": collecting,
        "map and scan": lambda: [
            tf.map_fn(lambda row: row * row, m),
            tf.scan(lambda a, b: a * b + 1, m),
        ],
        "nested maps": lambda: tf.map_fn(lambda row: tf.map_fn(lambda v: v * row[0], row), m),
    }
