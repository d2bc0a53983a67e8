"""Gradients as slices, and updates that touch only their rows."""

import tracemalloc

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized, open_session

OPTIMIZERS = {
    "sgd": lambda: hr.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: hr.train.MomentumOptimizer(0.1, 0.9),
    "adagrad": lambda: hr.train.AdagradOptimizer(0.1),
    "rmsprop": lambda: hr.train.RMSPropOptimizer(0.1, momentum=0.5),
}


def lookup_step(optimizer, rows):
    table, ids = hr.Variable(hr.ones([rows, 16])), hr.placeholder(hr.int32, [None])
    loss = hr.reduce_sum(hr.sin(hr.nn.embedding_lookup(table, ids))) + hr.reduce_sum(
        hr.gather(table, ids[:1])
    )
    return table, ids, OPTIMIZERS[optimizer]().minimize(loss)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_tier_moves_only_the_rows_looked_up(session, optimizer):
    table, ids, step = lookup_step(optimizer, 6)
    reference = open_session("numpy")
    for runner in (session, reference):
        runner.run(hr.global_variables_initializer())
        runner.run(step, {ids: [4, 1, 4, 4]})
    before = session.run(table)
    old, _ = session.run([table, step], {ids: [2, 1, 1, 2]})
    reference.run(step, {ids: [2, 1, 1, 2]})
    np.testing.assert_array_equal(old, before)
    np.testing.assert_allclose(session.run(table), reference.run(table), 1e-5)
    assert (session.run(table) != before).any(1).nonzero()[0].tolist() == [1, 2]
    before = session.run(hr.global_variables())
    pytest.raises(hr.errors.InvalidArgumentError, session.run, step, {ids: [0, 1, 6, 2]})
    np.testing.assert_equal(session.run(hr.global_variables()), before)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_work_or_memory_grows_with_the_table(optimizer):
    _, ids, step = lookup_step(optimizer, 100_000)
    feeds = {ids: np.arange(50) % 7}
    plan = open_session("native").explain(step, feeds)
    assert plan.tier == "compiled" and plan.arena_bytes < 100_000
    assert max(np.prod(kernel.extents) for kernel in plan.kernels) < 100_000
    session = open_session("numpy")
    session.run(hr.global_variables_initializer())
    tracemalloc.start()
    session.run(step, feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_slices_are_fetched_as_slices_and_used_as_a_dense_tensor(session):
    table = initialized(session, np.ones((3, 2), "f"))
    (slices,) = hr.gradients(hr.gather(table, [[2, 2]]), table)
    found, dense, norm = session.run([slices, slices * 1, hr.global_norm([slices])])
    assert (found.indices.tolist(), found.values.shape, found.dense_shape.tolist()) == (
        [2, 2],
        (2, 2),
        [3, 2],
    )
    assert (dense.tolist(), norm) == ([[0, 0], [0, 0], [2, 2]], 2)
    assert isinstance(hr.gradients([hr.gather(table, [0]), table * 2], table)[0], hr.Tensor)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_scatters_chain_and_may_read_their_own_variable(session, dtype):
    v = initialized(session, np.arange(4).astype(dtype))
    swapped = hr.scatter_update(v, [0, 1, 2, 3], v)
    assert session.run(hr.scatter_update(v, [3, 2, 1, 0], v)).tolist() == [3, 2, 1, 0]
    session.run(hr.scatter_update(v, v_ids := hr.cast(v, hr.int32), hr.cast(v_ids, dtype) * 2).op)
    assert session.run(swapped).tolist() == [0, 2, 4, 6]
    session.run(hr.scatter_sub(hr.scatter_add(v, [[1], [1]], 5), [3], [1]).op)
    assert session.run(v).tolist() == [0, 12, 4, 5]


def test_scatters_in_a_loop_and_misfit_updates(session):
    v, updates = initialized(session, np.zeros(3, "f")), floats()

    def body(n):
        with hr.control_dependencies([hr.scatter_add(v, [n % 3], [1.0])]):
            return n + 1

    session.run(hr.while_loop(lambda n: n < 7, body, [0]))
    pytest.raises(
        hr.errors.InvalidArgumentError,
        session.run,
        hr.scatter_add(v, [0, 1], updates),
        {updates: [1]},
    )
    assert session.run(v).tolist() == [3, 2, 2]


def test_adamw_is_adam_and_a_decay_that_the_rate_does_not_scale(session):
    decayed, spared, plain = (hr.Variable([1.0, -2.0]) for _ in range(3))
    step = hr.train.AdamWOptimizer(0.25, 0.1).minimize(
        decayed * 3 + spared * 3, decay_var_list=[decayed]
    )
    other = hr.train.AdamOptimizer(0.1).minimize(plain * 3)
    session.run(hr.global_variables_initializer())
    session.run([step, other])
    np.testing.assert_allclose(
        session.run([hr.add(decayed, [0.25, -0.5]), spared]), [session.run(plain)] * 2, 1e-6
    )


def test_a_subclass_may_write_its_own_hooks(session):
    class Signs(hr.train.Optimizer):
        def _create_slots(self, var_list):
            for var in var_list:
                self._zeros_slot(var, "count", self._name)

        def _resource_apply_dense(self, grad, var):
            return hr.group(
                var.assign_sub(hr.sign(grad)), self.get_slot(var, "count").assign_add(var * 0 + 1)
            )

        def _apply_sparse(self, grad, var):
            return hr.scatter_sub(var, grad.indices, hr.sign(grad.values))

    dense, table = (
        hr.Variable([5.0], constraint=lambda x: hr.maximum(x, 4.5)),
        hr.Variable([5.0, 5.0]),
    )
    step = Signs(False, "Signs").minimize(dense + hr.gather(table, [1, 1]))
    session.run(hr.global_variables_initializer())
    session.run(step)
    assert [x.tolist() for x in session.run(hr.global_variables())] == [[4.5], [5, 4], [1], [0, 0]]
