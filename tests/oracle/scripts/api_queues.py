"""Queues, readers, and the sessions that manage them."""

import os
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf
from table import case, cases, raises, run_cases

tf.disable_v2_behavior()
folder = tempfile.TemporaryDirectory()
matrix = np.arange(10, dtype="f").reshape(5, 2)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, tuple | list):
        return [plain(x) for x in value]
    return str(np.asarray(value).tolist()).replace(folder.name, "")


def shapes(nest):
    return str(
        [x.shape.as_list() if x.shape.ndims is not None else None for x in tf.nest.flatten(nest)]
    )


def written(name, content):
    with open(path := os.path.join(folder.name, name), "wb") as file:
        file.write(content)
    return path


def drained(fetches, order=list):
    found, coord = [], tf.train.Coordinator()
    with tf.Session() as sess:
        sess.run(tf.local_variables_initializer())
        threads = tf.train.start_queue_runners(sess, coord)
        try:
            while len(found) < 12:
                found.append(plain(sess.run(fetches)))
        except tf.errors.OutOfRangeError:
            found.append("end")
        coord.request_stop()
        coord.join(threads)
    return str(order(found))


def rows(epochs=1):
    return tf.train.slice_input_producer([matrix, list("abcde")], epochs, False)


def counts(limit=4):
    return tf.train.range_input_producer(limit, 1, False).dequeue()


def files(*contents):
    return tf.train.string_input_producer(
        [written(f"f{n}", x) for n, x in enumerate(contents)], 1, False
    )


def sparse(n):
    n = tf.cast(n, tf.int64)
    return tf.SparseTensor(tf.reshape(tf.range(n), [-1, 1]), tf.range(n), [n])


PIPELINES = {
    "slices": lambda: rows(2),
    "endless": lambda: tf.train.string_input_producer(["a", "b"], shuffle=False).dequeue_many(3),
    "batch": lambda: tf.train.batch(rows(), 2),
    "smaller_final_batch": lambda: tf.train.batch(
        {"x": rows()[0]}, 2, allow_smaller_final_batch=True
    ),
    "many": lambda: tf.train.batch(
        [tf.train.limit_epochs(tf.constant(matrix), 2)], 4, capacity=3, enqueue_many=True
    ),
    "padded": lambda: tf.train.batch([tf.range(counts())], 2, dynamic_pad=True),
    "sparse": lambda: tf.train.batch([sparse(counts()), 1], 2, allow_smaller_final_batch=True),
    "kept": lambda: (lambda n: tf.train.maybe_batch([n], n > 1, 2))(counts(6)),
    "whole_files": lambda: tf.WholeFileReader().read(files(b"one", b"two\n")),
    "lines": lambda: tf.TextLineReader(1).read(files(b"head\r\nx\r\ny", b"head\n", b"head\nz\n")),
    "several_lines": lambda: tf.TextLineReader().read_up_to(files(b"a\nb\nc\n"), 2),
    "fixed_records": lambda: tf.FixedLengthRecordReader(2, 1).read(files(b"Habcd")),
}
cases(
    **{
        f"queued_{name}": lambda make=make: (lambda x: (shapes(x), drained(x)))(make())
        for name, make in PIPELINES.items()
    }
)


@case
def shuffled_batches_hold_each_row_once():
    batch = tf.train.shuffle_batch([counts(9)], 1, 8, 4, num_threads=2)
    return shapes(batch), drained(batch, sorted)


@case
def a_queue_by_hand():
    queue = tf.FIFOQueue(4, [tf.int32, tf.string], [[], []], ["n", "s"])
    put, take = queue.enqueue_many({"n": [1, 2, 3], "s": list("abc")}), queue.dequeue_many(2)
    with tf.Session() as sess:
        sess.run(put)
        found = [sess.run(x) for x in (queue.size(), take, queue.is_closed())]
        sess.run(queue.close())
        failures = (
            raises(tf.errors.CancelledError, sess.run, put),
            raises(tf.errors.OutOfRangeError, sess.run, take),
        )
        return str(plain([*found, sess.run(queue.dequeue_up_to(2))])), failures


@case
def a_run_that_takes_and_puts():
    queue = tf.FIFOQueue(2, tf.float32)
    step = queue.enqueue(queue.dequeue() + 1)
    with tf.Session() as sess:
        sess.run(queue.enqueue(0.0))
        for _ in range(5):
            sess.run(step)
        return float(sess.run(queue.dequeue()))


@case
def priorities():
    queue = tf.PriorityQueue(9, [tf.string], [[]])
    with tf.Session() as sess:
        sess.run(queue.enqueue_many([np.int64([3, 1, 2]), list("cab")]))
        return str(plain(sess.run(queue.dequeue_many(3))))


def model():
    weight, step = tf.Variable(0.0), tf.train.get_or_create_global_step()
    tf.summary.scalar("weight", weight)
    loss = tf.square(weight - tf.cast(counts(8), tf.float32))
    return weight, loss, tf.train.GradientDescentOptimizer(0.25).minimize(loss, step)


class Recorder(tf.train.SessionRunHook):
    def __init__(self, loss):
        self.loss, self.seen = loss, []

    def before_run(self, run_context):
        return tf.train.SessionRunArgs(self.loss)

    def after_run(self, run_context, run_values):
        self.seen.append(float(run_values.results))

    def end(self, session):
        self.seen.append(-1.0)


def checkpoints(where):
    return [
        os.path.basename(x) for x in tf.train.get_checkpoint_state(where).all_model_checkpoint_paths
    ]


@case
def monitored_training_resumes():
    found, where = [], os.path.join(folder.name, "monitored")
    for steps in (3, 99):
        with tf.Graph().as_default():
            _, loss, train = model()
            hooks = [
                Recorder(loss),
                tf.train.StopAtStepHook(steps),
                tf.train.NanTensorHook(loss),
                tf.train.LoggingTensorHook([loss], 2),
            ]
            with tf.train.MonitoredTrainingSession(
                checkpoint_dir=where, hooks=hooks, save_checkpoint_steps=50
            ) as sess:
                while not sess.should_stop():
                    sess.run(train)
            found += [hooks[0].seen, checkpoints(where)[-1]]
    return found


@case
def a_supervisor_restores():
    found, where = [], os.path.join(folder.name, "supervised")
    for _ in range(2):
        with tf.Graph().as_default():
            weight, _, train = model()
            supervisor = tf.train.Supervisor(logdir=where, save_model_secs=0, summary_op=None)
            with supervisor.managed_session() as sess:
                for _ in range(3):
                    sess.run(train)
                supervisor.saver.save(sess, supervisor.save_path, supervisor.global_step)
                found += [float(sess.run(weight)), checkpoints(where)[-1]]
    return found


@case
def a_threads_error_comes_out():
    line = tf.TextLineReader().read(
        tf.train.string_input_producer([os.path.join(folder.name, "none")])
    )[1]
    batch = tf.train.batch([line], 2)

    def read():
        with tf.train.MonitoredSession() as sess:
            sess.run(batch)

    return raises(tf.errors.NotFoundError, read)


run_cases()
