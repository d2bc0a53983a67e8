"""Datasets and iterators, and the ops that move strings."""

import gzip
import os
import tempfile
import zlib

import numpy as np
import tensorflow.compat.v1 as tf
from table import case, cases, raises, run_cases

tf.disable_v2_behavior()
Dataset, experimental = tf.data.Dataset, tf.data.experimental
folder = tempfile.TemporaryDirectory()


def plain(value):
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, tuple):
        return [plain(x) for x in value]
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return f"{array.dtype}{list(array.shape)} {array.tolist()}"


def static(tensors):
    if isinstance(tensors, dict):
        return {key: static(tensors[key]) for key in sorted(tensors)}
    if isinstance(tensors, tuple):
        return [static(x) for x in tensors]
    return f"{tensors.dtype.name}{'?' if tensors.shape.ndims is None else tensors.shape.as_list()}"


def drained(sess, element, feeds=None):
    found = []
    while len(found) < 40:
        try:
            found.append(plain(sess.run(element, feeds)))
        except tf.errors.OutOfRangeError:
            break
        except tf.errors.OpError as error:
            found.append(type(error).__name__)
    return found


def everything(dataset):
    element = tf.data.make_one_shot_iterator(dataset).get_next()
    with tf.Session() as sess:
        return str([static(element), drained(sess, element)])


def written(name, content):
    with open(path := os.path.join(folder.name, name), "wb") as file:
        file.write(content)
    return path


def upto(count):
    return Dataset.range(count)


def ragged(count=5):
    return upto(count).map(lambda n: tf.fill([n], n))


def sparse(n):
    return tf.SparseTensor(tf.reshape(tf.range(n), [-1, 1]), tf.range(n) + 1, [n + 1])


def pairs():
    for n in range(3):
        yield n, ["a" * n] * n


def failing():
    yield 1
    raise KeyError("no more")


def inverse(n):
    return tf.debugging.check_numerics(1 / tf.cast(n - 2, tf.float32), "not finite")


matrix = np.arange(10, dtype="f").reshape(5, 2)
words = [b"a\0", b"", "\u00e9".encode()]
DATASETS = {
    "range": lambda: Dataset.range(7, 1, -2),
    "tensors": lambda: Dataset.from_tensors((1, {"b": [2.0], "a": "x"})),
    "slices": lambda: Dataset.from_tensor_slices(
        {"x": matrix, "y": ([1, 2, 3, 4, 5], matrix[:, 0])}
    ),
    "slices_of_strings": lambda: Dataset.from_tensor_slices((words, [words] * 3)).batch(2),
    "empty": lambda: Dataset.from_tensor_slices(np.zeros((0, 2))).repeat(),
    "generator": lambda: Dataset.from_generator(pairs, (tf.int32, tf.string), ([], [None])).repeat(
        2
    ),
    "generator_with_arguments": lambda: Dataset.from_generator(range, tf.int64, args=[3]),
    "generator_that_fails": lambda: Dataset.from_generator(failing, tf.int32),
    "zip": lambda: Dataset.zip((upto(3), {"k": upto(9).batch(2)})),
    "batch": lambda: upto(5).batch(2),
    "whole_batches": lambda: upto(5).batch(2, True).batch(2),
    "batch_of_ragged": lambda: ragged(2).batch(2),
    "map": lambda: Dataset.from_tensor_slices((matrix, matrix)).map(lambda a, b: [a + b, {"c": 2}]),
    "map_and_batch": lambda: (
        Dataset.from_tensor_slices({"a": matrix}).map(lambda x: (x["a"] * 2, 1)).batch(2)
    ),
    "parallel_map": lambda: upto(20).map(lambda n: n * n, 3),
    "map_that_fails": lambda: upto(5).map(inverse),
    "map_with_python": lambda: upto(3).map(lambda n: tf.py_func(lambda k: "x" * k, [n], tf.string)),
    "map_with_branch": lambda: (
        upto(4).map(lambda n: tf.cond(n > 1, lambda: n, lambda: -n)).batch(3)
    ),
    "ignore_errors": lambda: upto(5).map(inverse).apply(experimental.ignore_errors()).batch(3),
    "filter": lambda: upto(9).filter(lambda n: tf.equal(n % 3, 1)),
    "take_while": lambda: upto(9).apply(experimental.take_while(lambda n: n < 3)),
    "take_and_skip": lambda: (
        upto(9).skip(2).take(3).concatenate(upto(2).take(-1)).concatenate(upto(2).skip(-1))
    ),
    "shard": lambda: upto(10).shard(3, 1),
    "enumerate": lambda: upto(3).batch(2).enumerate(5),
    "flat_map": lambda: upto(4).flat_map(lambda n: upto(n).map(lambda k: k + 10 * n)),
    "interleave": lambda: upto(6).interleave(lambda n: Dataset.from_tensors(n).repeat(n), 3, 2),
    "padded_batch": lambda: ragged().padded_batch(2, [None]),
    "padded_pairs": lambda: Dataset.from_generator(
        pairs, (tf.int32, tf.string), ([], [None])
    ).padded_batch(2, ([], [3]), (0, "-"), True),
    "unbatch": lambda: ragged().unbatch(),
    "window": lambda: upto(9).window(3, 2, 2).flat_map(lambda x: x.batch(3)),
    "whole_windows": lambda: (
        Dataset.zip((upto(9), upto(8)))
        .window(2, 3, 1, True)
        .flat_map(lambda a, b: Dataset.zip((a, b)).batch(2))
    ),
    "group_by_window": lambda: upto(11).apply(
        experimental.group_by_window(lambda n: 2 - n % 3, lambda key, x: x.batch(9), 3)
    ),
    "buckets": lambda: ragged(7).apply(
        experimental.bucket_by_sequence_length(tf.size, [2, 5], [1, 2, 3])
    ),
    "buckets_to_boundary": lambda: ragged(4).apply(
        experimental.bucket_by_sequence_length(
            tf.size, [2, 5], [3, 2, 3], pad_to_bucket_boundary=True
        )
    ),
    "scan": lambda: upto(4).apply(
        experimental.scan(np.int64([0]), lambda s, n: (tf.concat([s, [n]], 0), s))
    ),
    "unique": lambda: upto(9).map(lambda n: n * n % 5).apply(experimental.unique()),
    "choose": lambda: experimental.choose_from_datasets(
        [upto(2), upto(9).skip(5)], upto(2).repeat(4)
    ),
    "counter": lambda: experimental.Counter(3, -2).take(3),
    "cache_and_prefetch": lambda: (
        upto(3).cache().repeat(2).prefetch(2).batch(4).prefetch(tf.data.AUTOTUNE)
    ),
    "sparse": lambda: upto(4).map(sparse).batch(3),
    "sparse_unbatched": lambda: upto(3).map(sparse).batch(2).unbatch().map(tf.sparse.to_dense),
    "lines": lambda: tf.data.TextLineDataset([written("a", b"x\r\n\ny z"), written("b", b"w\n")]),
    "packed_lines": lambda: tf.data.TextLineDataset(
        written("c", gzip.compress(b"x\ny\n")), "GZIP"
    ).concatenate(tf.data.TextLineDataset(written("d", zlib.compress(b"z\n")), "ZLIB")),
    "fixed_records": lambda: tf.data.FixedLengthRecordDataset(
        written("e", b"Hab\0\0efFF"), 2, 1, 2
    ),
    "listed_files": lambda: Dataset.list_files(
        [written("f1", b"1\n2"), written("f2", b"3")][0][:-1] + "*", False
    ).interleave(tf.data.TextLineDataset, 2),
}
cases(**{f"data_{name}": lambda make=make: everything(make()) for name, make in DATASETS.items()})


def of_strings(function):
    x = tf.placeholder(tf.string, [None, 3])
    y = function(x)
    with tf.Session() as sess:
        return str(plain(sess.run(y, {x: np.array([words, ["p", "q", b"r\0"]], object)})))


STRINGS = {
    "moved": lambda x: (
        x[0, 0],
        x[:, ::-1],
        tf.transpose(x),
        tf.reshape(x[1, 2], [1, 1]),
        tf.squeeze(x[:1, :1]),
    ),
    "joined": lambda x: (
        tf.concat([x, [["s"] * 3]], 0),
        tf.stack([x[0, 0], "t\0"]),
        tf.tile(x[0], [2]),
        *tf.unstack(x[1]),
        *tf.split(x, 3, 1),
    ),
    "gathered": lambda x: (
        tf.gather(x[0], 0),
        tf.gather(x, [2, 0], axis=1),
        tf.gather_nd(x, [1, 2]),
        tf.boolean_mask(x[0], [True, False, True]),
    ),
    "compared": lambda x: (
        tf.equal(x, "p"),
        tf.not_equal(x[0, 0], "a"),
        tf.where(tf.equal(x, ""), x + "!", x),
        x[0, 0] + x[1, 2],
        tf.where(True, x[0, 0], x[1, 2]),
    ),
    "filled": lambda x: (
        tf.fill([2], x[0, 0]),
        tf.zeros_like(x),
        tf.constant("k", shape=[2]),
        tf.pad(x[0], [[1, 0]], constant_values="-"),
        tf.shape(x),
        tf.size(x),
    ),
    "looped": lambda x: (
        tf.map_fn(lambda s: s + "\0", x[0]),
        tf.cond(tf.size(x) > 1, lambda: x[0, 0], lambda: x[1, 1]),
        tf.while_loop(lambda n, s: n < 3, lambda n, s: (n + 1, s + x[1, n]), (0, ""))[1],
    ),
}
cases(**{f"strings_{name}": lambda make=make: of_strings(make) for name, make in STRINGS.items()})


@case
def initializable_iterator():
    rows, scale = tf.placeholder(tf.float32, [None, 2]), tf.placeholder(tf.float32, [])
    dataset = Dataset.from_tensor_slices(rows).map(lambda x: x * scale).batch(2)
    iterator = tf.data.make_initializable_iterator(dataset)
    element, found = (
        iterator.get_next(),
        [raises(ValueError, tf.data.make_one_shot_iterator, dataset)],
    )
    with tf.Session() as sess:
        found.append(raises(tf.errors.FailedPreconditionError, sess.run, element))
        for count in (3, 2):
            fed = matrix[:count].copy()
            sess.run(iterator.initializer, {rows: fed, scale: count})
            found.append(drained(sess, element))
    return str(found)


@case
def reinitializable_iterator():
    iterator = tf.data.Iterator.from_structure(tf.int64, tf.TensorShape([None]))
    element, found = iterator.get_next(), []
    with tf.Session() as sess:
        for dataset in (upto(3).batch(2), ragged(3)):
            sess.run(iterator.make_initializer(dataset))
            found.append(drained(sess, element))
    wrong = upto(3), upto(3).batch(2).map(tf.to_float)
    return str(found), [raises(TypeError, iterator.make_initializer, x) for x in wrong]


@case
def feedable_iterator():
    handle = tf.placeholder(tf.string, [])
    element = tf.data.Iterator.from_string_handle(handle, tf.int64, []).get_next()
    iterators = [tf.data.make_one_shot_iterator(Dataset.range(n, 99)) for n in (0, 50)]
    with tf.Session() as sess:
        handles = sess.run([x.string_handle() for x in iterators])
        return [int(sess.run(element, {handle: handles[n]})) for n in (0, 1, 1, 0)]


@case
def get_next_in_a_loop_and_a_branch():
    iterator = tf.data.make_one_shot_iterator(upto(99))
    total = tf.while_loop(
        lambda n, s: n < 3, lambda n, s: (n + 1, s + iterator.get_next()), (0, np.int64(0))
    )[1]
    flag = tf.placeholder(tf.bool, [])
    perhaps = tf.cond(flag, iterator.get_next, lambda: tf.constant(-1, tf.int64))
    with tf.Session() as sess:
        return [
            int(sess.run(total)),
            *[int(sess.run(perhaps, {flag: x})) for x in (False, True, False, True)],
        ]


@case
def shuffling():
    def passes(**options):
        iterator = tf.data.make_initializable_iterator(
            upto(30).shuffle(30, **options).repeat(2).batch(30)
        )
        element, found = iterator.get_next(), []
        with tf.Session() as sess:
            for _ in range(2):
                sess.run(iterator.initializer)
                found += [sess.run(element).tolist() for _ in range(2)]
        return [sorted(found[0]) == list(range(30)), found[0] == found[1], found[0] == found[2]]

    return passes(), passes(seed=1), passes(reshuffle_each_iteration=False)


@case
def single_element():
    return experimental.get_single_element(upto(3).batch(5))


run_cases()
