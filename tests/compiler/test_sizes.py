"""One compilation for many sizes."""

import itertools
import operator

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.runtime import families, segment
from headrace._src.graph.ir.index import Axis, Index
from headrace._src.graph.primitive import as_tuple
from headrace._src.shape.spec import Spec
from headrace._src.shape.symbolic import (
    Coincidence,
    NotSymbolic,
    Scope,
    divides,
    evaluate,
    gcd,
    satisfies,
    surely_less,
)
from tests.fuzz import sizes as fuzz
from tests.support import assert_same, floats, open_session
from tests.support.cases import examples, operand_values, reference
from tests.support.validation import validate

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


# A scan takes one more round with each doubling of its length, and so is compiled for each.
_SCANS = {"Cumsum", "Cumprod", "Cummin", "CumulativeLogsumexp", "Recurrence"}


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
    has_new_length = primitive.type == "FFT" and runs[0][0].ndim == 1  # each has its own tables
    if not (primitive.forwards or primitive.type in _SCANS or has_new_length):
        assert [bool(x.scope) for x in loaded] == [False, True]


@pytest.mark.slow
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


@examples(lambda primitive, case: primitive.type in _SAMPLE and variations(primitive, case))
def test_a_sample_of_ops_serves_many_sizes_in_c(primitive, case, loaded):
    check_case(primitive, case, "native", loaded)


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


def test_the_arena_holds_at_every_size(device, loaded):
    train(transformer, [20, 9, 31, 12, 17], device)
    for size in (3, 4, 50, 129):
        validate(loaded[0].at([size]))


def run_at(fetch, x, shapes, device="cpu"):
    """Compile at once, and hold each run against the op-by-op tier."""
    with open_session("numpy") as oracle, hr.Session(device=device, compile="always") as session:
        for shape in shapes:
            feeds = {x: np.random.default_rng(0).uniform(1, 2, shape)}
            assert_same(session.run(fetch, feeds), oracle.run(fetch, feeds))


def test_random_values_and_means_have_the_bits_of_exact_code(device, loaded):
    x = floats([None, 3])
    fetches = [hr.random_normal(hr.shape(x), seed=1), hr.reduce_mean(x, 0), hr.shape(x)]

    def last_run(sizes):
        with hr.Session(device=device, compile="always") as session:
            return [session.run(fetches, {x: np.arange(3 * n).reshape(n, 3)}) for n in sizes][-1]

    for shared, exact in zip(last_run([5, 6, 37]), last_run([37] * 3), strict=True):
        np.testing.assert_array_equal(shared, exact, strict=True)
    assert [bool(x.scope) for x in loaded] == [False, True, False]


@pytest.mark.parametrize("kind", ["all", "columns", "product"])
def test_a_long_reduction_is_split_at_any_length(kind, device, loaded):
    x = floats([None, 4])
    y = {
        "all": hr.reduce_mean(x),
        "columns": hr.reduce_mean(x, 0),
        "product": hr.matmul(x, x, True),
    }[kind]
    run_at(y, x, [(n, 4) for n in (5, 40_000, 40_960, 40_961, 32_768, 50_001)], device)
    (schedule,) = symbolic(loaded)
    assert len(schedule.launches) > 1


def test_sizes_that_an_op_ties_together_share_a_symbol(loaded):
    x = floats([None, None])
    run_at(hr.concat([x, x], 0)[:, 0] + x[0], x, [(n, 2 * n) for n in (3, 4, 9, 20)])
    assert [len(x.sizes) for x in loaded] == [0, 1]


def test_a_size_that_must_be_a_multiple_is_guarded(loaded):
    x = floats([None])
    y = hr.exp(hr.reshape(x, [-1, 4]))
    with open_session("native") as session:
        for size in (8, 12, 40, 16):
            assert_same(session.run(y, {x: np.zeros(size)}), np.ones((size // 4, 4), "f"))
        with pytest.raises(hr.errors.InvalidArgumentError, match="cannot reshape 14"):
            session.run(y, {x: np.zeros(14)})
    assert len(loaded) == 2


def test_sizes_outside_the_guards_get_other_code():
    x = floats([None])
    run_at(hr.exp(x[:6]) + hr.reduce_sum(x), x, [8, 9, 30, 4, 3, 1, 0, 6, 5])


def test_an_op_that_needs_the_number_is_compiled_exactly(loaded):
    x = floats([None])
    run_at(x[0] * hr.range(0, hr.cast(hr.size(x), hr.float32), 0.3), x, [3, 4, 5])
    assert len(loaded) == 3 and not symbolic(loaded)


@pytest.mark.parametrize(("start", "delta"), [(0, 1), (-3, 2)])
def test_a_range_of_whole_floats_is_compiled_once(start, delta, loaded):
    x = floats([None])
    run_at(x[0] * hr.range(start, hr.cast(hr.size(x), hr.float32), delta), x, [3, 4, 5, 40])
    assert [bool(x.scope) for x in loaded] == [False, True]


def test_a_check_goes_by_the_true_size(device):
    x, index = floats([None]), hr.placeholder(hr.int32, [])
    y = hr.gather(x, index)
    with hr.Session(device=device, compile="always") as session:
        for size in (9, 8, 20):
            assert session.run(y, {x: np.arange(size), index: size - 1}) == size - 1
        with pytest.raises(hr.errors.InvalidArgumentError, match=r"5 is not in \[0, 5\)"):
            session.run(y, {x: np.arange(5), index: 5})


def test_a_new_size_infers_nothing_and_a_hot_one_gets_its_own_code(loaded, monkeypatch):
    monkeypatch.setattr(families, "EXACT_RUNS", 20)
    x = floats([None])
    total = hr.reduce_sum(x)
    with hr.Session(device="cpu", compile="auto") as session:
        for size in range(2, 10):
            session.run(total, {x: np.ones(size)})
        monkeypatch.setattr(segment.Segment, "_prepare_inner", None)
        for runs, count in ((19, 1), (50, 2)):
            assert {session.run(total, {x: np.ones(77)}) for _ in range(runs)} == {77}
            assert len(loaded) == count
    assert not loaded[-1].scope


def test_a_segment_has_only_so_many_families(loaded, monkeypatch):
    monkeypatch.setattr(families, "MAX_FAMILIES", 2)
    x = floats([None])
    run_at(hr.cumsum(x), x, [3, 7, 12, 24, 48])
    assert len(symbolic(loaded)) == 2


def test_an_edge_case_uses_up_no_family(loaded, monkeypatch):
    monkeypatch.setattr(families, "MAX_FAMILIES", 1)
    x = floats([None])
    run_at(hr.pad(x, [[0, 16 - hr.size(x)]]), x, [5, 16, 7, 9, 3])
    assert [bool(x.scope) for x in loaded] == [False, False, True]


def test_a_count_of_turns_is_a_symbol_from_the_first_run(loaded):
    count = hr.placeholder(hr.int32, [])
    total = hr.foldl(hr.add, hr.range(count), 0)
    with open_session("native") as session:
        assert [session.run(total, {count: n}) for n in (5, 6, 100)] == [10, 15, 4950]
    assert len(loaded) == len(symbolic(loaded)) == 1


@pytest.mark.parametrize(("name", "count"), [("native", 12), ("cuda", 4)])
def test_random_programs_agree_at_several_sizes(name, count, gpu):
    assert fuzz.failures(range(count), name) == []


_POINTS = list(itertools.product([2, 3, 4, 7, 12], repeat=2))
_ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, max]


def test_a_size_is_right_wherever_its_guards_hold():
    for seed in range(200):
        random, scope = np.random.default_rng(seed), Scope(equates=False)
        pool = [(scope.symbol(n), [p[k] for p in _POINTS]) for k, n in enumerate((7, 4))]
        pool += [(n, [n] * len(_POINTS)) for n in (-3, 2, 6)]
        for _ in range(5):
            (a, xs), (b, ys) = (pool[n] for n in random.integers(len(pool), size=2))
            operation = _ARITHMETIC[random.integers(len(_ARITHMETIC))]
            if all(ys):
                assert not surely_less(a, b) or all_served(scope, map(operator.lt, xs, ys))
                assert not divides(b, a) or all_served(
                    scope, [x % y == 0 for x, y in zip(xs, ys, strict=True)]
                )
                pool.append((operation(a, b), list(map(operation, xs, ys))))
        holds = satisfies(scope.guards)
        assert holds(scope.values)
        for size, values in pool:
            for point, value in zip(_POINTS, values, strict=True):
                assert not holds(point) or evaluate(size, point) == value


def all_served(scope, facts):
    holds = satisfies(scope.guards)
    return all(fact for point, fact in zip(_POINTS, facts, strict=True) if holds(point))


def test_what_a_size_answers_without_a_guard():
    scope = Scope()
    a, b = scope.symbol(6), scope.symbol(6)
    assert a > 1 and a * b >= a and a != 1 and a - a == 0
    assert (a * b * 4 - 1) // b == 4 * a - 1 and gcd(6 * a * b, 4 * a) == 2 * a
    assert not scope.guards
    with pytest.raises(Coincidence):
        assert a == b
    with pytest.raises(NotSymbolic):
        range(a)


def test_a_reshape_and_its_inverse_cancel_at_symbolic_sizes():
    scope = Scope(equates=False)
    a, b = scope.symbol(5), scope.symbol(9)
    i = Index.of(Axis("i", a * b * 4))
    assert i // (4 * b) * (4 * b) + i // 4 % b * 4 + i % 4 == i
    assert not scope.guards
