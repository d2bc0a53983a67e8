"""Exported models pass ONNX's checker, and give our results in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace as hr
from headrace._src.graph.primitive import OPS
from headrace.onnx import _export
from tests.support import assert_same, floats, open_session
from tests.support.cases import build, examples, operand_values
from tests.support.models import cnn, lstm, mlp, pinn

EXPORTED = {*_export.TRANSLATIONS, *_export.REWRITES}
ONLY_IN_GRADIENTS = {"Conv2DBackpropFilter", "LastOccurrence", "WindowsGrad"}


@pytest.fixture
def check(tmp_path):
    def exported(outputs, *feeds):
        session, path = open_session("numpy"), tmp_path / "model.onnx"
        session.run(hr.global_variables_initializer())
        hr.onnx.export(path, list(feeds[0]), outputs, session)
        onnx.checker.check_model(path, full_check=True)
        runtime = onnxruntime.InferenceSession(path)
        for feed in feeds:
            found = runtime.run(
                None, {x.op.name: np.asarray(v, x.dtype.numpy) for x, v in feed.items()}
            )
            for actual, wanted in zip(found, session.run(outputs, feed), strict=True):
                assert_same(actual, np.asarray(wanted))

    return exported


def is_exported(primitive, case):
    """Runtimes have their own ways with NaN and empty tensors."""
    values = operand_values(case, case.dtypes[0])
    is_special = primitive.type in {"Assert", "Cast", "Philox", *ONLY_IN_GRADIENTS}
    is_late_axis = primitive.type == "GatherGrad" and primitive.axis
    return all(x.size and (x == x).all() for x in values) and not is_special and not is_late_axis


@examples(is_exported)
def test_an_op(primitive, case, check):
    dtype = next((x for x in (hr.float32, hr.int32, hr.uint32) if x in case.dtypes), case.dtypes[0])
    outputs, feeds = build(primitive, operand_values(case, dtype))
    if primitive.saved_name in EXPORTED:
        check(outputs, feeds)
    else:
        with pytest.raises(hr.errors.UnimplementedError, match=primitive.type):
            check(outputs, feeds)


def test_every_translation_is_of_a_registered_op():
    assert EXPORTED - OPS.keys() == set()


@pytest.mark.parametrize("dtype", [hr.int32, hr.int64, hr.uint32])
def test_integer_division_at_the_ends_of_the_range(dtype, check):
    a, b = hr.placeholder(dtype, [None, 1]), hr.placeholder(dtype, [None])
    values = [x for x in (dtype.min, -7, -3, -1, 1, 3, 7, dtype.max) if x and x >= dtype.min]
    check([a // b, a % b], {a: np.array(values)[:, None], b: values})


def test_edges_that_onnx_leaves_open_or_defines_otherwise(check):
    x, step = floats([None]), hr.placeholder(hr.int32, [])
    outputs = [hr.cast(x, dtype) for dtype in (hr.uint8, hr.int8, hr.int32, hr.int64, hr.uint32)]
    outputs += [x[-5::-1], x[-5::step], x[-2::step], hr.range(0.0, x[0], 0.1)]
    outputs += [hr.reduce_mean(hr.boolean_mask(x, x < -1e6))]
    check(
        outputs,
        {x: [0.3, -3.5, 300], step: -1},
        {x: [1.1, 2.0**31, 1e30], step: 1},
        {x: [0, np.nan, np.inf, -np.inf, 255.5, 7], step: -2},
    )


@pytest.mark.parametrize("model", [mlp, cnn, lstm, pinn])
def test_a_model_with_a_dynamic_batch(model, check):
    loss, feeds = model()
    hr.train.AdamOptimizer().minimize(loss)
    batch = feeds(np.random.default_rng(0))
    check([loss], batch, {x: value[:2] for x, value in batch.items()})


def test_branches_loops_functions_and_recurrence(check):
    x, n = floats([None, None, 2]), hr.placeholder(hr.int32, [])
    w = hr.Variable(np.float32([[1, 2], [0, -1]]))
    y = hr.nn.dynamic_rnn(hr.nn.rnn_cell.LSTMCell(2), x, [n, 1], dtype=hr.float32)[0]
    step = hr.function(lambda h: hr.cond(hr.reduce_sum(h) > 0, lambda: h @ w, lambda: h + 1))
    z = hr.while_loop(lambda i, h: i < n, lambda i, h: (i + 1, step(h)), [0, y])[1]
    random = np.random.default_rng(0)
    check(
        [y, z, z[..., ::-n, None, -1]], *[{x: random.normal(size=(2, t, 2)), n: t} for t in (3, 5)]
    )


def test_scans_and_their_gradients(check):
    x = floats([None, 3, 2])
    y = hr.nn.dynamic_rnn(hr.nn.rnn_cell.BasicRNNCell(2), x, dtype=hr.float32)[0]
    sums = hr.scan(lambda a, row: hr.sin(a) + row, x[0], 0.0)
    nested = hr.map_fn(lambda rows: hr.foldr(lambda a, b: hr.tanh(a * b), rows), x)
    outputs = [y, sums, nested, hr.map_fn(hr.negative, x)]
    slopes = [hr.gradients(output, x)[0] for output in outputs]
    curves = [hr.gradients(hr.square(slope), x)[0] for slope in slopes[:3]]
    check(outputs + slopes + curves, {x: np.random.default_rng(0).normal(size=(2, 3, 2))})


def test_layers_with_a_training_flag_that_defaults_to_off(check):
    x, training = floats([None, None, None, 2]), hr.placeholder_with_default(False, [])
    y = hr.layers.batch_normalization(hr.layers.conv2d(x, 3, 3, 2, "same"), training=training)
    y = hr.layers.dropout(hr.layers.conv2d_transpose(y, 2, 3, 2, "same"), training=training)
    y = hr.nn.avg_pool(hr.nn.max_pool(y, 3, 2, "SAME"), 2, 1, "SAME")
    check([y], *[{x: np.random.default_rng(0).normal(size=(2, n, 6, 2))} for n in (5, 8)])


def test_weights_past_the_size_limit_go_beside_the_file(check, monkeypatch, tmp_path):
    monkeypatch.setattr(_export, "MOST_BYTES", 1000)
    x = floats([1, 30])
    check([hr.layers.dense(hr.layers.dense(x, 30), 30)], {x: np.ones((1, 30))})
    assert [path.stat().st_size for path in tmp_path.glob("*.data")] == [2 * 30 * 30 * 4]


def test_what_cannot_be_exported_is_named_at_once(tmp_path):
    x, session, path = floats([2]), open_session("numpy"), tmp_path / "model.onnx"
    w = hr.Variable([1.0, 2.0])
    session.run(w.initializer)
    y = hr.ensure_shape(hr.py_func(np.sin, [x], hr.float32), [2]) + w.assign(x)
    with pytest.raises(hr.errors.UnimplementedError, match=r"PyFunc; AssignVariableOp"):
        hr.onnx.export(path, x, y, session)
    pytest.raises(ValueError, hr.onnx.export, path, z := floats(), z * 2).match("known rank")
    assert not path.exists()


def test_strings_are_refused(tmp_path):
    x = hr.placeholder(hr.string, [2], "words")
    with pytest.raises(hr.errors.UnimplementedError, match="string 'words:0'"):
        hr.onnx.export(tmp_path / "model.onnx", [x], [hr.equal(x, "a")])
