"""Transforms of a function: batching, whole derivatives, and gradients that are replaced or redone."""

import warnings

import numpy as np
import tensorflow.compat.v1 as tf
from table import batch, case, cases, fails, fed, feeds, positive, run_cases, started, x

tf.disable_v2_behavior()
warnings.filterwarnings("ignore", ".*vectorized_map cannot batch")

if hasattr(tf, "jacobian"):
    jacobian, batch_jacobian = tf.jacobian, tf.batch_jacobian
else:
    from tensorflow.python.ops.parallel_for.gradients import batch_jacobian, jacobian

la, nn = tf.linalg, tf.nn


def weight(name, *shape):
    return tf.get_variable(name, shape, use_resource=True)


def gram(a):
    return tf.matmul(a, a, transpose_b=True) + tf.eye(3)


def image(a):
    return tf.reshape(a, [1, 3, 2, 2])


def spectrum(a):
    found = tf.signal.fft(tf.complex(a, a * a)) * tf.signal.rfft(a)[:, 1:2]
    return tf.real(found), tf.abs(found)


# `a` is one example's [3, 4], `i` is its two indices below 3, and `w` is a [4, 3] that all share.
BODIES = {
    "pointwise": lambda a, i, w: (tf.tanh(a) * a + 2, nn.relu(a), tf.maximum(a, 0.3) ** 2),
    "broadcasting": lambda a, i, w: (a[0, 0] * w, a[0, :3] + w, a[:, :1] * a[0], a - w[:, 0]),
    "choices": lambda a, i, w: (tf.where(a > 0, a, -2 * a), tf.where_v2(w > 0, a[0, 0], w)),
    "casts": lambda a, i, w: (tf.cast(a, tf.float64), tf.cast(i, tf.float32), tf.equal(i, 1)),
    "unbatched": lambda a, i, w: (tf.exp(w), tf.constant(3), tf.zeros_like(a)),
    "sizes": lambda a, i, w: (tf.shape(a), tf.size(a), tf.rank(a)),
    "products": lambda a, i, w: (a @ w, w @ a, tf.matmul(a, a, True), tf.matmul(w, a, True, True)),
    "stacked_products": lambda a, i, w: (tf.stack([a, a * a]) @ w, tf.stack([w, -w]) @ a),
    "einsum": lambda a, i, w: (tf.einsum("ij,jk,kl->l", a, w, a), tf.tensordot(a, w, 1)),
    "sums": lambda a, i, w: (tf.reduce_sum(a), tf.reduce_mean(a, 0), tf.add_n([a, a * a])),
    "extremes": lambda a, i, w: (tf.reduce_max(a, -1, True), tf.argmax(a), tf.reduce_any(a > 1, 1)),
    "running": lambda a, i, w: (tf.cumsum(a), tf.cumprod(a, -1, True), tf.reduce_prod(a, 1)),
    "reshapes": lambda a, i, w: (tf.reshape(a, [-1, 2]), tf.squeeze(a[None]), tf.transpose(a)),
    "slices": lambda a, i, w: (a[1:, ::-2], a[..., None, -1], tf.slice(a, [1, 1], [2, -1])),
    "joins": lambda a, i, w: (tf.concat([a[:, :3], w], 0), tf.stack([a[0], w[:, 0]], -1)),
    "splits": lambda a, i, w: (tf.split(a, [1, 3], 1), tf.unstack(a)),
    "repeats": lambda a, i, w: (tf.tile(a, [2, 1]), tf.broadcast_to(a[0], [2, 4])),
    "moves": lambda a, i, w: (tf.pad(a, [[1, 0], [0, 2]]), tf.reverse(a, [0]), tf.roll(a, 1, 1)),
    "gathers": lambda a, i, w: (tf.gather(a, i, axis=1), tf.gather(w, i), tf.gather(a, [2, 2])),
    "gather_nd": lambda a, i, w: (tf.gather_nd(a, [i]), tf.gather_nd(w, i[:, None])),
    "indexing": lambda a, i, w: (a[i[0]], w[i[1], i[0]]),
    "scatters": lambda a, i, w: (tf.scatter_nd(i[:, None], a[:2], [3, 4]), tf.one_hot(i, 3)),
    "segments": lambda a, i, w: tf.unsorted_segment_sum(a[:2], i, 3),
    "sorting": lambda a, i, w: (tuple(nn.top_k(a, 2)), tf.argsort(a, 0)),
    "diagonals": lambda a, i, w: (la.diag(a[0]), la.diag_part(a), la.band_part(a, 1, 0)),
    "softmax": lambda a, i, w: (nn.softmax(a), nn.log_softmax(a, 0), tf.reduce_logsumexp(a)),
    "cross_entropy": lambda a, i, w: nn.sparse_softmax_cross_entropy_with_logits(
        labels=i, logits=a[:2]
    ),
    "norms": lambda a, i, w: (nn.moments(a, [0]), nn.l2_normalize(a, 1), nn.bias_add(a, a[0])),
    "convolution": lambda a, i, w: nn.conv2d(image(a), tf.reshape(w, [2, 1, 2, 3]), 1, "SAME"),
    "own_filters": lambda a, i, w: nn.conv2d(image(w), tf.reshape(a, [2, 1, 2, 3]), 1, "VALID"),
    "pooling": lambda a, i, w: [f(image(a), 2, 1, "SAME") for f in (nn.max_pool, nn.avg_pool)],
    "factors": lambda a, i, w: (la.cholesky(gram(a)), la.logdet(gram(a)), la.eigvalsh(gram(a))),
    "solvers": lambda a, i, w: (
        la.solve(gram(a), w[:3]),
        la.triangular_solve(gram(w[:3]), a),
        la.inv(gram(a)),
    ),
    "complex": lambda a, i, w: spectrum(a),
    "nested": lambda a, i, w: tf.vectorized_map(lambda row: tf.tanh(row[None] @ w) * a[0, 0], a),
    "gradient": lambda a, i, w: tf.gradients(tf.tanh(tf.gather(a, i) @ w), [a, w])[1],
}
for name, body in BODIES.items():

    def mapped(body=body):
        w, indices = x(4, 3), fed([[2, 0], [1, 1]], static=[None, 2])
        return tf.vectorized_map(lambda pair: body(*pair, w), (batch(2, 3, 4), indices))

    cases(**{f"map_{name}": mapped})


@case
def map_of_nests():
    found = tf.vectorized_map(lambda d: {"sum": d["a"] + d["b"][0]}, {"a": x(3, 2), "b": [x(3)]})
    return list(found), found


@case
def map_broadcasts_one_element():
    return tf.vectorized_map(lambda pair: pair[0] * pair[1], (x(1, 2), x(3, 2)))


@case
def map_of_a_branch():
    def body(a):
        return tf.cond(a[0] > 0, lambda: a * a, lambda: -a)

    return with_new_control_flow(lambda: tf.vectorized_map(body, fed([[1.0, 2.0], [-3.0, 4.0]])))


@case
def map_of_a_loop():
    def body(n):
        return tf.while_loop(lambda k, y: k < n, lambda k, y: (k + 1, 2 * y + 1), (0, 0.0))[1]

    return with_new_control_flow(lambda: tf.vectorized_map(body, fed([3, 0, 1])))


def with_new_control_flow(build):
    """TensorFlow batches only these forms of branches and loops."""
    tf.enable_control_flow_v2()
    try:
        return build()
    finally:
        tf.disable_control_flow_v2()


@case
def map_draws_for_each_element():
    draws = started().run(tf.vectorized_map(lambda a: a + tf.random_normal([2]), tf.zeros([5])))
    return list(draws.shape), len(np.unique(draws))


def per_example(loss, weights, *examples):
    def slopes(example):
        return [tf.convert_to_tensor(g) for g in tf.gradients(loss(*example), weights)]

    return tf.vectorized_map(slopes, examples)


@case
def per_example_gradients():
    weights = first, bias, second = weight("first", 3, 4), weight("bias", 4), weight("second", 4, 2)

    def loss(a, label):
        logits = tf.tanh(a[None] @ first + bias) @ second
        return -nn.log_softmax(logits)[0, label]

    return per_example(loss, weights, batch(3, 3), fed([1, 0, 1], static=[None]))


@case
def per_example_gradients_of_a_convolution():
    filters = weight("filters", 2, 2, 2, 3)

    def loss(a):
        return tf.square(nn.avg_pool(nn.conv2d(a[None], filters, 1, "SAME"), 2, 2, "VALID"))

    # TensorFlow differentiates these to zero, which is not what it gives for one example at a time.
    return tf.stop_gradient(per_example(loss, [filters], x(2, 4, 4, 2))[0])


@case
def per_example_gradients_of_an_embedding():
    table = x(4, 2)
    return per_example(lambda ids: tf.sin(tf.gather(table, ids)), [table], fed([[3, 3], [0, 2]]))


@case
def hessians():
    a, b = x(3), x(2, 2, dtype=tf.float64)
    y = tf.reduce_logsumexp(a * a) * tf.cast(tf.reduce_sum(tf.sin(b @ b)), tf.float32)
    return [tf.stop_gradient(h) for h in tf.hessians(y, [a, b])]


@case
def hessians_of_a_sum_by_a_variable():
    w, a = weight("w", 3), batch(4, 3)
    return tf.stop_gradient(tf.hessians([tf.tanh(a * w), w**3], w)[0])


@case
def hessians_of_unknown_size():
    a = batch(3)
    return tf.stop_gradient(tf.hessians(tf.reduce_prod(a) ** 2, a)[0])


@case
def hessians_through_a_factorisation():
    a = x(3, 2)
    return tf.stop_gradient(tf.hessians(la.logdet(gram(a)), a)[0])


@case
def jacobians():
    a, w, unused = batch(2, 3), weight("w", 3, 2), x(2)
    y = nn.softmax(a @ w)
    return jacobian(y, a), jacobian(y, {"w": w, "unused": unused}), jacobian(y[0, 0], [a])


@case
def jacobian_in_a_loop():
    a = fed([1.0, 2.0, 3.0])
    return jacobian(tf.cumsum(a) * a, a, use_pfor=False)


@case
def jacobian_of_a_jacobian():
    a = positive(2)
    return jacobian(jacobian(tf.log(a) * tf.reduce_sum(a * a), a), a)


@case
def jacobian_through_a_loop():
    a = fed([0.5, -1.0])
    y = tf.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, tf.sin(y) * a[::-1]), (0, a))[1]
    return jacobian(y, a)


@case
def batch_jacobians():
    a, b = batch(2, 3), x(2, 2, 2)
    return batch_jacobian(tf.tanh(a @ x(3, 4)), a), batch_jacobian(b @ b, b)


@case
def laplacian():
    a = x(4, 2)
    (slope,) = tf.gradients(tf.tanh(a @ x(2, 3)), a)
    return tf.trace(batch_jacobian(slope, a))


@tf.custom_gradient
def softened(a):
    """Its gradient is not its derivative, so that using the wrong one shows."""
    return tf.round(a), lambda dy: dy * tf.cos(a)


@tf.custom_gradient
def pair(a, b):
    return (a + b, a * b), lambda da, db: (2 * da + db * b, tf.reduce_sum(da - db * a))


@case
def custom_gradient():
    return tf.sin(softened(batch(3) * 2))


@case
def custom_gradient_of_several():
    return pair(x(3), x()), pair(x(3), x())[1]


@case
def custom_gradient_of_none():
    @tf.custom_gradient
    def scaled(a, factor, count):
        return a * factor * tf.cast(count, tf.float32), lambda dy: (-dy, None, None)

    return scaled(x(2), x(2), fed(3))


@case
def custom_gradient_avoids_overflow():
    @tf.custom_gradient
    def softplus(a):
        return tf.log(1 + tf.exp(a)), lambda dy: dy * tf.sigmoid(a)

    a = fed([0.0, 100.0])
    return tf.gradients(softplus(a), a)


@case
def custom_gradient_twice():
    a = x(3)
    return tf.gradients(softened(a) * a * a, a)


@case
def custom_gradient_of_a_custom_gradient():
    @tf.custom_gradient
    def cube(a):
        @tf.custom_gradient
        def backward(a, dy):
            return 3 * a * a * dy, lambda ddy: (7 * ddy * dy, ddy * a)

        return a**3, lambda dy: backward(a, dy)

    a = x(3)
    return tf.gradients(tf.sin(cube(a)), a)


@case
def custom_gradient_with_variables():
    w, seen = weight("w", 3, 2), []

    @tf.custom_gradient
    def layer(a):
        def backward(dy, variables=None):
            seen.extend(v.name for v in variables)
            return tf.matmul(dy, tf.sign(w), False, True), [2 * tf.matmul(a, dy, True)]

        return a @ w, backward

    y = tf.tanh(layer(batch(2, 3)))
    return y, tf.gradients(y, w), seen


@case
def custom_gradient_in_a_loop():
    return tf.scan(lambda total, row: softened(total + row) + row, x(3, 2))


@case
def custom_gradient_under_other_transforms():
    a = x(2, 3)
    inside = tf.vectorized_map(lambda row: tf.gradients(softened(row) * row, row)[0], a)
    return tf.stop_gradient(inside), jacobian(softened(a[0]), a)


def block(w):
    return lambda a: a + tf.tanh(a @ w)


@case
def recompute_grad():
    h = batch(2, 3)
    for n in range(2):
        h = tf.recompute_grad(block(weight(f"w{n}", 3, 3)))(h)
    return h


@case
def recompute_grad_of_several():
    return tf.recompute_grad(lambda a, b: (tf.sin(a) * b, tf.reduce_sum(a * a)))(x(3), x(3))


@case
def recompute_grad_nested():
    inner = tf.recompute_grad(block(weight("w", 2, 2)))
    return tf.recompute_grad(lambda a: inner(inner(a) * a))(x(2, 2))


@case
def recompute_grad_makes_variables():
    with tf.variable_scope("block", reuse=tf.AUTO_REUSE):
        a = fed([[1.0, -0.5]])
        y = tf.recompute_grad(lambda a: block(weight("w", 2, 2))(a))(a)
        return [tf.stop_gradient(g) for g in tf.gradients(y, [a, *tf.trainable_variables()])]


@case
def recompute_grad_trains():
    w, a = weight("w", 3, 3), fed(np.linspace(-1, 1, 6).reshape(2, 3))
    loss = tf.reduce_sum(tf.recompute_grad(block(w))(a) ** 2)
    train, sess = tf.train.GradientDescentOptimizer(0.1).minimize(loss), started()
    for _ in range(3):
        sess.run(train, feeds)
    return sess.run(w)


@case
def refusals():
    w, a = weight("w", 2), fed([1.0, 2.0])
    forgets_variables = tf.custom_gradient(lambda a: (a * w, lambda dy: dy))
    gives_too_few = tf.custom_gradient(lambda a, b: (a * b, lambda dy: dy))
    return [
        fails(lambda: tf.gradients(forgets_variables(a), a)),
        fails(lambda: tf.gradients(gives_too_few(a, a), a)),
        fails(lambda: batch_jacobian(tf.zeros([3, 2]) + a, a[None] * a[:, None])),
        fails(lambda: tf.hessians(tf.reduce_sum(a), fed([1.0]))),
    ]


run_cases()
