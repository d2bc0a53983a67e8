"""Small models in TensorFlow 1's API, which real TensorFlow and `headrace.compat.v1` both build.

Each takes `tf` and the placeholders, and returns logits of 3 classes and an optimizer.
"""

import numpy as np

MODELS = {}


def model(build):
    MODELS[build.__name__] = build
    return build


def weights(tf, name, *shape, **options):
    return tf.get_variable(name, shape, initializer=tf.random_normal_initializer(0, 0.3), **options)


def dense(tf, name, x, width):
    return tf.nn.bias_add(
        tf.matmul(x, weights(tf, f"{name}/kernel", int(x.shape[-1]), width)),
        weights(tf, f"{name}/bias", width),
    )


@model
def mlp(tf, x, lengths, training):
    hidden = tf.nn.relu(dense(tf, "first", tf.reshape(x, [-1, 24]), 8))
    rate = tf.train.exponential_decay(0.05, tf.train.get_global_step(), 2, 0.5)
    return dense(tf, "last", hidden, 3), tf.train.AdamOptimizer(rate)


@model
def cnn(tf, x, lengths, training):
    y = tf.nn.conv2d(x[..., None], weights(tf, "filters", 3, 3, 1, 4), [1, 1, 1, 1], "SAME")
    scale, offset = weights(tf, "scale", 4), weights(tf, "offset", 4)
    mean, variance = (tf.Variable(np.ones(4, "f"), False, name=x) for x in ("mean", "variance"))

    def learn():
        z, *news = tf.nn.fused_batch_norm(y, scale, offset)
        pairs = zip((mean, variance), news, strict=True)
        with tf.control_dependencies([tf.assign_sub(a, 0.1 * (a - b)) for a, b in pairs]):
            return tf.tanh(tf.identity(z))

    def apply():
        return tf.tanh(
            tf.nn.fused_batch_norm(y, scale, offset, mean, variance, is_training=False)[0]
        )

    z = tf.nn.max_pool(tf.cond(training, learn, apply), [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
    logits = dense(tf, "last", tf.reduce_mean(z, [1, 2]), 3)
    return logits, tf.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True)


@model
def unshaped(tf, x, lengths, training):
    """Old scripts often declare no shapes."""
    rows = tf.placeholder_with_default(tf.reshape(x, [-1, 24]), None)
    centred = tf.concat([rows - tf.reduce_mean(rows * weights(tf, "gain")), rows], 1)
    logits = tf.nn.bias_add(
        tf.matmul(centred, weights(tf, "kernel", 48, 3)), weights(tf, "bias", 3)
    )
    spread = tf.reduce_sum(tf.square(centred)) * 0.001
    return logits * spread, tf.train.GradientDescentOptimizer(0.1)


def layers(tf, x, lengths, training):
    tf.train.range_input_producer(3)  # it adds a queue, and a summary of that
    y = tf.layers.batch_normalization(tf.layers.conv2d(x[..., None], 2, 3), training=training)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        logits = tf.layers.dense(tf.layers.flatten(tf.nn.leaky_relu(y)), 3)
    return logits, tf.train.GradientDescentOptimizer(0.05)


def _embedded(tf, x, **options):
    ids = tf.cast(tf.abs(x[:, :, 0]) * 3, tf.int32) % 7
    rows = tf.nn.embedding_lookup(weights(tf, "table", 7, 5, **options), ids, "div")
    return dense(tf, "last", tf.reduce_sum(rows, 1), 3)


@model
def embedding(tf, x, lengths, training):
    return _embedded(tf, x), tf.train.AdagradOptimizer(0.3)


@model
def sparse_adam(tf, x, lengths, training):
    return _embedded(tf, x), tf.train.AdamOptimizer(0.05)


def partitioned(tf, x, lengths, training):
    logits = _embedded(tf, x, partitioner=tf.fixed_size_partitioner(3))
    return logits, tf.train.RMSPropOptimizer(0.02, momentum=0.5)


@model
def rnn(tf, x, lengths, training):
    cell = tf.nn.rnn_cell.LSTMCell(5)
    outputs, state = tf.nn.dynamic_rnn(cell, x, lengths, dtype=tf.float32)
    logits = dense(tf, "last", tf.reduce_sum(outputs, 1) + state.c, 3)
    return logits, tf.train.RMSPropOptimizer(0.02, centered=True)


@model
def two_ways(tf, x, lengths, training):
    cells = [tf.nn.rnn_cell.GRUCell(3) for _ in range(2)]
    _, states = tf.nn.bidirectional_dynamic_rnn(*cells, x, lengths, dtype=tf.float32)
    return states[0] + states[1], tf.train.AdadeltaOptimizer(5.0, epsilon=1e-3)


@model
def nested_loops(tf, x, lengths, training):
    mix, start = weights(tf, "mix", 4, 4), tf.reduce_mean(x, 1)

    def outer(n, h):
        inner = lambda k, g: (k + 1, tf.tanh(tf.matmul(g, mix)) + start)  # noqa: E731
        return n + 1, tf.while_loop(lambda k, g: k <= n, inner, [0, h])[1]

    h = tf.while_loop(lambda n, h: n < tf.reduce_max(lengths) // 2, outer, [0, start])[1]
    return dense(tf, "last", h, 3), tf.train.GradientDescentOptimizer(0.1)


def branching(tf, x, lengths, training):
    gain, h = weights(tf, "gain", 4), tf.reduce_mean(x, 1)
    turn = lambda n, h: (n + 1, tf.cond(n % 2 > 0, lambda: h * gain, lambda: h + gain))  # noqa: E731
    h = tf.while_loop(lambda n, h: n < 3, turn, [0, h])[1]
    g = tf.cond(training, lambda: tf.where_v2(h > 0, h, 0.1), lambda: h * h)
    error = tf.losses.mean_squared_error(h, g, weights=tf.abs(x[:, 0, :1]))
    return dense(tf, "last", g, 3) * (1 + error), tf.train.FtrlOptimizer(
        0.1, l1_regularization_strength=0.01
    )


@model
def averaged(tf, x, lengths, training):
    """Its averages are named after tensors, and it reads a variable after a write."""
    count, pace = tf.Variable(0.0, False, name="count"), tf.cast(training, tf.float32)
    averages = tf.train.ExponentialMovingAverage(1 - pace / 2)
    with tf.variable_scope("norm"):
        update = averages.apply(tf.nn.moments(x, [0, 1]))
    with tf.control_dependencies([update, count.assign_add(pace)]):
        y = tf.reduce_mean(x, 1) / (count + 1)
    return dense(tf, "last", y, 3), tf.train.GradientDescentOptimizer(0.1)


def build(tf, make):
    """The names that matter are x, lengths, labels, training, logits, loss and train."""
    step = tf.train.get_or_create_global_step()
    x = tf.placeholder(tf.float32, [None, 6, 4], "x")
    lengths, labels = (tf.placeholder(tf.int32, [None], name) for name in ("lengths", "labels"))
    logits, optimizer = make(tf, x, lengths, tf.placeholder_with_default(False, [], "training"))
    logits = tf.identity(logits, "logits")
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = tf.reduce_mean(losses, name="loss")
    tf.summary.scalar("seen", loss)
    averages = tf.train.ExponentialMovingAverage(0.5)
    with tf.control_dependencies([optimizer.minimize(loss, step)]):
        tf.add_to_collection(
            "steps", tf.group(averages.apply(tf.trainable_variables()), name="train")
        )


def feeds(step, **more):
    random, rows = np.random.default_rng(step), 3 + step % 2
    return {
        "x:0": random.normal(size=(rows, 6, 4)).astype("f"),
        "lengths:0": random.integers(2, 7, rows, np.int32),
        "labels:0": random.integers(3, size=rows, dtype=np.int32),
        **{f"{name}:0": value for name, value in more.items()},
    }


def train(session, steps):
    return [session.run(["loss:0", "train"], feeds(n, training=True))[0] for n in steps]


BEFORE, AFTER = range(3), range(3, 9)
