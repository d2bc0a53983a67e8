"""Each kind of fault that other engines have shipped, tried on every op that could have it."""

import itertools
from collections import Counter

import numpy as np
import pytest

import headrace as hr
from headrace._src.graph.ops.elementwise import Pointwise
from headrace._src.graph.primitive import EXAMPLES, OPS, CheckFailed
from tests.support import assert_same, floats, initialized, open_session
from tests.support.cases import build, operand_values, reference

INF, NAN = np.inf, np.nan
EDGES = np.float32([NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, 2, 3, 1e-30, -1e30])
POINTWISE = [x for x in OPS.values() if isinstance(x, Pointwise)]
FLOAT_CASES = [
    (primitive, case)
    for primitive, case in EXAMPLES
    if hr.float32 in case.dtypes and any(isinstance(x, tuple) for x in case.operands)
]


def on_floats(count):
    return list(
        {op: 0 for op, case in FLOAT_CASES if op in POINTWISE and len(case.operands) == count}
    )


def assert_same_edges(actual, expected, message):
    """NaN, the infinities and the sign of zero must agree exactly."""
    np.testing.assert_allclose(
        np.float64(actual), np.float64(expected), 1e-5, 1e-37, err_msg=message
    )
    zeros = (actual == 0) & (expected == 0)
    assert (np.signbit(actual) == np.signbit(expected))[zeros].all(), message


def test_no_rewrite_of_a_pointwise_op_changes_an_edge_value(session):
    x, column = floats([len(EDGES)]), floats([len(EDGES), 1])
    known = {x: EDGES, column: EDGES[:, None]}
    constants = {hr.constant(value): value for value in EDGES[[1, 3, 4, 5, 6, 7, 8, 9]]}
    pairs = [(x, x), (x, column), *[(x, c) for c in constants], *[(c, x) for c in constants]]
    ys = [op(x) for op in on_floats(1)] + [op(*pair) for op in on_floats(2) for pair in pairs]
    for y, actual in zip(ys, session.run(ys, known), strict=True):
        operands = [(known | constants)[operand] for operand in y.op.inputs]
        assert_same_edges(actual, reference(y.op.primitive, operands)[0], f"{y.op} of {operands}")


@pytest.mark.parametrize("dtype", [hr.int8, hr.int32, hr.int64, hr.uint64])
def test_integers_wrap_and_never_trap(session, dtype):
    values = sorted({dtype.min, dtype.min + 1, max(-1, dtype.min), 1, 2, dtype.max} - {0})
    array = np.array(values, dtype.numpy)
    a, b = hr.placeholder(dtype, [len(values), 1]), hr.placeholder(dtype, [len(values)])
    formulas = [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: a * b,
        lambda a, b: a // b,
        lambda a, b: a % b,
    ]
    found = session.run([f(a, b) for f in formulas], {a: array[:, None], b: array})
    span = int(dtype.max) - int(dtype.min) + 1
    for formula, actual in zip(formulas, found, strict=True):
        exact = [formula(int(x), int(y)) for x, y in itertools.product(values, repeat=2)]
        assert actual.ravel().tolist() == [
            (x - int(dtype.min)) % span + int(dtype.min) for x in exact
        ]


def run_cases(session, cases):
    """Each is a primitive and its operands. Returns the numbers of the cases that each op refuses."""
    fetches, feeds, expected = [], {}, []
    seen, refused = Counter(), {}
    for primitive, values in cases:
        seen[primitive.type] += 1
        try:
            outputs, fed = build(primitive, values)
            expected += reference(primitive, values)
        except (hr.errors.ShapeError, CheckFailed):
            refused.setdefault(primitive.type, []).append(seen[primitive.type] - 1)
            continue
        fetches += outputs
        feeds |= fed
    for y, actual, wanted in zip(fetches, session.run(fetches, feeds), expected, strict=True):
        assert_same(np.asarray(actual), wanted, f"{y.op} of {[x.spec for x in y.op.inputs]}")
    return refused


@pytest.mark.slow
@pytest.mark.parametrize("edge", [NAN, INF, -INF])
def test_every_op_passes_on_a_row_of_nan_or_inf(session, edge):
    def spoiled(case):
        values = operand_values(case, hr.float32)
        first = next(n for n, x in enumerate(case.operands) if isinstance(x, tuple))
        values[first][(slice(1),) * max(values[first].ndim - 1, min(values[first].ndim, 1))] = edge
        return values

    # A GPU skips what a causal mask hides, so there a NaN spreads less far than through 0 * NaN.
    cases = [pair for pair in FLOAT_CASES if not pair[1].attrs.get("is_causal")]
    cases = [pair for pair in cases if "FFT" not in pair[0].type]  # the next test has them
    assert run_cases(session, [(primitive, spoiled(case)) for primitive, case in cases]) == {}


@pytest.mark.parametrize("edge", [NAN, INF])
def test_a_transform_spreads_a_nan_or_inf_over_its_own_row_only(session, edge):
    """Which parts of that row stay finite depends on how the transform is factored."""
    x, value = floats([2, 12]), np.ones((2, 12))
    value[0, 3] = edge
    for spoiled, clean in session.run(
        [hr.signal.rfft(x), hr.signal.fft(hr.complex(x, 0.0))], {x: value}
    ):
        assert not np.isfinite(spoiled).any()
        np.testing.assert_allclose(clean, 12 * np.eye(len(clean))[0], atol=1e-5)


# By axis, the float32 cases whose operands no longer fit together once that axis of each is empty.
REFUSED_IF_EMPTY = {
    0: {
        "AddV2": [1], "ArgMin": [0], "Attention": [0, 2], "AttentionGrad": [0, 1],
        "BroadcastTo": [0], "Conv2D": [0, 1, 2, 3, 4, 5], "Conv2DBackpropInput": [0, 1, 2, 3],
        "Flatten": [0], "GatherGrad": [0, 1, 3], "GatherV2": [0, 2],
        "MatMul": [0, 1, 3, 4, 5, 6, 8], "Reshape": [1], "ScatterRows": [0, 1], "SelectV2": [0],
        "SegmentReduce": [0, 1, 2], "Slice": [0], "SparseSoftmaxCrossEntropyWithLogits": [0, 1],
        "Split": [1],
        "StridedSliceGrad": [0, 1], "SumTo": [1], "WindowsGrad": [0, 1, 2, 3, 4],
    },
    -1: {
        "Attention": [0], "AttentionGrad": [0, 1], "BroadcastTo": [0], "Conv2D": [0, 1, 2, 3, 4, 5],
        "Conv2DBackpropFilter": [0, 1, 2, 3], "EnsureShape": [0], "Flatten": [0],
        "GatherGrad": [0, 1, 2, 3], "GatherV2": [2], "MatMul": [0, 1, 3, 5, 6, 8], "Reshape": [1],
        "RFFTGrad": [0, 1, 2],
        "Slice": [0], "SparseSoftmaxCrossEntropyWithLogits": [0, 1], "Squeeze": [0],
        "StridedSliceGrad": [0, 1, 2], "SumTo": [1], "WindowsGrad": [0, 1, 2, 3, 4],
    },
}  # fmt: skip


@pytest.mark.parametrize("axis", [0, -1])
def test_every_op_takes_empty_tensors(session, axis):
    def emptied(case):
        values = operand_values(case, hr.float32)
        return [
            x.take([], axis) if isinstance(given, tuple) and given else x
            for x, given in zip(values, case.operands, strict=True)
        ]

    cases = [(primitive, emptied(case)) for primitive, case in FLOAT_CASES]
    assert run_cases(session, cases) == REFUSED_IF_EMPTY[axis]


VIEWS = [
    hr.identity,
    hr.transpose,
    hr.stop_gradient,
    lambda x: x[::-1],
    lambda x: hr.reshape(hr.reshape(x, [-1])[::-1], [5, 5]),
    lambda x: hr.broadcast_to(x[:1], [5, 5]),
    lambda x: hr.tile(x[:, 4:], [1, 5]),
    lambda x: hr.concat(hr.split(x, [2, 3])[::-1], 0),
    lambda x: hr.pad(x[:4], [[1, 0], [0, 0]]),
    lambda x: hr.gather(x, [4, 0, 0, 1, 2]),
    lambda x: hr.cast(x, hr.float32),
]


def test_views_share_no_memory_with_feeds_results_or_variables(session):
    start = np.arange(25, dtype="f").reshape(5, 5)
    expected = open_session("numpy").run([view(hr.constant(start)) for view in VIEWS])
    x, variables = floats([5, 5]), [initialized(session, start) for _ in VIEWS]
    old = [view(v) for view, v in zip(VIEWS, variables, strict=True)]
    writes = [v.assign(y).op for v, y in zip(variables, old, strict=True)]
    fed = start.copy()
    results = [*session.run([view(x) for view in VIEWS], {x: fed}), *session.run([old, writes])[0]]
    for a, b in itertools.combinations([fed, *results], 2):
        assert not np.shares_memory(a, b)
    np.testing.assert_array_equal(results, expected * 2)
    for array in results:
        array[...] = NAN
    np.testing.assert_array_equal(session.run(variables), expected)


def test_no_random_op_is_folded_or_merged(session):
    makers = [
        lambda: hr.random_uniform([64]),
        lambda: hr.random_uniform([64], 0, 99, hr.int32),
        lambda: hr.random_normal([64]),
        lambda: hr.truncated_normal([64]),
        lambda: hr.random_shuffle(hr.range(64)),
        lambda: hr.multinomial(hr.zeros([1, 50]), 64),
        lambda: hr.nn.dropout(hr.ones([64]), rate=0.5),
    ]
    ys = [make() for make in makers for _ in range(2)]
    draws = [value.tobytes() for _ in range(3) for value in session.run(ys)]
    assert len(set(draws)) == len(draws)


def test_a_chain_on_the_unselected_side_adds_exactly_zero(session):
    x, bad = floats([6]), np.float32([0, -1, 200, -200, 1e38, -1e38])
    chains = [op for op in on_floats(1) if hr.gradients(op(x), x)[0] is not None]
    chains += [lambda x: 1 / x, lambda x: x**x, lambda x: hr.exp(x) / hr.exp(-x), hr.nn.elu, hr.tan]
    keep = hr.placeholder(hr.bool, [6])
    ys = [hr.where(keep, 3 * x, hr.sqrt(chain(hr.exp(x) * x)) * x) for chain in chains]
    slopes = [hr.gradients(y, x)[0] for y in ys]
    np.testing.assert_array_equal(session.run(slopes, {x: bad, keep: [True] * 6}), 3)
    assert np.isnan(session.run(slopes[0], {x: bad, keep: [False] * 6})[2])


def test_second_derivatives_stay_clean_beside_an_unselected_chain(session):
    x = floats([2])
    y = hr.where(x < 10, x**3, hr.log(-x) * hr.exp(100 * x))
    (second,) = hr.gradients(hr.gradients(y, x), x)
    assert session.run(second, {x: [0, 2]}).tolist() == [0, 12]


def test_gradients_at_kinks_zeros_and_ties(session):
    x = floats([3])
    expected = {
        hr.nn.relu(x): [0, 0, 1],
        hr.abs(x): [0, 0, 1],
        hr.maximum(x, 0): [1, 1, 1],
        hr.maximum(0.0, x): [0, 0, 1],
        hr.clip_by_value(x, 0, 2): [1, 1, 1],
        hr.nn.leaky_relu(x, 0.25): [0.25, 0.25, 1],
        hr.nn.elu(x): [1, 1, 1],
        hr.nn.relu6(x): [0, 0, 1],
        hr.reduce_min(x): [0.5, 0.5, 0],
        hr.reduce_prod(x): [0, 0, 0],
        hr.reduce_prod(x[1:]): [0, 2, 0],
        x**2: [0, 0, 4],
        hr.divide_no_nan(1.0, x): [0, 0, -0.25],
        hr.nn.max_pool(hr.reshape(-x, [1, 1, 3, 1]), [1, 3], 1, "VALID"): [-1, 0, 0],
        hr.nn.sigmoid_cross_entropy_with_logits(labels=[1.0, 0.0], logits=x[:2]): [-0.5, 0.5, 0],
    }
    slopes = session.run([hr.gradients(y, x)[0] for y in expected], {x: [0, 0, 2]})
    assert [slope.tolist() for slope in slopes] == list(expected.values())


def test_very_long_segments_keep_their_sums_and_means(session):
    x, half, ids = (
        floats([None]),
        hr.placeholder(hr.float16, [1000]),
        hr.placeholder(hr.int32, [None]),
    )
    total, mean = hr.unsorted_segment_sum(x, ids, 1), hr.unsorted_segment_mean(half, ids[:1000], 1)
    feeds = {x: np.full(100_000, 0.1), half: np.full(1000, 100), ids: np.zeros(100_000, int)}
    np.testing.assert_allclose(session.run([total, mean], feeds), [[10_000], [100]], 1e-6)


def test_formulas_hold_at_zero_and_near_overflow(session):
    x, zeros = floats([3]), floats([2])
    chain = hr.ensure_shape(hr.add_n([hr.exp(2 * x), x]), [3])
    found = [hr.sinh(x), hr.cosh(x), hr.gradients(hr.cosh(x), x)[0][:2]]
    found += hr.gradients(hr.where(x > 10, x, chain), x) + hr.gradients(hr.norm(zeros), zeros)
    at = np.array([1e-8, -3, 89])
    wanted = [np.sinh(at), np.cosh(at), np.sinh(at[:2]), [3, 1 + 2 * np.exp(-6), 1], [0, 0]]
    for n, y in enumerate(session.run(found, {x: at, zeros: [0, 0]})):
        np.testing.assert_allclose(y, wanted[n], 1e-6)


def test_a_nan_logit_and_a_negative_segment_are_errors(session):
    x, ids = floats([1, 2]), hr.placeholder(hr.int32, [1])
    with pytest.raises(hr.errors.InvalidArgumentError, match="logits hold a NaN"):
        session.run(hr.multinomial(x, 1), {x: [[0, np.nan]]})
    with pytest.raises(hr.errors.InvalidArgumentError, match="out of range"):
        session.run(hr.segment_sum(x, ids), {x: [[0, 1]], ids: [-1]})


@pytest.mark.parametrize("dtype", [hr.float16, hr.bfloat16, hr.float32])
def test_long_sums_do_not_stall(session, dtype):
    count = 3000 if dtype is not hr.float32 else 60_000
    x = hr.placeholder(dtype, [count, 2])
    sums = [
        hr.reduce_sum(x, 0)[0],
        hr.reduce_sum(hr.transpose(x), 1)[0],
        hr.reduce_mean(x) * count,
        hr.cumsum(x)[-1, 0],
        hr.matmul(x, hr.ones_like(x), transpose_a=True)[0, 0],
        hr.unsorted_segment_sum(x, hr.zeros([count], hr.int32), 1)[0, 0],
    ]
    value = np.array(0.7, dtype.numpy)
    found = session.run(sums, {x: np.full((count, 2), value)})
    tolerance = {hr.float16: 2e-3, hr.bfloat16: 1.6e-2, hr.float32: 1e-3}[dtype]
    np.testing.assert_allclose(np.float64(found), float(value) * count, tolerance)
