"""Attention that is written out in plain ops, and keys and values that several heads share."""

import numpy as np
import pytest

import headrace as hr
from bench import models
from headrace._src.engine.compiler.passes import grouped_heads
from headrace._src.engine.cuda import attention, device
from tests.cuda.test_launches import normal, plan_of
from tests.support import assert_same, floats, open_session, quickly

pytestmark = pytest.mark.usefixtures("gpu")
QUERIES, KEYS = 9, 35
CAUSAL = np.tril(np.ones((QUERIES, KEYS), bool), 20)
BLIND = CAUSAL & (np.arange(QUERIES) != 4)[:, None]


def turned(x):
    rank = len(x.dims)
    return hr.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def operands(dtype=hr.float32, batch=(2,), shared=None):
    shapes = (*batch, QUERIES, 5), (*(shared or batch), KEYS, 5), (*(shared or batch), KEYS, 6)
    return [hr.placeholder(dtype, shape) for shape in (*shapes, (*batch, QUERIES, 6))]


def checked(fetches, feeds):
    """The plan, once the results have been held against NumPy's, infinities and NaN included."""
    with np.errstate(all="ignore"):
        expected = open_session("numpy").run(fetches, feeds)
    with open_session("cuda") as session:
        for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
            assert_same(actual, wanted)
        return session.explain(fetches, feeds)


def parts(plan):
    return [part for kernel in plan.kernels for part in kernel.parts]


SCORES = {
    "added": lambda q, k: q @ turned(k) * 0.4 + np.where(BLIND, 0, -np.inf).astype("f"),
    "chosen": lambda q, k: hr.where(BLIND, hr.matmul(q, k, transpose_b=True) / 3, -1e9),
    "hidden": lambda q, k: hr.where(~BLIND, -np.inf, 0.4 * (q @ turned(k))),
    "scaled first": lambda q, k: (q * 0.4) @ turned(k),
    "subtracted": lambda q, k: q @ turned(k) - 1e4 * (1 - hr.cast(CAUSAL, q.dtype)),
}


@pytest.mark.parametrize("form", quickly(SCORES, "added", "chosen"))
def test_written_attention_is_one_kernel_each_way_and_means_the_same(form):
    q, k, v, dy = inputs = operands()
    y = hr.nn.softmax(SCORES[form](q, k)) @ v
    fetches = [y, *hr.gradients(y, [q, k, v], dy)]
    found = parts(checked(fetches, normal(*inputs)))
    assert (found.count("attention"), found.count("gemm")) == (2, 0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_infinities_and_nan_reach_what_they_did(value):
    q, k, v, dy = inputs = operands()
    y = hr.nn.softmax(hr.where(CAUSAL, q @ turned(k) / 3, -np.inf)) @ v
    fetches = [y, *hr.gradients(y, [q, k, v], dy)]
    for x, row in ((q, 3), (k, 2), (k, 25), (k, 34), (v, 2), (v, 34), (dy, 3)):
        feeds = normal(*inputs)
        feeds[x][0, row, 1] = value
        assert parts(checked(fetches, feeds)).count("attention") == 2


@pytest.mark.parametrize("wanted", quickly(["y", "q", "k", "yv", "qkv"], "y", "k"))
def test_any_of_the_results_may_be_left_out(wanted):
    q, k, v, dy = inputs = operands(hr.float64)
    y = hr.nn.softmax(q @ turned(k)) @ v
    results = dict(zip("yqkv", [y, *hr.gradients(y, [q, k, v], dy)], strict=True))
    found = parts(checked([results[name] for name in wanted], normal(*inputs)))
    assert (found.count("attention"), found.count("gemm")) == (1 + (wanted != "y"), 0)


@pytest.mark.parametrize(
    "why", ["scores", "weights", "dropout", "bias gradient", "other axis", "log", "halves"]
)
def test_nothing_is_rewritten_that_has_another_reader_or_meaning(why):
    q, k, v, dy = inputs = operands(hr.float16 if why == "halves" else hr.float32)
    bias = hr.placeholder(q.dtype, [QUERIES, KEYS])
    scores = q @ turned(k) + bias
    softmax = hr.nn.log_softmax if why == "log" else hr.nn.softmax
    weights = softmax(scores, axis=1 if why == "other axis" else -1)
    y = (hr.nn.dropout(weights, rate=0.5) if why == "dropout" else weights) @ v
    *slopes, by_bias = hr.gradients(y, [q, k, v, bias], dy)
    more = {"scores": [scores], "weights": [weights], "bias gradient": [by_bias]}.get(why, [])
    plan = open_session("cuda").explain([y, *slopes, *more], normal(*inputs, bias))
    assert "attention" not in parts(plan)


def test_a_mask_is_not_spread_over_the_batch():
    q, k, v = (floats([32, 128, 8]) for _ in range(3))
    mask = hr.placeholder(hr.bool, [128, 128])
    y = hr.nn.softmax(hr.where(mask, q @ turned(k) / 3, -1e9)) @ v
    feeds = {**normal(q, k, v), mask: np.ones(mask.dims, bool)}
    plan = open_session("cuda").explain(hr.gradients(y, [q, k, v], y), feeds)
    assert parts(plan).count("attention") == 2
    assert (
        plan.arena_bytes < 32 * 128 * 128 * 1.5
    )  # y and the gradients take as much as one byte a score


def test_the_cpu_keeps_its_products():
    q, k, v, _ = operands()
    plan = open_session("native").explain(hr.nn.softmax(q @ turned(k)) @ v, normal(q, k, v))
    assert parts(plan).count("gemm") == 2


def test_the_benchmarks_transformer_reaches_the_kernel():
    assert parts(plan_of(models.transformer(12, 64, 144, 2))).count("attention") == 4


def test_written_attention_takes_symbolic_sizes():
    x = floats([None, None, 4])
    y = hr.nn.softmax(x @ turned(x) / 2) @ x
    fetches, random = [y, *hr.gradients(y, x, y)], np.random.default_rng(0)
    with open_session("cuda") as session:
        for shape in ((2, 9, 4), (3, 12, 4), (5, 40, 4)):
            feeds = {x: random.normal(size=shape)}
            expected = open_session("numpy").run(fetches, feeds)
            for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
                assert_same(actual, wanted)
        assert parts(session.explain(fetches, feeds)).count("attention") == 2


def attend(q, k, v):
    return hr.nn.scaled_dot_product_attention(q, k, v, is_causal=True)


SHARING = {
    "fewer heads": ((2, 6), (2, 2), attend),
    "one head": ((2, 3), (2, 1), attend),
    "one batch": ((3, 2), (2,), attend),
    "tiled": ((2, 6), (2, 2), lambda q, *kv: attend(q, *[hr.tile(x, [1, 3, 1, 1]) for x in kv])),
    "written": ((2, 3), (2, 1), lambda q, k, v: hr.nn.softmax(q @ turned(k) / 2) @ v),
}


@pytest.fixture
def stored(monkeypatch):
    """The sizes of the results of each attention kernel that is printed."""
    found, body = [], attention.TiledAttention.body

    def record(routine, nest):
        found.append([np.prod(shape) for shape, _ in routine.results])
        return body(routine, nest)

    monkeypatch.setattr(attention.TiledAttention, "body", record)
    return found


@pytest.mark.parametrize("way", quickly(SHARING, "fewer heads", "tiled", "written"))
def test_shared_heads_are_not_copied_and_the_kernel_sums_their_gradients(way, monkeypatch, stored):
    monkeypatch.setattr(grouped_heads, "LEAST_KEYS", 0)
    batch, shared, function = SHARING[way]
    q, k, v, dy = inputs = operands(hr.float32, batch, shared)
    y, feeds = function(q, k, v), normal(*inputs)
    assert parts(open_session("cuda").explain(y, feeds)) == ["attention", "map"]  # y's way out
    checked(hr.gradients(y, [q, k, v], dy), feeds)
    assert stored[-1] == [feeds[x].size for x in (q, k, v)]


def test_few_shared_keys_are_summed_afterwards(stored):
    q, k, v, dy = inputs = operands(hr.float32, (2, 6), (2, 2))
    checked(hr.gradients(attend(q, k, v), [q, k, v], dy), normal(*inputs))
    assert stored[-1][1] == 3 * np.prod(k.dims)


def test_without_the_kernel_plain_ops_stand_in(monkeypatch):
    monkeypatch.setattr(grouped_heads, "LEAST_KEYS", 0)
    monkeypatch.setattr(device.CudaDevice, "library", lambda *asked: None)
    q, k, v, dy = inputs = operands(hr.float32, (2, 3), (2, 1))
    y = hr.nn.softmax(SCORES["chosen"](q, k)) @ v
    found = parts(checked([y, *hr.gradients(y, [q, k, v], dy)], normal(*inputs)))
    assert "attention" not in found


def test_each_head_of_keys_serves_a_run_of_neighbouring_heads():
    q, k, v = floats([None, 4, None, 3]), floats([None, 2, None, 3]), floats([None, 2, None, 5])
    y = attend(q, k, v)
    assert y.dims == (None, 4, None, 5)
    random = np.random.default_rng(0)
    a, b, c = (random.normal(size=(2, x.dims[1], 6, x.dims[3])).astype("f") for x in (q, k, v))
    with open_session("numpy") as session:
        repeated = session.run(attend(a, b.repeat(2, 1), c.repeat(2, 1)))
        assert_same(session.run(y, {q: a, k: b, v: c}), repeated)
