"""Graphs, sessions, variables and their names, control flow, and random ops."""

import os
import tempfile
import threading

import numpy as np
import tensorflow.compat.v1 as tf
from table import (
    batch,
    case,
    cases,
    fed,
    feeds,
    names,
    raises,
    run_cases,
    started,
    x,
)

tf.disable_v2_behavior()


def spread(tensor, mean, deviation):
    """What can be asked of any engine's random numbers: their type, moments and freshness."""
    with tf.Session() as sess:
        first, second = sess.run(tensor, feeds), sess.run(tensor, feeds)
    near = max(abs(first.mean() - mean), abs(first.std() - deviation)) < 0.1 * deviation
    static = tensor.shape.as_list()
    return str(first.dtype), first.shape, static, bool(near), bool((first != second).any())


def initial(initializer, mean, deviation):
    variable = tf.get_variable("v", [40, 120], initializer=initializer)
    with tf.Session() as sess:
        sess.run(variable.initializer)
        value = sess.run(variable)
    return bool(max(abs(value.mean() - mean), abs(value.std() - deviation)) < 0.08 * deviation)


def state(value, **options):
    return tf.Variable(value, trainable=False, **options)


def written(write, *arguments):
    variable = state(np.float32([[1, 2], [3, 4], [5, 6]]))
    with started() as sess:
        return sess.run(write(variable, *arguments), feeds), sess.run(variable)


cases(
    random_normal=lambda: spread(tf.random_normal([fed(2500), 2], mean=1, stddev=2), 1, 2),
    truncated_normal=lambda: spread(tf.truncated_normal([5000], stddev=0.1), 0, 0.088),
    random_uniform=lambda: spread(tf.random_uniform([5000], minval=-1, maxval=3), 1, 1.155),
    random_integers=lambda: spread(tf.random_uniform([5000], 0, 2, dtype=tf.int32), 0.5, 0.5),
    multinomial=lambda: spread(tf.multinomial(tf.log([[1.0, 4.0]]), 5000), 0.8, 0.4),
    multinomial_dtype=lambda: tf.multinomial(fed([[0.0, 99.0]]), 2, output_dtype=tf.int32),
    dropout=lambda: spread(tf.nn.dropout(tf.ones([5000]), 0.8), 1, 0.5),
    dropout_keep_prob=lambda: spread(tf.nn.dropout(tf.ones([5000]), keep_prob=fed(0.8)), 1, 0.5),
    dropout_rate=lambda: spread(tf.nn.dropout(tf.ones([5000]), rate=0.2), 1, 0.5),
    layers_dropout=lambda: spread(tf.layers.dropout(tf.ones([5000]), 0.2, training=True), 1, 0.5),
    normal_sample=lambda: spread(tf.distributions.Normal([1.0], 2.0).sample(5000), 1, 2),
    bernoulli_sample=lambda: spread(tf.distributions.Bernoulli(probs=0.8).sample(5000), 0.8, 0.4),
    categorical_sample=lambda: spread(
        tf.distributions.Categorical(probs=[[0.2, 0.8]]).sample(5000), 0.8, 0.4
    ),
    default_initializer=lambda: initial(None, 0, 0.1118),
    glorot_uniform_initializer=lambda: initial(tf.glorot_uniform_initializer(), 0, 0.1118),
    random_normal_initializer=lambda: initial(tf.random_normal_initializer(1, 0.3), 1, 0.3),
    truncated_initializer=lambda: initial(tf.truncated_normal_initializer(stddev=2), 0, 1.76),
    uniform_initializer=lambda: initial(tf.random_uniform_initializer(-1, 3), 1, 1.155),
    variance_scaling_initializer=lambda: initial(tf.variance_scaling_initializer(2.0), 0, 0.2236),
    assign=lambda: written(tf.assign, x(3, 2)),
    assign_add=lambda: written(tf.assign_add, x(3, 2)),
    assign_sub=lambda: written(tf.assign_sub, np.ones((3, 2))),
    assign_method=lambda: written(lambda v: v.assign(v * 2)),
    assign_add_method=lambda: written(lambda v: v.assign_add(v[::-1])),
    assign_wrong_shape=lambda: raises(ValueError, tf.assign, state([1.0]), [1.0, 2.0]),
    scatter_add=lambda: written(tf.scatter_add, fed([2, 0, 2]), x(3, 2)),
    scatter_sub=lambda: written(tf.scatter_sub, [[1], [1]], x(2, 1, 2)),
    scatter_update=lambda: written(tf.scatter_update, fed([2, 0]), x(2, 2)),
    scatter_update_one=lambda: written(tf.scatter_update, 1, [7.0, 8.0]),
    variable_types=lambda: [state(v) for v in (1, 1.0, True, np.ones(2), tf.zeros([2], tf.int64))],
    variable_operators=lambda: (2 * tf.Variable([0.0, 0.0]) ** 2, tf.Variable(tf.eye(2))[1, ::-1]),
    variable_from_variable=lambda: state(state([1.0, 2.0]).initialized_value() * 2),
    while_loop=lambda: tf.while_loop(
        lambda i, a: i < 3, lambda i, a: (i + 1, tf.sin(a)), [0, x(2)]
    ),
    while_loop_never=lambda: tf.while_loop(lambda i, a: i < 0, lambda i, a: (i, a * 2), [0, x(2)]),
    scan=lambda: tf.scan(lambda total, row: tf.tanh(total) * row, batch(3, 2)),
    scan_initializer=lambda: tf.scan(lambda total, row: 0.9 * total + row, x(3), x(), reverse=True),
    scan_nested=lambda: tf.scan(
        lambda s, e: (s[0] + e[0], s[1] * e[1]), (x(3), x(3, 2)), initializer=(0.0, tf.ones([2]))
    ),
    map_fn=lambda: tf.map_fn(lambda row: row * tf.reduce_sum(row), batch(3, 2)),
    map_fn_dtype=lambda: tf.map_fn(lambda e: e[0][e[1]], (x(2, 3), fed([2, 0])), dtype=tf.float32),
    py_func=lambda: tf.py_func(
        lambda a: (a * 2, a.argmax()), [fed([1.0, 2.0])], [tf.float32, tf.int64]
    ),
    placeholder_with_default=lambda: tf.placeholder_with_default(x(2, 2), [None, 2]) * 2,
)


@case
def set_random_seed():
    def draws(seed):
        with tf.Graph().as_default(), tf.Session() as sess:
            tf.set_random_seed(seed)
            draw = tf.random_normal([3])
            return [sess.run(draw).tolist() for _ in range(2)]

    return draws(1) == draws(1), draws(1) == draws(2), draws(1)[0] == draws(1)[1]


@case
def constant_initializers():
    starts = [tf.constant_initializer(2), tf.constant_initializer([1, 2]), tf.zeros_initializer()]
    starts += [tf.ones_initializer, lambda shape, dtype, partition_info=None: tf.fill(shape, 3.0)]
    made = [tf.get_variable(f"v{i}", [2], None, s, trainable=False) for i, s in enumerate(starts)]
    return made, tf.get_variable("array", initializer=np.arange(2.0), trainable=False)


@case
def variable_names():
    tf.Variable(0.0), tf.Variable(0.0), tf.Variable(0.0, name="a"), tf.Variable(0.0, name="a")
    for _ in range(2):
        with tf.name_scope("n") as scope:
            tf.Variable(0.0)
    with tf.name_scope(scope), tf.variable_scope("s"):
        tf.Variable(0.0, name="b"), tf.get_variable("b", [])
    with tf.variable_scope("s"):
        tf.Variable(0.0, name="c"), tf.get_variable("d", [])
    return scope


@case
def variable_scope_reuse():
    with tf.variable_scope("a") as outer, tf.variable_scope("b"):
        v = tf.get_variable("v", [2])
        twice = raises(ValueError, tf.get_variable, "v", [2])
    with tf.variable_scope("other"), tf.variable_scope(outer, reuse=True), tf.variable_scope("b"):
        same, scope = tf.get_variable("v") is v, tf.get_variable_scope()
        refused = [raises(ValueError, tf.get_variable, *a) for a in (("w", [2]), ("v", [3]))]
    return twice, same, refused, scope.name, scope.reuse


@case
def reuse_variables():
    with tf.variable_scope("a") as scope:
        v = tf.get_variable("v", [2])
        scope.reuse_variables()
        return tf.get_variable("v") is v


@case
def auto_reuse():
    for name in ("v", "v", "w"):
        with tf.variable_scope("a", reuse=tf.AUTO_REUSE):
            tf.get_variable(name, [1])


@case
def variable_scope_defaults():
    for _ in range(2):
        with tf.variable_scope(None, default_name="block", initializer=tf.constant_initializer(3)):
            v = tf.get_variable("v", [2], trainable=False)
    return v


@case
def custom_getter():
    seen = []

    def doubled(getter, name, *args, **kwargs):
        seen.append(name)
        return 2 * getter(name, *args, **kwargs)

    with tf.variable_scope("a", custom_getter=doubled), tf.variable_scope("b"):
        return tf.get_variable("v", [2]), tf.layers.dense(x(1, 2), 1), seen


@case
def collections():
    keys = tf.GraphKeys
    for scope in ("net", "net_2", "other"):
        with tf.variable_scope(scope):
            tf.get_variable("w", [1], collections=["mine", keys.GLOBAL_VARIABLES])
            tf.add_to_collection("mine", tf.get_variable("n", [], tf.int32, trainable=False))
    return {
        "prefix": names(tf.get_collection(keys.TRAINABLE_VARIABLES, scope="net")),
        "pattern": names(tf.get_collection(keys.GLOBAL_VARIABLES, ".*r/")),
        "mine": names(tf.get_collection("mine")),
        "scoped": names(tf.trainable_variables("net/") + tf.global_variables(scope="other")),
        "keys": (keys.GLOBAL_VARIABLES, keys.TRAINABLE_VARIABLES, keys.UPDATE_OPS),
    }


@case
def tensor_names():
    a = tf.placeholder(tf.float32, [2], name="a")
    with tf.name_scope("outer"):
        made = [tf.add(a, a, name="sum"), tf.add(a, a, name="sum"), tf.nn.softmax(a, name="p")]
    graph = tf.get_default_graph()
    found = graph.get_tensor_by_name("outer/sum_1:0"), graph.get_operation_by_name("outer/p")
    missing = raises(KeyError, graph.get_tensor_by_name, "b:0")
    value = tf.Session().run("outer/sum:0", {"a:0": [1, 2]})
    return names(made), a.op.name, found[0] is made[1], found[1].name, missing, value


@case
def default_graph_and_session():
    outer, graph = tf.get_default_graph(), tf.Graph()
    with graph.as_default(), tf.device("/cpu:0"):
        a = tf.constant(2) + 1
    config = tf.ConfigProto(allow_soft_placement=True, log_device_placement=False)
    config.gpu_options.allow_growth = True
    sess = tf.Session(graph=graph, config=config)
    with sess.as_default():
        current = tf.get_default_session() is sess
        return a.eval(), current, sess.graph is a.graph, tf.get_default_graph() is outer


@case
def reset_default_graph():
    def reset():
        before = tf.get_default_graph()
        tf.Variable(1.0)
        tf.reset_default_graph()
        seen.extend([tf.get_default_graph() is before, len(tf.global_variables())])

    # A new thread is outside the `as_default` block that each case runs in.
    seen, thread = [], threading.Thread(target=reset)
    thread.start()
    thread.join()
    return seen


@case
def interactive_session():
    sess, v = tf.InteractiveSession(), state(2.0)
    v.initializer.run()
    values = v.eval(), (v * x(2)).eval(feed_dict=feeds)
    sess.close()
    return values


@case
def nested_fetches():
    a, v = x(2), state(3)
    fetches = {"a": [a, (v,)], "ops": [tf.no_op(), tf.group(a * 2, v)]}
    return started().run(fetches, feeds)


@case
def feed_any_tensor():
    middle = tf.placeholder(tf.float32, [None]) * 2
    default = tf.placeholder_with_default(1.0, [])
    feeds.update({middle: [1, 2], default: 3})
    return middle + default


@case
def feed_any_rank():
    a = tf.placeholder("float")
    doubled, sess = a * 2, tf.Session()
    return [sess.run(doubled, {a: value}) for value in (1, [1, 2], np.ones((1, 2)))]


@case
def run_errors():
    a, v, sess = tf.placeholder(tf.float32, [None]), state(1.0), tf.Session()
    return (
        raises(tf.errors.InvalidArgumentError, sess.run, a + 1),
        raises(ValueError, sess.run, a + 1, {a: [[1.0]]}),
        raises(tf.errors.FailedPreconditionError, sess.run, v + 1),
        raises(tf.errors.InvalidArgumentError, sess.run, tf.reshape(a, [2]), {a: [1.0]}),
        raises(tf.errors.OpError, sess.run, tf.gather(a, 3), {a: [1.0]}),
        raises(TypeError, bool, a > 0),
    )


@case
def control_dependencies():
    a, b = state(1.0), state(0.0)
    with tf.control_dependencies([tf.assign_add(a, 1.0)]):
        copy = tf.assign(b, a * 10)
    sess = started()
    return [sess.run(copy) for _ in range(2)]


@case
def cond():
    a = x(2)
    return [tf.cond(fed(p), lambda: a * a, lambda: -a) for p in (True, False)]


@case
def cond_with_assign():
    v, go = state(0), tf.placeholder(tf.bool)
    step = tf.cond(go, true_fn=lambda: tf.assign_add(v, 1), false_fn=lambda: tf.identity(v))
    sess = started()
    return [sess.run(step, {go: value}) for value in (True, False, True)]


@case
def while_loop_growing():
    def body(i, a):
        return i + 1, tf.concat([a, a[-1:] * 2], 0)

    shapes = [tf.TensorShape([]), tf.TensorShape([None])]
    return tf.while_loop(lambda i, a: i < 3, body, [0, fed([1.0])], shape_invariants=shapes)


@case
def coordinator():
    count, coord = state(0), tf.train.Coordinator()
    step, sess = tf.assign_add(count, 1, use_locking=True), started()
    threads = [threading.Thread(target=sess.run, args=[step]) for _ in range(3)]
    for thread in threads:
        thread.start()
    before = coord.should_stop()
    coord.join(threads)
    coord.request_stop()
    return before, coord.should_stop(), sess.run(count)


@case
def saver():
    v, step = state([1.0, 2.0], name="v"), state(7, name="step")
    saver, sess = tf.train.Saver(max_to_keep=2), started()
    with tempfile.TemporaryDirectory() as folder:
        empty = tf.train.latest_checkpoint(folder), tf.train.get_checkpoint_state(folder)
        for number in (1, 2, step):
            sess.run(v.assign(v * 2))
            path = saver.save(sess, f"{folder}/model", global_step=number, write_meta_graph=False)
        found = tf.train.get_checkpoint_state(folder)
        paths = [path, tf.train.latest_checkpoint(folder), found.model_checkpoint_path]
        paths += found.all_model_checkpoint_paths
        saver.restore(sess, paths[-2])
        other = state([0.0, 0.0], name="other")
        tf.train.Saver({"v": other}).restore(sess, path)
        missing = raises(tf.errors.NotFoundError, tf.train.Saver([other]).restore, sess, path)
    return empty, [os.path.basename(p) for p in paths], sess.run([v, other]), missing


@case
def summaries():
    nothing, a = tf.summary.merge_all(), x(4)
    made = [tf.summary.scalar("mean", tf.reduce_mean(a)), tf.summary.histogram("a", a)]
    with tempfile.TemporaryDirectory() as folder, tf.Session() as sess:
        writer = tf.summary.FileWriter(folder, graph=sess.graph)
        for step, summary in enumerate([tf.summary.merge_all(), tf.summary.merge(made[:1])]):
            writer.add_summary(sess.run(summary, feeds), global_step=step)
        writer.close()
        return nothing, [name.startswith("events.out.tfevents.") for name in os.listdir(folder)]


@case
def flags_and_logging():
    tf.flags.DEFINE_integer("count", 1, "")
    tf.flags.DEFINE_float("rate", 0.5, "")
    tf.app.flags.DEFINE_string("title", "none", "")
    tf.app.flags.DEFINE_boolean("fast", True, "")
    flags, seen = tf.flags.FLAGS, []

    def main(argv):
        seen.extend([flags.count, flags.rate, flags.title, flags.fast, argv[1:]])

    ended = raises(SystemExit, tf.app.run, main, ["script", "--count=3", "--nofast", "rest"])
    tf.logging.set_verbosity(tf.logging.ERROR)
    return seen, ended, tf.logging.INFO, tf.logging.get_verbosity()


run_cases()
