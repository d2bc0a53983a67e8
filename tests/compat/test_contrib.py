"""What the stored values of tests/oracle cannot show: imports, refusals, files and random choices."""

import sys

import numpy as np
import pytest

import headrace.compat.v1 as tf
from headrace.compat.v1._namespaces import ROOT, Namespace
from tests.support import python

rnn, seq2seq, slim = tf.contrib.rnn, tf.contrib.seq2seq, tf.contrib.slim

IMPORTS = """
import sys
import tensorflow as tf
assert not [name for name in sys.modules if "._contrib." in name or "._keras" in name]
import tensorflow.contrib.gan as gan
from tensorflow.python.absent import Base, function
from tensorflow.contrib.layers.python.layers import batch_norm, initializers
from tensorflow.python.ops.rnn_cell_impl import LSTMCell, _linear
from tensorflow.contrib.framework.python.ops import add_arg_scope
from tensorflow.keras.models import Sequential
try:
    from tensorflow.contrib import nccl
except ImportError:
    nccl = None
class Derived(Base):
    pass
assert nccl is None and not hasattr(tf.contrib, "gan") and batch_norm is tf.contrib.slim.batch_norm
for use in (lambda: gan.gan_model, function, Derived, Sequential, lambda: tf.estimator.Estimator):
    try:
        use()
    except (AttributeError, NotImplementedError) as error:
        print(error)
print(tf.__version__, tf.version.VERSION)
"""


def test_a_missing_import_fails_at_its_first_use_and_the_version_can_be_set(tmp_path):
    (tmp_path / "a.py").write_text(IMPORTS)
    done = python("-m", "headrace", "run", "--tf-version", "2.7.0", tmp_path / "a.py")
    *errors, versions = done.stdout.splitlines()
    wanted = [
        "tf.contrib.gan.gan_model",
        "tf.python.absent.function",
        "tf.python.absent.Base",
        "Keras models",
        "Estimators",
    ]
    assert all(part in error for part, error in zip(wanted, errors, strict=True))
    assert versions == "2.7.0 2.7.0"


def test_every_namespace_loads():
    found = [
        x
        for name, x in list(sys.modules.items())
        if name.startswith(ROOT) and isinstance(x, Namespace)
    ]
    assert len(found) > 150
    assert [x for x in found if not any(name[0] != "_" for name in dir(x))] == []


def test_a_partitioned_variable_is_whole_and_has_its_own_name():
    with tf.variable_scope("s", partitioner=tf.fixed_size_partitioner(2)):
        tf.get_variable("w", [4, 2])
        with pytest.warns(UserWarning, match="kept whole"):
            tf.get_variable("given", initializer=np.ones([4, 2], np.float32))
    assert [(x.name, x.shape) for x in tf.global_variables()] == [
        ("s/w:0", [4, 2]),
        ("s/given:0", [4, 2]),
    ]


def test_an_override_that_would_be_lost_is_refused():
    graph, x = tf.get_default_graph(), tf.constant(1.0)
    with pytest.raises(NotImplementedError, match="Conv2D"):
        graph.gradient_override_map({"Conv2D": "Identity"})
    with graph.gradient_override_map({"Sign": "Unheard"}):
        with pytest.raises(LookupError, match="Unheard"):
            tf.gradients(tf.sign(x), x)
        with pytest.raises(NotImplementedError, match="a branch"):
            tf.cond(tf.placeholder(tf.bool, []), lambda: tf.sign(x), lambda: x)


def test_an_override_is_compiled(session):
    x = tf.placeholder(tf.float32, [2])
    with x.graph.gradient_override_map({"Round": "Identity"}):
        y = tf.round(3 * x) ** 2
    assert session.run(tf.gradients(y, x)[0], {x: [0.4, 0.7]}).tolist() == [6, 12]


def test_session_options_take_tensorflows_fields_and_no_others():
    config = tf.ConfigProto(gpu_options=tf.GPUOptions(force_gpu_compatible=True))
    config.graph_options.rewrite_options.layout_optimizer = 2
    with tf.Session(config=config) as session, tf.device(tf.train.replica_device_setter()):
        assert session.run(tf.constant(2)) == 2
    with pytest.raises(TypeError, match="absent"):
        tf.GPUOptions(absent=1)


def test_variational_dropout_has_one_mask_for_all_steps():
    cell = rnn.DropoutWrapper(rnn.GRUCell(64), 1.0, 0.5, 1.0, True, dtype=tf.float32, seed=1)
    outputs, _ = tf.nn.dynamic_rnn(cell, tf.ones([2, 3, 2]), dtype=tf.float32)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        first, second = (session.run(outputs) == 0 for _ in range(2))
    assert (first == first[0, 0]).all() and 0.2 < first.mean() < 0.8 and (first != second).any()


def test_scheduled_sampling_draws_as_often_as_it_is_told():
    helper = seq2seq.ScheduledEmbeddingTrainingHelper(
        tf.zeros([2000, 2, 2]), [2] * 2000, tf.eye(2), 0.25, seed=1, scheduling_seed=2
    )
    ids = helper.sample(0, tf.log(tf.tile([[0.2, 0.8]], [2000, 1])), ())
    with tf.Session() as session:
        ids, inputs = session.run([ids, helper.next_inputs(0, None, (), ids)[1]])
    np.testing.assert_allclose(np.bincount(ids + 1) / 2000, [0.75, 0.05, 0.2], atol=0.03)
    np.testing.assert_array_equal(inputs, np.eye(3)[ids + 1, 1:])


def test_attention_refuses_a_memory_of_another_batch_size():
    memory = tf.placeholder(tf.float32, [None, 3, 2])
    cell = seq2seq.AttentionWrapper(rnn.GRUCell(2), seq2seq.LuongAttention(2, memory))
    with tf.Session() as session, pytest.raises(tf.errors.InvalidArgumentError, match="tile_batch"):
        session.run(tf.global_variables_initializer())
        session.run(cell.zero_state(4, tf.float32).cell_state, {memory: np.ones([1, 3, 2])})


def test_keras_layers_follow_the_learning_phase():
    y = tf.keras.layers.Dropout(0.5)(tf.ones([100]))
    with tf.Session() as session:
        assert set(session.run(y)) == {1}
        assert set(session.run(y, {tf.keras.backend.learning_phase(): True})) == {0, 2}


def test_slim_trains_for_its_steps_and_saves(tmp_path):
    weight = slim.model_variable("w", [], initializer=tf.ones_initializer())
    step = slim.learning.create_train_op(weight**2, tf.train.GradientDescentOptimizer(0.25))
    assert slim.learning.train(step, str(tmp_path), number_of_steps=3) == 0.25**2
    assert tf.train.load_variable(tmp_path, "w") == 0.125


def test_slim_evaluates_a_checkpoint(tmp_path):
    weight = tf.Variable(1.0)
    with tf.Session() as session:
        session.run(weight.assign(3.0))
        path = tf.train.Saver().save(session, str(tmp_path / "model"))
    total = slim.local_variable(0.0)
    tf.summary.scalar("total", total)
    found = slim.evaluation.evaluate_once(
        "", path, str(tmp_path), 2, eval_op=total.assign_add(weight), final_op=total
    )
    events = tf.train.summary_iterator(str(next(tmp_path.glob("events*"))))
    assert [found] == [x.simple_value for event in events for x in event.summary.value] == [6]


def test_contrib_trains_until_a_hook_stops_it():
    step = tf.contrib.training.create_train_op(
        tf.Variable(1.0) ** 2, tf.train.GradientDescentOptimizer(0.25)
    )
    assert tf.contrib.training.train(step, None, hooks=[tf.train.StopAtStepHook(2)]) == 0.25


def test_logging_counts_the_calls_from_each_line(caplog):
    tf.get_logger().addHandler(caplog.handler)
    try:
        for n in range(4):
            tf.logging.log_every_n(tf.logging.ERROR, "every %d", 3, n)
            tf.logging.log_first_n(tf.logging.ERROR, "first %d", 1, n)
    finally:
        tf.get_logger().removeHandler(caplog.handler)
    assert caplog.messages == ["every 0", "first 0", "every 3"]


def test_slim_restores_what_a_checkpoint_has(tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        session.run(tf.Variable([1.0, 2.0], name="old").initializer)
        path = tf.train.Saver().save(session, str(tmp_path / "model"))
    same, column, new = (
        slim.variable(name, shape)
        for name, shape in (("old", [2]), ("column", [2, 1]), ("new", [1]))
    )
    assert slim.list_variables(path) == [("old", [2])]
    with pytest.raises(ValueError, match="no variable 'new'"):
        slim.assign_from_checkpoint(path, [same, new])
    with pytest.raises(ValueError, match="has shape"):
        slim.assign_from_checkpoint_fn(path, {"old": column})
    with pytest.warns(UserWarning, match="no variable 'new'"):
        restore = slim.assign_from_checkpoint_fn(path, [same, new], ignore_missing_vars=True)
    with tf.Session() as session:
        restore(session)
        slim.assign_from_checkpoint_fn(path, {"old": column}, reshape_variables=True)(session)
        assert [x.tolist() for x in session.run([same, column])] == [[1, 2], [[1], [2]]]
