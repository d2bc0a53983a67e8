"""Exported models pass ONNX's checker, and give our results in ONNX Runtime."""

import ctypes
import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import headrace as hr
from headrace._src.graph.primitive import OPS
from headrace._src.shape import dtypes
from headrace.onnx import _export
from tests.io.support import nested_branches
from tests.support import assert_same, floats, open_session
from tests.support.cases import build, dtypes_of, examples, operand_values
from tests.support.models import cnn, lstm, mlp, pinn

EXPORTED = {*_export.TRANSLATIONS, *_export.REWRITES}
ONLY_IN_GRADIENTS = {"Conv2DBackpropFilter", "LastOccurrence", "WindowsGrad"}


def to_runtime(array):
    """Its `run` has no way to take or give bfloat16."""
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, code)


def from_runtime(value):
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, hr.bfloat16.numpy).reshape(value.shape())


@pytest.fixture
def check(tmp_path):
    def exported(outputs, *feeds):
        session, path = open_session("numpy"), tmp_path / "model.onnx"
        session.run(hr.global_variables_initializer())
        hr.onnx.export(path, list(feeds[0]), outputs, session)
        onnx.checker.check_model(path, full_check=True)
        runtime = onnxruntime.InferenceSession(path)
        for feed in feeds:
            arrays = {x.op.name: np.asarray(v, x.dtype.numpy, order="C") for x, v in feed.items()}
            found = runtime.run_with_ort_values(None, {k: to_runtime(x) for k, x in arrays.items()})
            for actual, wanted in zip(found, session.run(outputs, feed), strict=True):
                assert_same(from_runtime(actual), np.asarray(wanted))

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
    assert [path.stat().st_size for path in tmp_path.glob("*.data")] == [4096 + 30 * 30 * 4]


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


def test_an_export_deletes_the_external_data_that_it_replaces(check, monkeypatch, tmp_path):
    x, other = floats([1, 30]), tmp_path / "model.onnx.0123abcd.data"
    other.write_bytes(b"of a model that has been renamed")
    for limit, count in [(1000, 2), (1000, 2), (10**6, 1)]:
        monkeypatch.setattr(_export, "MOST_BYTES", limit)
        check([hr.layers.dense(x, 30)], {x: np.ones((1, 30))})
        assert other.exists() and len(list(tmp_path.glob("*.data"))) == count


def test_dtypes_that_an_onnx_op_lacks_are_cast_around_it(check):
    x = hr.placeholder(hr.uint8, [None])
    inside = hr.cond(x[0] > 0, lambda: hr.reduce_sum(x), lambda: hr.reduce_prod(x))
    check([hr.reduce_sum(x), hr.cumsum(x), inside], {x: [200, 100, 3]}, {x: [0, 9]})


def test_a_graph_too_deep_for_onnx_is_refused(tmp_path):
    y = nested_branches(x := floats([]), 40)
    with pytest.raises(hr.errors.UnimplementedError, match="nested more than"):
        hr.onnx.export(tmp_path / "model.onnx", [x], [y])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@examples(lambda primitive, case: primitive.saved_name in EXPORTED and is_exported(primitive, case))
def test_an_op_in_every_dtype(primitive, case, check):
    for dtype in dtypes_of(case):
        with hr.Graph().as_default():
            outputs, feeds = build(primitive, operand_values(case, dtype))
            try:
                check(outputs, feeds)
            except hr.errors.UnimplementedError as error:
                assert f"does not take {dtype}" in str(error)
            except NoKernel:
                pass


@pytest.mark.slow
@examples(lambda primitive, case: primitive.saved_name in EXPORTED)
def test_no_case_is_left_for_the_checker_to_refuse(primitive, case, tmp_path):
    """Also those with empty tensors, and with sizes that are not declared."""
    for dtype, blur in itertools.product(
        dtypes_of(case), [tuple, lambda shape: [None] * len(shape)]
    ):
        with hr.Graph().as_default():
            outputs, feeds = build(primitive, operand_values(case, dtype), blur)
            try:
                hr.onnx.export(tmp_path / "model.onnx", list(feeds), outputs)
            except (hr.errors.UnimplementedError, ValueError) as error:
                assert "checker" not in str(error)
            else:
                onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


FUNCTIONS = {
    "conv2d": lambda x: hr.nn.conv2d(x, x[0, :2, :2, :, None], 1, "SAME"),
    "max_pool": lambda x: hr.nn.max_pool(x, 2, 2, "SAME"),
    "avg_pool": lambda x: hr.nn.avg_pool(x, 2, 2, "VALID"),
    "top_k": lambda x: hr.nn.top_k(x, 2).values,
    "matmul": lambda x: hr.matmul(x, x, transpose_b=True),
    "argmax": lambda x: hr.argmax(x, 1),
    "where": lambda x: hr.where(hr.equal(x, x[0]), x, x[::-1]),
    "pad": lambda x: hr.pad(x, [[0, 1]] * 4),
    "clip": lambda x: hr.clip_by_value(x, x[0, 0, 0, 0], x[0, 0, 0, 0]),
    "loop": lambda x: hr.scan(hr.maximum, x),
    **{f"cast to {y}": lambda x, y=y: hr.cast(x, y) for y in dtypes.ALL},
    **{x: getattr(hr.nn, x) for x in ("relu", "softmax", "softplus")},
    **{x: getattr(hr, x) for x in ("abs", "cumsum", "negative", "round", "sign", "sin", "square")},
    **{x: getattr(hr, x) for x in ("reduce_max", "reduce_mean", "reduce_sum", "sort")},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_function_in_every_dtype(name, dtype, check):
    x = hr.placeholder(dtype, [2, 4, 4, 2])
    try:
        y = FUNCTIONS[name](x)
    except TypeError:
        pytest.skip("headrace has no such op either")
    try:
        check([y], {x: np.random.default_rng(0).integers(5, size=(2, 4, 4, 2))})
    except hr.errors.UnimplementedError as error:
        assert "checker" not in str(error)
    except NoKernel:
        pass
