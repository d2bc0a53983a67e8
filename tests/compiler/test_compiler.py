"""Index arithmetic, fusion, hazards and the arena."""

import itertools
import math
import os

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.compiler.jobs import Buffer
from headrace._src.graph.ir.index import Axis, Index, flatten, unflatten
from tests.support import assert_same, floats, initialized, open_session
from tests.support.models import MODELS, training


@pytest.mark.parametrize("seed", range(10))
def test_simplified_indices_keep_their_values_and_their_bounds(seed):
    random = np.random.default_rng(seed)
    axes = [Axis("a", 12), Axis("b", 7)]
    grid = np.indices((12, 7))
    pool = [(Index.of(axis), values) for axis, values in zip(axes, grid, strict=True)]
    for _ in range(120):
        (x, xs), (y, ys) = (pool[n] for n in random.integers(max(0, len(pool) - 12), len(pool), 2))
        n = int(random.choice([2, 3, 4, 6, 7, 12, 28]))
        moves = [
            (x // n, xs // n),
            (x % n, xs % n),
            (x * n + y, xs * n + ys),
            (x * -1 + n, n - xs),
            (x // n * n + x % n, xs),
            pool[0],
            pool[1],
        ]
        index, values = moves[random.integers(len(moves))]
        assert [index.at({"a": a, "b": b}) for a, b in np.ndindex(12, 7)] == values.ravel().tolist()
        assert index.low <= values.min() and values.max() <= index.high
        assert all(digit.base.low >= 0 for digit in index.digits())
        pool.append((index, values) if abs(values).max() < 10**6 else pool[0])


@pytest.mark.parametrize("shape", [(2, 3, 4), (5, 1, 6, 7), (8,)])
def test_a_reshape_and_its_inverse_cancel(shape):
    offset = Index.of(Axis("i", math.prod(shape)))
    assert flatten(unflatten(offset, shape), shape) == offset


def templates(fetches, feeds):
    return [kernel.template for kernel in open_session("native").explain(fetches, feeds).kernels]


def test_views_and_pointwise_chains_are_one_kernel():
    x = floats([6, 8])
    y = hr.tanh(hr.reshape(hr.transpose(x)[::-1, 1:], [4, 10]) * 2)
    assert templates([y, y + 1], {x: np.ones((6, 8))}) == ["map"]


def test_a_norm_and_a_softmax_are_one_row_kernel():
    x = floats([4, 5, 96])
    mean, variance = hr.nn.moments(x, [-1], keepdims=True)
    assert templates(hr.nn.softmax((x - mean) * hr.rsqrt(variance)), {x: np.ones((4, 5, 96))}) == [
        "row"
    ]


def test_column_sums_of_one_input_share_a_kernel_with_what_follows():
    x = floats([100, 96])
    y = hr.reduce_sum(x, 0) / hr.reduce_max(x * x, 0)
    assert templates(y, {x: np.ones((100, 96))}) == ["column"]


def test_equal_work_is_merged_and_constants_are_folded():
    x = floats([8, 8])
    y = hr.nn.relu(x @ x + 1) + x @ x + hr.matmul(np.eye(8, dtype="f"), np.eye(8, dtype="f"))
    assert templates(y, {x: np.ones((8, 8))}) == ["gemm"]


def test_simplifying_keeps_nan_inf_and_negative_zero(session):
    values = np.float32([-0.0, 0.0, np.inf, -np.inf, np.nan, 3, 1e-42])
    x = floats([7])
    forms = [
        lambda v: v * 0,
        lambda v: v - v,
        lambda v: v + 0,
        lambda v: v - 0,
        lambda v: 0 - v,
        lambda v: v * 1,
        lambda v: v / v,
        lambda v: v / 4,
        lambda v: v**2,
    ]
    with np.errstate(all="ignore"):
        for got, form in zip(
            session.run([form(x) for form in forms], {x: values[:7]}), forms, strict=True
        ):
            wanted = form(values)
            # CuPy's own ops flush subnormals.
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-38)
            assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_a_recomputed_value_has_the_same_bits(session):
    x, s = floats([4]), floats([])
    total = hr.reduce_sum(hr.exp(x * s - hr.reduce_max(x * s)))
    assert session.run(total, {x: [1.2345678e20] * 4, s: 1.7654321}) == 4


@pytest.mark.parametrize("shape", [(3, 5000), (70, 9001), (2, 100_003), (4099, 3), (600, 33)])
def test_long_rows_and_columns(shape, gpu):
    x = floats(shape)
    fetches = [hr.nn.softmax(x), hr.reduce_sum(x * x, 0), hr.reduce_max(x), hr.argmax(x, 1)]
    feeds = {x: np.random.default_rng(0).normal(size=shape)}
    expected = open_session("numpy").run(fetches, feeds)
    for name in ("native", "cuda"):
        for actual, wanted in zip(open_session(name).run(fetches, feeds), expected, strict=True):
            assert_same(actual, wanted, name)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(200, 300, 270), (7, 600, 33), (520, 3, 530), (770, 2, 740)]
)
def test_products_past_one_block_in_every_layout(m, k, n, gpu):
    random = np.random.default_rng(0)
    a, b = random.integers(-3, 4, (m, k)), random.integers(-3, 4, (k, n))
    x, xt, y, yt = floats([m, k]), floats([k, m]), floats([k, n]), floats([n, k])
    products = [x @ y + 1, hr.matmul(xt, yt, True, True) + 1]
    for name in ("native", "cuda"):
        for product in open_session(name).run(products, {x: a, xt: a.T, y: b, yt: b.T}):
            np.testing.assert_array_equal(product, a @ b + 1)


@pytest.mark.parametrize(
    "update", [lambda v: v @ v, lambda v: v[::-1], lambda v: v - v[:1], lambda v: hr.transpose(v)]
)
def test_an_update_that_reads_other_elements_sees_only_old_values(session, update):
    start = np.random.default_rng(0).integers(-2, 3, (40, 40)).astype(np.float32)
    v = initialized(session, start)
    expected = open_session("numpy").run(update(hr.constant(start)))
    old, _ = session.run([v, v.assign(update(v))])
    np.testing.assert_array_equal(old, start)
    np.testing.assert_array_equal(session.run(v), expected)


def test_a_check_covers_indices_whose_results_go_unused(session):
    ids = hr.placeholder(hr.int64, [2])
    first = hr.gather([1.0, 2.0], ids, name="lookup")[0]
    for bad in (2, -1, 2**40):
        with pytest.raises(hr.errors.InvalidArgumentError, match="lookup"):
            session.run(first, {ids: [0, bad]})
    assert session.run(first, {ids: [1, 0]}) == 2


def test_a_failed_check_keeps_the_writes_that_it_waited_for(session):
    before, after, divisor = (
        initialized(session, 0),
        initialized(session, 0),
        hr.placeholder(hr.int32, []),
    )
    with hr.control_dependencies([before.assign_add(1)]):
        quotient = hr.floordiv(6, divisor, name="divide")
    step = after.assign_add(quotient)
    with pytest.raises(hr.errors.InvalidArgumentError, match=r"'divide'.*by zero"):
        session.run(step, {divisor: 0})
    assert session.run([before, after]) == [1, 0]
    assert session.run([step, before], {divisor: 2}) == [3, 1]


@pytest.mark.parametrize("model", MODELS)
def test_arrays_share_arena_bytes_only_if_their_kernels_are_ordered(model, gpu, loaded, unchained):
    fetches, feeds = training(model)
    with open_session("cuda") as session:
        session.run(hr.global_variables_initializer())
        session.run(fetches, feeds(np.random.default_rng(0)))
    schedule = loaded[-1]
    ancestors, tails, users = [], {}, {}
    for number, launch in enumerate(schedule.launches):
        direct = [*launch.waits, *tails.get(launch.stream, [])]
        ancestors.append(set(direct).union(*[ancestors[n] for n in direct]))
        tails[launch.stream] = [number]
        for array in launch.arrays:
            if not isinstance(array, Buffer):
                users.setdefault(array, set()).add(number)
    spans = {x: (at, at + x.size * x.dtype.size) for x, at in schedule.offsets.items()}
    overlaps = [
        (a, b)
        for a, b in itertools.combinations(users, 2)
        if spans[a][0] < spans[b][1] and spans[b][0] < spans[a][1]
    ]
    assert overlaps
    for a, b in overlaps:
        assert all(users[a] <= ancestors[n] for n in users[b])


def test_a_long_chain_compiles_without_recursion(session):
    x = y = floats([3])
    for _ in range(1200):
        y = y[::-1] + 1
    assert session.run(y, {x: [0, 1, 2]}).tolist() == [1200, 1201, 1202]


def test_a_variable_that_decides_a_shape_is_still_written(session):
    n = initialized(session, 2)
    fetches = [hr.reduce_sum(hr.range(n)), n.assign(5 - n)]
    assert [session.run(fetches) for _ in range(4)] == [[1, 3], [3, 2]] * 2


def test_positions_past_32_bits_in_a_small_kernel(gpu):
    zero = hr.placeholder(hr.int64, [])
    y = hr.range(2**32, dtype=hr.int64)[:: 2**25] + zero
    for name in ("native", "cuda"):
        assert open_session(name).run(y, {zero: 0})[-1] == 2**32 - 2**25


def test_a_guarded_store_of_a_row_kernels_result(session):
    x, i, v = (
        floats([3, 9]),
        hr.placeholder(hr.int32, []),
        initialized(session, np.zeros((3, 9), "f")),
    )
    y = x * hr.gather([1.0, 2.0], i)
    session.run(v.assign(y - hr.reduce_sum(y, 1, True)).op, {x: np.ones((3, 9)), i: 1})
    assert (session.run(v) == -16).all()


@pytest.mark.parametrize("between", [lambda x: x, lambda x: x + 2])
def test_indices_stay_short_through_many_shuffles(session, between):
    x = y = floats([210])
    expected = np.arange(210.0)
    for shape in [(6, 35), (10, 21), (15, 14)] * 15:
        y, expected = (
            between(hr.transpose(hr.reshape(y, shape))),
            between(expected.reshape(shape).T),
        )
    np.testing.assert_array_equal(session.run(y, {x: np.arange(210)}), expected)


def test_a_failure_in_shape_arithmetic_is_an_ordinary_error(session):
    x = floats([None, None])
    y = hr.reshape(x, [hr.shape(x)[0] // (hr.shape(x)[1] - 3), -1]) + 1
    with pytest.raises(hr.errors.InvalidArgumentError, match="by zero"):
        session.run(y, {x: np.ones((2, 3))})


def test_the_gradient_of_a_weight_used_many_times_is_one_product(session):
    x, w = floats([3, 20]), floats([20, 20])
    (slope,) = hr.gradients(hr.tanh(hr.tanh(hr.tanh(x @ w) @ w) @ w) @ w, w)
    random = np.random.default_rng(0)
    feeds = {x: random.normal(size=(3, 20)), w: random.normal(size=(20, 20)) / 5}
    assert_same(session.run(slope, feeds), open_session("numpy").run(slope, feeds))
    extents = [
        k.extents
        for k in open_session("native").explain(slope, feeds).kernels
        if k.template == "gemm"
    ]
    assert [extent for extent in extents if extent[1] == 20] == [(1, 20, 20, 12)]


@pytest.mark.parametrize("flips", [False, True])
def test_only_the_used_columns_of_a_product_are_computed(flips):
    x, w = floats([4, 9]), floats([9, 9])
    y = hr.split(hr.matmul(x, w, transpose_b=flips), [2, 3, 4], 1)[1]
    random, session = np.random.default_rng(0), open_session("native")
    feeds = {x: random.normal(size=(4, 9)), w: random.normal(size=(9, 9))}
    assert_same(session.run(y, feeds), open_session("numpy").run(y, feeds))
    assert [kernel.extents for kernel in session.explain(y, feeds).kernels] == [(1, 4, 3, 9)]


def test_each_float16_product_is_rounded_before_it_is_added(session):
    a, b = hr.placeholder(hr.float16, [9, 1]), hr.placeholder(hr.float16, [1, 9])
    feeds = {a: np.full((9, 1), 300), b: np.full((1, 9), 300)}
    assert np.isnan(session.run(a @ b + -a @ b, feeds)).all()


@pytest.mark.slow
@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 << 30, reason="needs 7 GB"
)
def test_a_tensor_of_more_than_two_to_the_31_elements():
    x = hr.placeholder(hr.uint8, [3, 2**30 - 5])
    y = hr.reverse(x, [1]) + 1
    value = np.zeros(x.shape, np.uint8)
    value[2, 0] = 7
    found, total = open_session("native").run([y, hr.reduce_sum(hr.cast(y, hr.int64))], {x: value})
    assert (found[2, -1], found[2, -2], total) == (8, 1, value.size + 7)
