"""What each rank runs in test_distribute.py: `python -m tests.support.rank_jobs NAME FOLDER [ARGUMENT]`."""

import os
import signal
import sys
import warnings

import numpy as np
import pytest

import headrace as hr
from headrace import distribute
from headrace._src.engine.native.executable import thread_count
from headrace._src.engine.runtime import mpi
from tests.support import floats

OPTIMIZERS = {
    "adam": lambda: hr.train.AdamOptimizer(0.01, epsilon=1e-3),
    "momentum": lambda: hr.train.MomentumOptimizer(0.1, 0.9),
}


def model():
    tokens, y = hr.placeholder(hr.int32, [None, 2]), floats([None, 3])
    x = hr.reshape(hr.nn.embedding_lookup(hr.get_variable("table", [40, 4]), tokens), [-1, 8])
    hr.get_variable("unused", [2])
    for _ in range(3):
        x = hr.layers.dense(x, 20, hr.tanh)
    return tokens, y, hr.reduce_mean(hr.square(hr.layers.dense(x, 3) - y))


def train(folder, tiers="auto"):
    """With each optimizer. Rank 0 fetches more than the others, and each has its own initial values."""
    hr.set_random_seed(0)
    rank, size = distribute.rank(), distribute.size()
    steps = []
    for name, make in OPTIMIZERS.items():
        with hr.variable_scope(name):
            tokens, y, loss = model()
        optimizer = distribute.DistributedOptimizer(make(), bucket_bytes=2000)
        pairs = optimizer.compute_gradients(loss, hr.trainable_variables(name))
        clipped = (
            hr.clip_by_global_norm([g for g, _ in pairs], 0.5)[0]
            if name == "adam"
            else [g for g, _ in pairs]
        )
        steps.append(
            (
                tokens,
                y,
                loss,
                optimizer.apply_gradients(zip(clipped, [x for _, x in pairs], strict=True)),
            )
        )
    with hr.Session(compile=(tiers.split(",") * size)[rank]) as session:
        session.run(hr.global_variables_initializer())
        session.run(distribute.broadcast_variables(0))
        for number in range(6):
            random = np.random.default_rng(number)
            batch = (
                random.integers(40, size=(12, 2))[rank::size],
                random.normal(size=(12, 3))[rank::size],
            )
            for tokens, y, loss, step in steps:
                session.run(
                    [step, *([loss] if rank == number == 0 else [])],
                    {tokens: batch[0], y: batch[1]},
                )
        np.savez(f"{folder}/{rank}.npz", *session.run(hr.global_variables()))


def collectives(folder):
    rank, size = distribute.rank(), distribute.size()
    x, ragged, ranks = floats([2]), floats([None, 2]), np.arange(size)
    mine = np.float32([rank, 1])
    weighted = [
        (rank + 1.0) * y for y in (distribute.all_reduce(x), distribute.broadcast(x, size - 1))
    ]
    weighted.append(distribute.all_gather(x) * np.arange(2 * size, dtype="f"))
    expected = {
        distribute.all_reduce(x): [ranks.sum(), size],
        distribute.all_reduce(hr.cast(x, hr.bfloat16), average=True): [ranks.mean(), 1],
        distribute.all_reduce(hr.constant(100, hr.int8)): np.int64(100 * size).astype("i1"),
        distribute.all_reduce(hr.zeros([0, 2])): np.zeros((0, 2)),
        distribute.all_gather(x[0] > 0): ranks > 0,
        distribute.all_gather(ragged): np.repeat(ranks, ranks)[:, None] * [1, 1],
        distribute.broadcast(x, size - 1): [size - 1, 1],
        hr.gradients(weighted[0], x)[0]: [sum(ranks + 1)] * 2,
        hr.gradients(weighted[1], x)[0]: [sum(ranks + 1) if rank == size - 1 else 0] * 2,
        hr.gradients(weighted[2], x)[0]: [2 * rank * size, (2 * rank + 1) * size],
        hr.while_loop(lambda n: n < 20, lambda n: distribute.all_reduce(n) + 1, [0]): {
            1: 20,
            2: 31,
            4: 21,
        }[size],
    }
    hr.set_random_seed(0)
    draws, unused = distribute.all_gather(hr.random_uniform([])), distribute.all_reduce(x * 2)
    feeds = {x: mine, ragged: np.full((rank, 2), rank)}
    with hr.Session(compile="always") as session:
        for y, found in zip(expected, session.run(list(expected), feeds), strict=True):
            np.testing.assert_array_equal(np.float64(found), expected[y], y.name)
        assert len(set(session.run([draws, unused.op if rank else unused], feeds)[0])) == size
        with pytest.raises(hr.errors.InvalidArgumentError):  # on every rank, so the job goes on
            session.run(distribute.all_reduce(hr.gather(x, hr.cast(x[1], hr.int32) + 5)), feeds)
        steps = session.run_steps(distribute.all_reduce(x), {x: [mine, 2 * mine, 3 * mine]})
        assert steps[:, 1].tolist() == [size, 2 * size, 3 * size]
    assert thread_count() <= max(1, len(os.sched_getaffinity(0)) // size)
    assert distribute.local_rank() == rank


def complex_values(folder):
    mine = hr.constant([distribute.rank() + 0.5j], hr.complex64)
    w = hr.Variable(mine)
    optimizer = distribute.DistributedOptimizer(hr.train.GradientDescentOptimizer(1))
    step = optimizer.minimize(hr.real(w * mine))
    with hr.Session() as session:
        assert session.run(distribute.all_reduce(mine, average=True)) == 0.5 + 0.5j
        assert session.run(distribute.all_gather(mine)).tolist() == [0.5j, 1 + 0.5j]
        session.run(w.initializer)
        session.run(distribute.broadcast_variables(1))
        session.run(step)
        assert session.run(w) == 0.5 + 1j


def restored_state(folder):
    """Only rank 0 restores. Every rank then goes on with its own stream, at the saved loss scale."""
    hr.set_random_seed(0)
    x, w = floats([2, 2]), hr.Variable(hr.eye(2))
    resizable = hr.Variable(np.ones(2 + distribute.rank()), validate_shape=False)
    optimizer = distribute.DistributedOptimizer(hr.train.GradientDescentOptimizer(1))
    step, draw = optimizer.minimize(hr.reduce_mean(x @ w), var_list=[w]), hr.random_uniform([])
    saver, share = hr.train.Saver(), distribute.broadcast_variables(0)
    first, second = (hr.Session(precision="mixed_float16") for _ in range(2))
    first.run(hr.global_variables_initializer())
    first.run([step, draw], {x: np.full((2, 2), 1000)})
    if not distribute.rank():
        saver.restore(second, saver.save(first, f"{folder}/model"))
    second.run(share)
    assert second.loss_scale == first.loss_scale == 2**14 and second.run(resizable).shape == (2,)
    for _ in range(1 + distribute.rank()):
        assert second.run(draw) == first.run(draw)
    second.run(share)  # which now leaves the streams alone
    assert second.run(draw) == first.run(draw)
    assert len(set(second.run(distribute.all_gather(draw)))) == distribute.size()


def edited_gradients(folder):
    """What is local is averaged even if it is mixed with averages, and nothing else is sent twice."""
    x, w = floats([]), hr.Variable(0.0)
    optimizer = distribute.DistributedOptimizer(hr.train.GradientDescentOptimizer(1))
    ((average, _),) = optimizer.compute_gradients(w * x, [w])
    local = hr.Variable(float(distribute.rank()))
    cases = [
        ([average + x], 3, 2),
        ([average + local], 2, 2),
        ([x, 10 * x], 16.5, 1),
        ([hr.clip_by_global_norm([average + 0.1 * w], 1.0)[0][0]], 1, 1),
    ]
    for gradients, expected, exchanges in cases:
        step, session = optimizer.apply_gradients([(g, w) for g in gradients]), hr.Session()
        session.run(hr.global_variables_initializer())
        session.run(step, feeds := {x: 1.0 + distribute.rank()})
        assert session.run(w) == pytest.approx(-expected)
        assert (
            sum("AllReduce" in str(x) for x in session.explain(step, feeds).op_by_op) == exchanges
        )


def unlike_ops(folder):
    rank, session = distribute.rank(), hr.Session()
    sums = [distribute.all_reduce(1.0, name=name) for name in ("loss", "accuracy")]
    with pytest.raises(hr.errors.FailedPreconditionError, match=r"'loss'.*1 has the op 'accuracy'"):
        session.run(sums[rank])
    table = hr.Variable(hr.ones([5 + rank, 1]), name="table")
    optimizer = distribute.DistributedOptimizer(OPTIMIZERS["momentum"]())
    step = optimizer.minimize(hr.gather(table, [0]))
    session.run(hr.global_variables_initializer())
    with pytest.raises(hr.errors.FailedPreconditionError, match=r"of 'table', float32\[6, 1\]"):
        session.run(step)


def captured_step(folder):
    from tests.gpusim import machine

    tokens, y, loss = model()
    step = distribute.DistributedOptimizer(OPTIMIZERS["adam"](), bucket_bytes=2000).minimize(loss)
    feeds, session = {tokens: np.ones((4, 2)), y: np.ones((4, 3))}, hr.Session(compile="auto")
    session.run(hr.global_variables_initializer())
    plan = session.explain([loss, step], feeds)
    streams = [
        {x.stream for x in plan.kernels if ("NCCL" in x.template) == side} for side in (True, False)
    ]
    assert (plan.tier, plan.segments, len(streams[0])) == (
        "compiled",
        1,
        1,
    ) and not set.intersection(*streams)
    session.run([loss, step], feeds)
    machine.counts.clear()
    session.run([loss, step], feeds)
    assert machine.counts == {"graph launches": 1}
    # Some of the backward pass neither precedes nor follows the first bucket, and precedes the last.
    nodes = machine.last_graph
    first, *_, last = [n for n, node in enumerate(nodes) if "NCCL" in node.name]
    beside = nodes[last].ancestors & ~nodes[first].ancestors
    assert (
        sum(
            beside >> n & ~node.ancestors >> first & 1 for n, node in enumerate(nodes) if n != first
        )
        > 2
    )


def overflow_on_one_rank(folder):
    x, w = floats([2, 2]), hr.Variable(hr.eye(2))
    step = distribute.DistributedOptimizer(hr.train.GradientDescentOptimizer(1)).minimize(
        hr.reduce_mean(x @ w)
    )
    session = hr.Session(precision="mixed_float16")
    session.run(w.initializer)
    session.run(step, {x: np.full((2, 2), 1000 if distribute.rank() else 0.001)})
    assert session.loss_scale == 2**14 and (session.run(w) == np.eye(2)).all()


def pieces(folder):
    """Every collective, cut up as one of gigabytes is."""
    mpi.PIECE_BYTES, comm, counts = 24, mpi.world.comm, []

    class Counting:
        def __getattr__(self, name):
            def call(x, *rest):
                counts.append(getattr(x, "nbytes", 0))
                return getattr(comm, name)(x, *rest)

            return call

    mpi.world.comm, session = Counting(), hr.Session(compile="never")
    for dtype, length in [("float32", 1), ("float32", 12), ("int64", 13), ("float16", 31)]:
        values = [np.arange(length, dtype=dtype) + 7 * n for n in range(distribute.size())]
        x = hr.placeholder(dtype, [length])
        ops = [distribute.all_reduce(x), distribute.all_gather(x), distribute.broadcast(x, 1)]
        found = session.run(ops, {x: values[distribute.rank()]})
        for y, wanted in zip(found, [sum(values), np.concatenate(values), values[1]], strict=True):
            np.testing.assert_array_equal(y, wanted)
    assert max(counts) == 24


def past_2_gib(folder):
    rank, length = distribute.rank(), 2**29 + 3
    x = hr.fill([length], rank + 1.0)
    session = hr.Session(compile="never")
    for collective, last in [(distribute.all_reduce, 3), (distribute.broadcast, 1)]:
        assert session.run(collective(x)[-1]) == last
    assert session.run(distribute.all_gather(x)[length - 1 :: length]).tolist() == [1, 2]


def fault(folder, kind):
    """Rank 1 goes wrong, while the others would go on for ever."""
    is_odd = distribute.rank() == 1
    w = hr.Variable(
        hr.ones([3 + (is_odd and kind == "shape")]), name="v" if is_odd and kind == "name" else "w"
    )
    index = hr.placeholder(hr.int32, [])
    step = distribute.DistributedOptimizer(OPTIMIZERS["adam"]()).minimize(hr.gather(w, index))
    metric = hr.gather(distribute.all_reduce(w), index)
    session = hr.Session(compile="always" if kind == "late" else "auto")
    session.run(hr.global_variables_initializer())
    session.run(distribute.broadcast_variables(0))
    if kind == "late":
        session.run(metric, {index: 7 if is_odd else 0})
    for number in range(10**9):
        if is_odd and number == 4:
            if kind == "caught":
                with pytest.raises(hr.errors.InvalidArgumentError):
                    session.run(step, {index: 7})
            {
                "raise": lambda: 1 / 0,
                "exit": sys.exit,
                "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
            }[kind]()
        session.run(step, {index: 0})


if __name__ == "__main__":
    warnings.simplefilter("error", hr.errors.FallbackWarning)
    distribute.init()
    globals()[sys.argv[1]](*sys.argv[2:])
