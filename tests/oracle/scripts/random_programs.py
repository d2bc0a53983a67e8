"""Random training programs, in TensorFlow's public API alone: `random_programs.py [FIRST [COUNT]]`.

A program is decided by its seed, and never by what an engine says of it. It is run at two sizes.
"""

import functools
import random
import sys
import traceback
import zlib

import numpy as np
import tensorflow.compat.v1 as tf
from common import emit

tf.disable_v2_behavior()
tf.enable_resource_variables()
tf.logging.set_verbosity(tf.logging.ERROR)
cells = tf.nn.rnn_cell

# A value is [batch, time, width], of which only the width is declared.
POINTWISE = {
    "tanh": tf.tanh,
    "relu": tf.nn.relu,
    "elu": tf.nn.elu,
    "selu": tf.nn.selu,
    "leaky": tf.nn.leaky_relu,
    "softplus": tf.nn.softplus,
    "softsign": tf.nn.softsign,
    "sigmoid": tf.sigmoid,
    "softmax": tf.nn.softmax,
    "softmax over time": lambda x: tf.nn.softmax(x, 1),
    "log_softmax": tf.nn.log_softmax,
    "sqrt": lambda x: tf.sqrt(x * x + 0.5),
    "log1p": lambda x: tf.log1p(tf.square(x)),
    "power": lambda x: (tf.sigmoid(x) + 0.5) ** tf.sin(x),
    "quotient": lambda x: x / (2 + tf.cos(x)),
    "erf": tf.erf,
    "lgamma": lambda x: tf.lgamma(2 + tf.sin(x)),
    "clip": lambda x: tf.clip_by_value(x, -0.37, 0.41),
    "where": lambda x: tf.where(x > 0.13, x * x, -x),
    "l2_normalize": lambda x: tf.nn.l2_normalize(x + 0.3, -1, 0.1),
    "clip_by_norm": lambda x: tf.clip_by_norm(x + 0.3, 0.7, [2]),
    "half stopped": lambda x: x * tf.stop_gradient(tf.cos(x)),
    "cumsum": lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True) / 2,
    "cumprod": lambda x: tf.cumprod(1 + tf.sin(x) / 3, 2),
    "reverse": lambda x: tf.reverse(x, [0, 2]),
    "roll": lambda x: tf.roll(x, 1, 1),
    "shift": lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 0]])[:, :-1],
    "mirror": lambda x: tf.pad(x, [[0, 0], [0, 1], [0, 0]], "SYMMETRIC")[:, 1:],
    "last step": lambda x: x - x[:, -1:] / 2,
    "tile": lambda x: tf.tile(x, [2, 1, 1])[1 : 1 + tf.shape(x)[0]],
    "gather": lambda x: tf.gather(x, tf.range(tf.shape(x)[1]) // 2, axis=1),
    "band": lambda x: tf.matrix_band_part(x, 1, 2),
    "attention": lambda x: tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 3) @ x,
    "einsum": lambda x: tf.einsum("btc,bsc,bsd->btd", *[tf.tanh(x)] * 3) / 4,
    "moments": lambda x: x + tf.add_n(list(tf.nn.moments(x, [0, 1]))) / 2,
    "average pool": lambda x: tf.nn.avg_pool(x[:, None], [1, 1, 3, 1], [1] * 4, "SAME")[:, 0],
}
REDUCTIONS = ["sum", "mean", "max", "min", "logsumexp", "prod"]
OPTIMIZERS = {
    "descent": lambda: tf.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: tf.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adam": lambda: tf.train.AdamOptimizer(0.01, epsilon=0.01),
    "adagrad": lambda: tf.train.AdagradOptimizer(0.1),
    "rmsprop": lambda: tf.train.RMSPropOptimizer(0.05, momentum=0.5, centered=True),
    "adadelta": lambda: tf.train.AdadeltaOptimizer(0.5, epsilon=0.01),
}


class Program:
    """A move takes a value and its width, and returns another such pair."""

    def __init__(self, seed):
        self.random, self.log, self.shapes, self.depth = random.Random(seed), [], [], 0
        self.dtype = self.pick([tf.float32, tf.float64])
        self.width = self.pick([1, 2, 3, 5])
        self.x = tf.placeholder(self.dtype, [None, None, self.width], "x")
        self.lengths = tf.placeholder(tf.int32, [None], "lengths")
        self.flag = tf.placeholder(tf.bool, [], "flag")
        self.y, _ = self.moves(*self.dense(self.x, self.width), self.random.randint(2, 5))

    def pick(self, choices):
        return self.random.choice(list(choices))

    def named(self, choices):
        self.log.append(name := self.pick(choices))
        return name

    def moves(self, x, width, count):
        for _ in range(count):
            kinds = (
                PLAIN * 2
                + (NESTED * 2 if self.depth < 2 else [])
                + (OUTER if not self.depth else [])
            )
            x, width = getattr(self, self.named(kinds))(x, width)
            self.shapes.append(x.shape)
            x.set_shape([None, None, width])
        return x, width

    def body(self, width):
        """A function that keeps the width, and that builds the same whenever it is called."""
        seed = self.random.getrandbits(32)

        def build(x):
            outer, self.random, self.depth = self.random, random.Random(seed), self.depth + 1
            y, now = self.moves(x, width, self.random.randint(1, 2))
            y = tf.tanh(y if now == width else tf.layers.dense(y, width))
            self.random, self.depth = outer, self.depth - 1
            return y

        return build

    def scope(self, default_name):
        return tf.variable_scope(None, default_name)

    # Plain moves

    def pointwise(self, x, width):
        return POINTWISE[self.named(POINTWISE)](x), width

    def reduction(self, x, width):
        reduce = getattr(tf, f"reduce_{self.named(REDUCTIONS)}")
        # A ramp parts the ties that padding leaves, which rounding would part in either way.
        ramp = tf.sin(tf.cast(tf.reshape(tf.range(tf.size(x)), tf.shape(x)), x.dtype) * 1.7) / 9
        return x + reduce(tf.tanh(x) + ramp, self.pick([0, 1, -1, [0, 2], None]), True) / 3, width

    def dense(self, x, width):
        units, activation = self.pick([1, 2, 4, 7]), self.pick([None, tf.tanh, tf.nn.relu])
        penalty = self.pick([None, None, lambda w: tf.nn.l2_loss(w) / 10])
        options = {
            "use_bias": self.pick([True, False]),
            "kernel_regularizer": None if self.depth else penalty,
        }
        return tf.layers.dense(x, units, activation, **options), units

    def convolution(self, x, width):
        filters, taps = self.pick([1, 3]), self.pick([1, 2, 3])
        return tf.layers.conv1d(x, filters, taps, padding="same", activation=tf.tanh), filters

    def weights(self, x, width):
        with self.scope("part"):
            shape = self.pick([[], [width], [1, 1, width]])
            w = tf.get_variable(self.pick(["w", "scale/w"]), shape, x.dtype)
        return self.pick([tf.add, tf.multiply, tf.squared_difference])(tf.tanh(x), w), width

    def embedding(self, x, width):
        with self.scope("embedding"):
            table = tf.get_variable("table", [4, width], x.dtype)
        ids = (tf.range(tf.shape(x)[1]) + tf.range(tf.shape(x)[0])[:, None]) % 3
        # Only TensorFlow keeps a gradient as slices through a branch or a loop.
        return x + tf.nn.embedding_lookup(table * 1 if self.depth else table, ids), width

    def columns(self, x, width):
        cut = self.random.randrange(width)
        kind = self.named(["slice", "split", "stack"])
        if kind == "slice":
            return x[..., cut::2], len(range(cut, width, 2))
        if kind == "split":
            return tf.concat([*tf.split(x, [cut, -1], 2)[::-1], tf.sin(x[..., :1])], -1), width + 1
        return tf.stack(tf.unstack(x, width, 2)[::-1], -1), width

    def algebra(self, x, width):
        kind, bounded = self.named(["cholesky", "solve", "logdet", "spectrum"]), tf.tanh(x)
        matrix = tf.matmul(bounded, bounded, True) + tf.eye(width, dtype=x.dtype)
        if kind == "spectrum":
            z = tf.signal.rfft(bounded, [8])
            return tf.signal.irfft(z * tf.exp(1j * tf.cast(tf.real(z), z.dtype) / 4), [8])[
                ..., :width
            ], width
        if kind == "logdet":
            return x * tf.linalg.logdet(matrix)[:, None, None] / 3, width
        return bounded @ (
            tf.cholesky(matrix) / 2 if kind == "cholesky" else tf.linalg.inv(matrix)
        ), width

    # Moves with bodies

    def residual(self, x, width):
        with tf.name_scope(self.pick(["block", "a/b"])), self.scope("residual"):
            return x + self.body(width)(x), width

    def shared(self, x, width):
        body = self.body(width)
        with self.scope("shared"):
            for _ in range(2):
                with tf.variable_scope("twice", reuse=tf.AUTO_REUSE):
                    x = body(x)
        return x, width

    def template(self, x, width):
        with self.scope("holder"):
            body = tf.make_template("template", self.body(width))
            return body(body(x)), width

    def branch(self, x, width):
        test = self.pick([self.flag, tf.shape(x)[1] > 3, self.lengths[0] > 1])
        first, second = self.body(width), self.pick([self.body(width), tf.negative])
        return tf.cond(test, lambda: first(x), lambda: second(x)), width

    def loop(self, x, width):
        count, body = self.pick([0, 2, self.lengths[0], tf.shape(x)[0] - 1]), self.body(width)
        shapes = [tf.TensorShape([]), tf.TensorShape([None, None, width])]
        return tf.while_loop(lambda n, y: n < count, lambda n, y: [n + 1, body(y)], [0, x], shapes)[
            1
        ], width

    def mapped(self, x, width):
        body = self.body(width)
        return tf.map_fn(lambda row: body(row[None])[0], x), width

    def scanned(self, x, width):
        body, steps = self.body(width), tf.transpose(x, [1, 0, 2])

        def step(state, now):
            return tf.reshape(body((state / 2 + now)[:, None]), tf.shape(state))

        states = tf.scan(step, steps, steps[0], reverse=self.pick([False, True]))
        return tf.transpose(states, [1, 0, 2]), width

    # Moves that need the whole batch, or that add to collections

    def recurrent(self, x, width):
        units, lengths = self.pick([2, 3]), self.pick([None, self.lengths])
        peeping = functools.partial(cells.LSTMCell, use_peepholes=True, cell_clip=0.8)
        make = self.pick([cells.BasicRNNCell, cells.GRUCell, cells.BasicLSTMCell, peeping])
        kind = self.named(["one way", "stacked", "both ways"])
        with self.scope("recurrent"):
            if kind == "both ways":
                pair, _ = tf.nn.bidirectional_dynamic_rnn(
                    make(units), make(units), x, lengths, dtype=x.dtype
                )
                return tf.concat(pair, 2), 2 * units
            cell = make(units) if kind == "one way" else cells.MultiRNNCell([make(2), make(units)])
            return tf.nn.dynamic_rnn(cell, x, lengths, dtype=x.dtype)[0], units

    def normalized(self, x, width):
        training = self.pick([True, False, self.flag])
        return tf.layers.batch_normalization(x, momentum=0.5, epsilon=0.1, training=training), width

    def masked(self, x, width):
        mask = tf.sequence_mask(self.lengths, tf.shape(x)[1])
        kind = self.named(["product", "rows", "reversed"])
        if kind == "reversed":
            return tf.reverse_sequence(x, self.lengths, 1, 0), width
        if kind == "rows":
            return x - tf.reduce_mean(tf.boolean_mask(x, mask), 0) / 2, width
        return x * tf.cast(mask, x.dtype)[..., None], width

    def slope(self, x, width):
        name = self.named(["tanh", "softmax", "attention", "quotient", "cumsum", "moments"])
        inside = tf.identity(x)
        return tf.gradients(tf.sin(POINTWISE[name](tf.layers.dense(inside, 2))), inside)[0], width

    def loss(self):
        y, kind = self.y, self.named(["mean", "huber", "classes", "sigmoid"])
        weights = tf.sequence_mask(self.lengths, tf.shape(y)[1], tf.float32)
        target = tf.cos(self.x[..., :1]) + tf.zeros_like(y)
        if kind == "mean":
            tf.losses.add_loss(tf.cast(tf.reduce_mean(tf.sin(y)), tf.float32))
        elif kind == "huber":
            tf.losses.huber_loss(target, y, weights[..., None], 0.5)
        elif kind == "classes":
            labels = tf.cast(weights, tf.int32) % tf.shape(y)[2]
            tf.losses.sparse_softmax_cross_entropy(labels, tf.cast(y, tf.float32), weights + 1)
        else:
            tf.losses.sigmoid_cross_entropy(
                target > 0.7, tf.cast(y, tf.float32), label_smoothing=0.1
            )
        terms = tf.losses.get_losses() + tf.losses.get_regularization_losses()
        return tf.add_n([tf.cast(term, self.dtype) for term in terms])


PLAIN = [
    *["pointwise"] * 4,
    "reduction",
    "dense",
    "convolution",
    "weights",
    "embedding",
    "columns",
    "algebra",
]
NESTED = ["residual", "shared", "template", "branch", "loop", "mapped", "scanned"]
OUTER = ["recurrent", "normalized", "masked", "slope"] * 2


def digest(arrays):
    """For each array, its length and a fixed mixture of its elements."""
    found = []
    for array in map(np.ravel, arrays):
        found += [np.linalg.norm(array), np.cos(np.arange(array.size) * 2.3) @ array]
    return [float(f"{value:.7g}") for value in found]


def start(variable):
    shape = variable.shape.as_list()
    draws = np.random.RandomState(zlib.crc32(variable.name.encode()))
    return draws.normal(0, 0.7 * np.prod(shape[:-1]) ** -0.5, shape)


def report(seed):
    program = Program(seed)
    loss, weights = program.loss(), tf.trainable_variables()
    slopes = tf.gradients(loss, [program.x, *weights])
    optimizer = OPTIMIZERS[program.named(OPTIMIZERS)]()
    dense = [tf.convert_to_tensor(slope) for slope in slopes if slope is not None]
    with tf.control_dependencies([loss, *dense, *tf.get_collection(tf.GraphKeys.UPDATE_OPS)]):
        step = optimizer.apply_gradients(
            zip(slopes[1:], weights, strict=True), tf.train.create_global_step()
        )
    found = {
        "moves": " ".join(program.log),
        "variables": [
            f"{v.name} {v.dtype.base_dtype.name} {v.shape.as_list()}" for v in tf.global_variables()
        ],
        "shapes": ["|" + ("?" if x.ndims is None else str(x.as_list())) for x in program.shapes],
        "unconnected": [n for n, slope in enumerate(slopes) if slope is None],
    }
    draws, config = (
        np.random.RandomState(seed),
        tf.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1),
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = (
        True  # which takes most of the time
    )
    with tf.Session(config=config) as session:
        session.run(
            tf.global_variables_initializer(), {w.initializer.inputs[1]: start(w) for w in weights}
        )
        for size, (batch, time) in enumerate([(2, 3), (3, 5)]):
            feeds = {
                program.x: draws.normal(size=(batch, time, program.width)),
                program.lengths: draws.randint(1, time + 1, batch),
                program.flag: bool((seed + size) % 2),
            }
            values, gradients, _ = session.run([[loss, program.y], dense, step], feeds)
            found[f"run {size}"] = [str(values[1].shape), digest(values), digest(gradients)]
        found["trained"] = digest(session.run(tf.global_variables()))
    return found


def attempt(seed):
    try:
        with tf.Graph().as_default():
            return report(seed)
    except Exception:
        return {"error": traceback.format_exc()[-1500:]}


if __name__ == "__main__":
    first, count = [*map(int, sys.argv[1:]), None, None][:2]
    seeds = range(first or 0, (first or 0) + (count or 16))
    emit({str(seed): attempt(seed) for seed in seeds})
