"""Whole training steps: optimizers, tiers, and what the compiler makes of them."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.runtime.tiering import HOT_STREAK
from tests.support import floats, initialized, open_session
from tests.support.models import MODELS, losses, mlp, training


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["native", "cuda-ops", "cuda"])
def test_models_train_as_on_numpy_with_nothing_left_op_by_op(model, name, gpu):
    fetches, feeds = training(model)
    with open_session("numpy") as reference, open_session(name) as session:
        np.testing.assert_allclose(
            losses(session, fetches, feeds, 5), losses(reference, fetches, feeds, 5), 1e-4
        )
        if name != "cuda-ops":
            plan = session.explain(fetches, feeds(np.random.default_rng(0)))
            assert (plan.op_by_op, plan.segments) == ([], 1)


def test_an_mlp_step_is_its_products_and_little_else():
    fetches, feeds = training(mlp)
    plan = open_session("native").explain(fetches, feeds(np.random.default_rng(0)))
    templates = [kernel.template for kernel in plan.kernels]
    assert (templates.count("gemm"), templates.count("column")) == (8, 3)
    assert len(templates) <= 15


def test_a_steady_cuda_step_is_one_graph_launch_on_several_streams(
    simulator, libraries_at_any_size
):
    fetches, feeds = training(mlp)
    with hr.Session(device="cuda", compile="auto") as session:
        losses(session, fetches, feeds, HOT_STREAK)
        before = simulator.counts.copy()
        session.run(fetches, feeds(np.random.default_rng(1)))
        assert simulator.counts - before == {"graph launches": 1}  # so no allocation and no launch
        assert len({node.stream for node in simulator.last_graph}) > 1


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_compiled_step_trains_on_from_a_value_assigned_op_by_op(device, gpu, loaded):
    x = floats([None, 2])
    w = hr.Variable([[1.0], [2.0]])
    step = hr.train.GradientDescentOptimizer(0.5).minimize(hr.reduce_sum(x @ w))
    with hr.Session(device=device, compile="auto") as session:
        session.run(w.initializer)
        for _ in range(5):
            session.run(step, {x: [[2, 4]]})
        assert len(loaded) == 1
        session.run(w.assign(w * 0 + [[10.0], [20.0]]))
        session.run(step, {x: [[2, 4]]})
        assert session.run(w).tolist() == [[9], [18]]
        assert len(loaded) == 1


def sgd(w, g, state, t):
    return w - 0.1 * g


def momentum(w, g, state, t):
    state["a"] = 0.8 * state.get("a", 0) + g
    return w - 0.1 * state["a"]


def nesterov(w, g, state, t):
    state["a"] = 0.8 * state.get("a", 0) + g
    return w - 0.1 * (g + 0.8 * state["a"])


def adam(w, g, state, t):
    state["m"] = 0.8 * state.get("m", 0) + 0.2 * g
    state["v"] = 0.9 * state.get("v", 0) + 0.1 * g * g
    return w - 0.1 * np.sqrt(1 - 0.9**t) / (1 - 0.8**t) * state["m"] / (np.sqrt(state["v"]) + 0.01)


@pytest.mark.parametrize(
    ("optimizer", "formula"),
    [
        (lambda rate: hr.train.GradientDescentOptimizer(rate), sgd),
        (lambda rate: hr.train.MomentumOptimizer(rate, 0.8), momentum),
        (lambda rate: hr.train.MomentumOptimizer(rate, 0.8, use_nesterov=True), nesterov),
        (lambda rate: hr.train.AdamOptimizer(rate, 0.8, 0.9, 0.01), adam),
    ],
)
def test_optimizers_follow_their_formulas(session, optimizer, formula):
    expected, state = np.array([1.0, -2.0, 0.5]), {}
    w, rate, count = (
        hr.Variable(np.float32(expected)),
        floats([]),
        hr.train.get_or_create_global_step(),
    )
    loss = hr.reduce_sum(w**3)
    step = optimizer(rate).minimize(loss, count)
    session.run(hr.global_variables_initializer())
    for t in range(1, 5):
        before, _ = session.run([loss, step], {rate: 0.1})
        np.testing.assert_allclose(before, (expected**3).sum(), 1e-5)
        expected = formula(expected, 3 * expected**2, state, t)
    np.testing.assert_allclose(session.run(w), expected, 1e-5)
    assert session.run(count) == 4


def test_variables_have_tensorflows_names():
    optimizer = hr.train.AdamOptimizer()
    optimizer.minimize(hr.layers.dense(hr.layers.dense(floats([None, 2]), 2), 1, use_bias=False))
    names = ["dense/kernel", "dense/bias", "dense_1/kernel"]
    slots = [f"{name}/{slot}" for name in names for slot in ("Adam", "Adam_1")]
    assert [v.op.name for v in hr.global_variables()] == [
        *names,
        "beta1_power",
        "beta2_power",
        *slots,
    ]
    assert optimizer.get_slot(hr.trainable_variables()[1], "v").name == "dense/bias/Adam_1:0"


def test_a_loss_with_no_gradient_is_refused():
    hr.Variable(1.0, name="unused")
    with pytest.raises(ValueError, match=r"no gradient.*unused"):
        hr.train.AdamOptimizer().minimize(floats([]))


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_names_its_op_and_changes_nothing(session, label):
    w, labels = initialized(session, np.ones((2, 3), np.float32)), hr.placeholder(hr.int32, [2])
    entropies = hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=w, name="xent")
    step = hr.train.AdamOptimizer(0.1).minimize(entropies)
    session.run(hr.global_variables_initializer())
    session.run(step, {labels: [0, 1]})
    before = session.run(hr.global_variables())
    with pytest.raises(
        hr.errors.InvalidArgumentError, match=rf"'xent'.*{label} is not in \[0, 3\)"
    ) as caught:
        session.run(step, {labels: [0, label]})
    assert caught.value.op is entropies.op
    np.testing.assert_equal(session.run(hr.global_variables()), before)
    session.run(step, {labels: [0, 1]})
    assert session.run(w)[0, 0] > before[0][0, 0]


def test_the_average_of_a_dead_gradient_reaches_zero_and_a_nan_still_shows():
    w, gradient, optimizer = hr.Variable([1.0, 1.0]), floats([2]), hr.train.AdamOptimizer(beta1=0.7)
    step = optimizer.apply_gradients([(gradient, w)])
    with open_session("native") as session:
        session.run(hr.global_variables_initializer())
        for value in [[1, np.nan]] + [[0, 0]] * 400:
            session.run(step, {gradient: value})
        np.testing.assert_array_equal(session.run(optimizer.get_slot(w, "m")), [0, np.nan])
