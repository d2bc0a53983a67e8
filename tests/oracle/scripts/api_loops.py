"""Branches over many cases, folds, `TensorArray` and `raw_rnn`."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import batch, case, cases, fed, feeds, raises, run_cases, started, x

tf.disable_v2_behavior()


def fails(tensor):
    with started() as sess:
        return raises(tf.errors.InvalidArgumentError, sess.run, tensor, feeds)


def mixed(a, b):
    return tf.tanh(a) * 2 + b


def array(size, **options):
    return tf.TensorArray(tf.float32, size, clear_after_read=False, **options)


cases(
    foldl=lambda: tf.foldl(mixed, x(4, 2)),
    foldr=lambda: tf.foldr(mixed, batch(4, 2), x(2)),
    fold_of_pairs=lambda: tf.foldl(lambda a, b: a * b[0] + b[1], (x(3), x(3)), 1.0),
    reversed_scan=lambda: tf.scan(mixed, x(4, 2), reverse=True),
    array_unstack=lambda: array(3).unstack(x(3, 2)).read(fed(1)),
    array_gather=lambda: array(3).unstack(x(3, 2)).gather(fed([2, 0, 2])),
    array_scatter=lambda: array(3).scatter(fed([2, 0, 1]), x(3, 2)).stack(),
    array_concat=lambda: array(2).unstack(x(2, 3, 2)).concat() + tf.zeros([6, 2]),
    array_even_split=lambda: array(2).split(x(4, 2), [2, 2]).read(1),
    array_gaps=lambda: array(3, element_shape=[2]).write(1, x(2)).stack(),
    array_size=lambda: array(0, dynamic_size=True).write(fed(4), x(2)).size(),
    array_past_its_end=lambda: fails(array(2).write(fed(2), x(2)).stack()),
    array_of_misfits=lambda: raises(ValueError, array(2).write(0, x(2)).write, 1, x(3)),
)


@case
def first_case_that_holds():
    a = x(2)
    pairs = [(fed(False), lambda: a * 2), (fed(True), lambda: a * a), (fed(True), lambda: -a)]
    return (
        tf.case(pairs, lambda: a),
        tf.case(pairs),
        tf.case(pairs[:1], lambda: tf.sin(a)),
        tf.case(pairs[:2], exclusive=True),
        fails(tf.case(pairs, lambda: a, exclusive=True)),
        fails(tf.case(pairs[:1])),
    )


@case
def numbered_cases():
    a = x(2)
    branches = [lambda: a * 2, lambda: a * a, lambda: tf.sin(a)]
    return [
        tf.switch_case(fed(n), given, default)
        for n in (-1, 0, 1, 3)
        for given, default in ((branches, None), (dict(enumerate(branches)), lambda: -a))
    ]


@case
def uneven_array():
    parts = array(3, infer_shape=False).split(x(6, 2), fed([1, 3, 2]))
    return [tf.reshape(y, [n, 2]) for y, n in ((parts.read(1), 3), (parts.concat(), 6))]


@case
def arrays_in_a_loop():
    source, count = array(4).unstack(x(4, 2)), fed(3)

    def step(n, h, seen):
        h = mixed(h, source.read(n))
        return n + 1, h, tf.cond(n > 0, lambda: seen.write(n, h), lambda: seen.write(n, -h))

    seen = tf.while_loop(lambda n, *_: n < count, step, (0, x(2), array(0, dynamic_size=True)))[2]
    return tf.reshape(seen.stack(), [3, 2]), seen.size()


@case
def raw_rnn():
    cell, lengths = tf.nn.rnn_cell.LSTMCell(3), fed([3, 1])
    inputs = array(4).unstack(x(4, 2, 2))

    def loop_fn(time, output, state, total):
        if output is None:
            state, total = cell.zero_state(2, tf.float32), 0.0
        else:
            total += tf.reduce_sum(output)
        return time >= lengths, inputs.read(time), state, output, total

    emitted, state, total = tf.nn.raw_rnn(cell, loop_fn)
    return emitted.stack(), state, total


@case
def raw_rnn_that_emits_its_own_form():
    cell, first = tf.nn.rnn_cell.GRUCell(2), x(2, 2)

    def loop_fn(time, output, state, _):
        ends = time >= np.int32([1, 2])
        if output is None:
            return ends, first, cell.zero_state(2, tf.float32), (tf.zeros([1]), tf.zeros([2])), None
        return ends, output, state, (output[:, :1], output * 2), None

    emitted, state, nothing = tf.nn.raw_rnn(cell, loop_fn, scope="decoder")
    return [part.stack() for part in emitted], state, nothing


run_cases()
