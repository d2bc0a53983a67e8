"""Chain fusion."""

import math

import numpy as np
import pytest

import headrace as hr
from bench import models
from tests.cuda.test_launches import TINY, step_of
from tests.fuzz import chains as fuzz
from tests.support import floats, initialized, open_session, quickly


def has_chain(explanation):
    return any(x.turns or "chain" in x.parts for x in explanation.kernels)


@pytest.mark.parametrize("first", quickly(range(0, 120, 8), 0))
def test_random_layers_on_the_cpu(first):
    assert fuzz.failures(range(first, first + 8), "native") == []


@pytest.mark.parametrize("first", quickly(range(200, 230, 2), 200))
def test_random_layers_on_a_gpu(gpu, first):
    assert fuzz.failures(range(first, first + 2), "cuda") == []


@pytest.mark.parametrize("name", quickly(TINY, "small-mlp", "pinn"))
def test_on_the_cpu_a_chain_changes_no_bit(name):
    """So the number of turns may follow the number of threads."""
    build = TINY[name]
    fetches, feeds = step_of(build.func(12, *build.args[1:]))
    with fuzz.chains_of(None):
        apart = fuzz.trace(fetches, feeds[0], "native")
    for turns in (2, 12):
        with fuzz.chains_of(turns):
            assert has_chain(open_session("native").explain(fetches, feeds[0]))
            np.testing.assert_equal(fuzz.trace(fetches, feeds[0], "native"), apart)


def test_a_failed_check_in_one_turn_applies_no_update(session):
    x, labels = floats([8, 4]), hr.placeholder(hr.int32, [8])
    w = initialized(session, np.ones((4, 4), np.float32))
    logits = hr.tanh(x @ w) @ w
    losses = hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits, name="xe")
    train = hr.train.GradientDescentOptimizer(1.0).minimize(losses)
    with fuzz.chains_of(4), pytest.raises(hr.errors.InvalidArgumentError, match="'xe'"):
        session.run(train, {x: np.ones((8, 4)), labels: [0] * 7 + [4]})
    assert (session.run(w) == 1).all()


def test_what_only_a_chain_sees_stays_out_of_the_arena():
    x, w = floats([600, 64]), floats([64, 64])
    y, feeds = hr.tanh(hr.tanh(x @ w) @ w) @ w, {x: np.ones(x.dims), w: np.ones(w.dims)}
    with fuzz.chains_of(10):
        plan = open_session("native").explain(y, feeds)
    panels, *products = plan.kernels
    assert [(k.turns, k.extents) for k in products] == [(10, (1, 60, 64, 64))] * 3
    assert plan.arena_bytes == 4 * math.prod(panels.extents) and "in a chain of 10 turns" in str(
        plan
    )


def recurrent_step(length):
    x, lengths = floats([8, length, 5]), hr.placeholder(hr.int32, [8])
    outputs, _ = hr.nn.dynamic_rnn(hr.nn.rnn_cell.LSTMCell(6), x, lengths, dtype=hr.float32)
    loss = hr.reduce_sum(outputs * outputs)
    return x, lengths, [loss, hr.train.AdamOptimizer().minimize(loss)]


def test_a_recurrence_in_a_loop_takes_as_many_launches_for_any_length(simulator):
    hr.set_random_seed(0)
    x, lengths, fetches = recurrent_step(None)
    session, oracle = (
        hr.Session(device="cuda", compile="always", capture=False),
        open_session("numpy"),
    )
    for runner in (session, oracle):
        runner.run(hr.global_variables_initializer())
    launches = []
    for length in (3, 4, 9):
        feeds = {x: np.sin(np.arange(40 * length)).reshape(8, length, 5), lengths: range(8)}
        before = simulator.counts["kernel launches"]
        found = session.run(fetches, feeds)[0]
        launches.append(simulator.counts["kernel launches"] - before)
        np.testing.assert_allclose(found, oracle.run(fetches, feeds)[0], 1e-5)
    assert launches[1] == launches[2] <= 14


def test_a_loop_too_long_to_interrupt_is_no_chain(gpu):
    x, n = floats([4]), hr.placeholder(hr.int32, [])
    _, y = hr.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, hr.sin(y)), [0, x])
    found = [open_session("cuda").explain(y, {x: [1] * 4, n: count}) for count in (100, 10**8)]
    assert list(map(has_chain, found)) == [True, False]


@pytest.mark.parametrize(("name", "most"), [("small-mlp", 2), ("pinn", 4), ("lstm", 6)])
def test_small_steps_take_few_launches(gpu, name, most):
    fetches, feeds = step_of(models.CASES[name]())
    assert len(open_session("cuda").explain(fetches, feeds[0]).kernels) <= most


def test_a_transformers_longest_run_of_launches(gpu):
    fetches, feeds = step_of(models.CASES["transformer"]())
    depths = []
    for kernel in open_session("cuda").explain(fetches, feeds[0]).kernels:
        depths.append(1 + max([0, *[depths[n] for n in kernel.after]]))
    assert max(depths) <= 30
