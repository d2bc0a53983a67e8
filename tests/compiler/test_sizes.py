"""One compilation for many sizes."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.graph.primitive import as_tuple
from headrace._src.shape.spec import Spec
from tests.support import assert_same, floats, open_session
from tests.support.cases import examples, operand_values, reference

_GROWTH = (5, 7, 6, 18, 33)  # the first size is compiled exactly, and the second for all


def symbolic(schedules):
    return [x for x in schedules if x.scope]


def grown(primitive, values, size, extra):
    """The operands with `extra` more along each leading axis of `size`, and shapes to match."""
    static = range(len(values))[primitive.static_operands]
    result = []
    for n, x in enumerate(values):
        if n not in static and x.shape[:1] == (size,):
            x = np.take(x, np.arange(size + extra) % size, axis=0)
        elif n in static and x.ndim == 1 and x.size and x[0] == size:
            x = np.array([size + extra, *x[1:]], x.dtype)
        result.append(x)
    return result


def variations(primitive, case):
    """The case's operands at several sizes, or nothing if the op does not take them."""
    values = operand_values(case, case.dtypes[0])
    if not (primitive.can_lower and values and values[0].ndim and values[0].size):
        return []
    runs = [grown(primitive, values, len(values[0]), extra) for extra in _GROWTH]
    try:
        return runs if all(as_tuple(primitive.infer(*map(Spec.of, xs))) for xs in runs) else []
    except ValueError:
        return []


def check_case(primitive, case, backend, loaded):
    runs = variations(primitive, case)
    static = range(len(runs[0]))[primitive.static_operands]
    inputs = [
        hr.placeholder(x.dtype, x.shape if n in static else [None] * x.ndim)
        for n, x in enumerate(runs[0])
    ]
    outputs = hr.get_default_graph().add_op(primitive, inputs).outputs
    with open_session(backend) as session:
        for values in runs:
            results = session.run(outputs, dict(zip(inputs, values, strict=True)))
            for actual, wanted in zip(results, reference(primitive, values), strict=True):
                assert_same(actual, wanted)
    if not primitive.forwards and primitive.type != "Cumsum":  # whose rounds go by the length
        assert [bool(x.scope) for x in loaded] == [False, True]


@examples(lambda primitive, case: variations(primitive, case))
def test_every_op_serves_many_sizes_in_c(primitive, case, loaded):
    check_case(primitive, case, "native", loaded)


_SAMPLE = {
    "MatMul",
    "Mean",
    "Softmax",
    "GatherGrad",
    "Attention",
    "AttentionGrad",
    "Pad",
    "ConcatV2",
}


@examples(lambda primitive, case: primitive.type in _SAMPLE and variations(primitive, case))
def test_a_sample_of_ops_serves_many_sizes_on_the_gpu(primitive, case, loaded, gpu):
    check_case(primitive, case, "cuda", loaded)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def mlp():
    random = np.random.default_rng(0)
    x, labels = floats([None, 12]), hr.placeholder(hr.int32, [None])
    w, v = (hr.Variable(np.float32(random.normal(size=s) / 3)) for s in ((12, 32), (32, 5)))
    hidden = hr.nn.dropout(hr.tanh(x @ w + hr.Variable(np.zeros(32, "f"))), rate=0.2, seed=1)
    losses = hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=hidden @ v)

    def feeds(size):
        data = np.random.default_rng(size)
        return {x: data.normal(size=(size, 12)), labels: data.integers(0, 5, size)}

    return hr.reduce_mean(losses), feeds


def transformer():
    random = np.random.default_rng(0)

    def weight(*shape):
        return hr.Variable(np.float32(random.normal(size=shape) / 4))

    def heads(x):
        return hr.transpose(hr.reshape(x, [-1, length, 2, 8]), [0, 2, 1, 3])

    tokens = hr.placeholder(hr.int32, [None, None])
    inputs, labels = tokens[:, :-1], tokens[:, 1:]
    length = hr.shape(inputs)[1]
    x = hr.gather(weight(20, 16), inputs) + weight(128, 16)[:length]
    mean, variance = hr.nn.moments(x, [-1], keep_dims=True)
    normal = (x - mean) * hr.rsqrt(variance + 1e-5) * weight(16)
    q, k, v = (heads(normal @ weight(16, 16)) for _ in range(3))
    mixed = hr.nn.scaled_dot_product_attention(q, k, v, is_causal=True)
    x += hr.reshape(hr.transpose(mixed, [0, 2, 1, 3]), hr.shape(x))
    logits = hr.tanh(x) @ weight(16, 20)
    losses = hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    return hr.reduce_mean(losses), lambda n: {
        tokens: np.random.default_rng(n).integers(0, 20, (3, n + 1))
    }


def train(model, sizes, device):
    """Train op by op and by default, and hold one against the other."""
    loss, feeds = model()
    step = hr.train.GradientDescentOptimizer(0.1).minimize(loss)
    histories = []
    for options in ({"device": "cpu", "compile": "never"}, {"device": device, "compile": "auto"}):
        with hr.Session(**options) as session:
            session.run(hr.global_variables_initializer())
            losses = [session.run([loss, step], feeds(size))[0] for size in sizes]
            histories.append([np.array(losses), *session.run(hr.trainable_variables())])
    for expected, actual in zip(*histories, strict=True):
        assert_same(actual, expected)


def test_a_changing_batch_is_compiled_once(device, loaded):
    train(mlp, [9, 17, 4, 30, 12, 2, 3, 64, 200, 1000, 9, 5001], device)
    assert len(loaded) == len(symbolic(loaded)) == 1


def test_a_transformer_is_compiled_once_for_all_lengths(device, loaded):
    train(transformer, [*np.random.default_rng(0).integers(16, 129, 8).tolist(), 16, 128], device)
    assert len(loaded) == len(symbolic(loaded)) == 1


def test_cublas_is_planned_for_each_size(gpu, libraries_at_any_size, loaded):
    train(transformer, [20, 9, 31, 12, 17, 40, 3], "cuda")
    (schedule,) = loaded
    assert {"cuBLASLt", "attention"} <= {launch.kind for launch in schedule.launches}
