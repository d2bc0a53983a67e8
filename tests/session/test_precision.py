"""Halves, mixed precision and loss scaling."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.plan import mixed_precision
from tests.support import floats, initialized, quickly
from tests.support.models import MODELS, losses, training


@pytest.mark.parametrize("dtype", [hr.float16, hr.bfloat16])
def test_halves_accumulate_in_float32(session, dtype):
    x = hr.placeholder(dtype, [3, 4096])
    fetches = [hr.reduce_sum(x, 1), hr.reduce_mean(x) * 4096, hr.matmul(x, x, transpose_b=True)]
    fetches.append(hr.add_n([x[0, 0] * 4064, *[x[0, 0]] * 32]))
    for result in session.run(fetches, {x: np.ones(x.dims)}):
        assert result.dtype == dtype.numpy
        assert (result == 4096).all()


def test_bfloat16_rounds_to_nearest_even_and_keeps_its_range(session):
    x = floats([6])
    values = [1 + 2**-8, 1 + 3 * 2**-8, 3e38, np.nan, -np.inf, 3.4e38]
    found = session.run(hr.cast(hr.cast(x, hr.bfloat16), hr.float32), {x: values})
    np.testing.assert_allclose(found, [1, 1 + 2**-6, 3.004055e38, np.nan, -np.inf, np.inf], 1e-6)


@pytest.mark.parametrize("name", ["mixed_bfloat16", "mixed_float16"])
def test_only_products_are_narrowed(backend, name):
    x, w = floats([2, 2]), hr.Variable(np.eye(2, dtype="f") * (1 + 2**-13))
    session = hr.Session(precision=name)
    session.run(w.initializer)
    product, plain = session.run([x @ w, x * w], {x: np.eye(2)})
    assert (product.dtype, product[0, 0], plain[0, 0]) == (np.float32, 1, 1 + 2**-13)


@pytest.mark.parametrize("model", quickly(MODELS, *MODELS[:2]))
@pytest.mark.parametrize("name", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_models_train_in_mixed_precision(model, name, device, gpu, libraries_at_any_size):
    fetches, feeds = training(model)
    expected = losses(hr.Session(device="cpu", compile="never"), fetches, feeds, 4)
    session = hr.Session(device=device, compile="always", precision=name)
    found = losses(session, fetches, feeds, 4)
    assert found != expected
    np.testing.assert_allclose(found, expected, 0.03)
    plan = session.explain(fetches, feeds(np.random.default_rng(0)))
    assert (plan.op_by_op, plan.segments) == ([], 1)


@pytest.fixture
def scaled(backend):
    """A session, and a step whose gradient for each weight is the value fed."""
    session, size = hr.Session(precision="mixed_float16"), floats([])
    w, count = initialized(session, np.zeros((3, 3), "f")), initialized(session, 0)
    loss = hr.reduce_sum(hr.matmul(np.eye(3, dtype="f"), w)) * size
    step = hr.train.GradientDescentOptimizer(1.0).minimize(loss, count)

    def run(value):
        session.run(step, {size: value})
        return session.run(w)[0, 0], session.run(count), session.loss_scale

    return run


def test_a_gradient_below_float16s_range_survives(scaled):
    assert scaled(2.0**-30) == (-(2.0**-30), 1, 2**15)


def test_an_overflow_skips_the_step_and_halves_the_scale(scaled):
    assert [scaled(4) for _ in range(3)] == [(0, 0, 2**14), (0, 0, 2**13), (-4, 1, 2**13)]


def test_the_scale_grows_after_a_quiet_spell(scaled, monkeypatch):
    monkeypatch.setattr(mixed_precision, "GROWTH_INTERVAL", 2)
    assert [scaled(2.0**-10)[2] for _ in range(4)] == [2**15, 2**16, 2**16, 2**17]


def test_a_nan_that_no_scale_cures_shows(scaled):
    results = [scaled(np.nan)[0] for _ in range(16)]
    assert results[:15] == [0] * 15
    assert np.isnan(results[15])


def test_gradients_that_cannot_be_scaled_stay_in_float32(backend):
    x, w = floats([2, 2]), floats([2, 2])
    looped = hr.while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, y @ w), (0, x))[1]
    slopes = [hr.gradients(y * 2.0**-30, x)[0] for y in (x @ w, looped)]
    session = hr.Session(precision="mixed_float16")
    assert (np.array(session.run(slopes, {x: np.eye(2), w: np.eye(2)})) == 2.0**-30).all()


def test_gradients_are_not_scaled_where_an_overflow_could_not_be_skipped(backend):
    session, x = hr.Session(precision="mixed_float16"), hr.ones([3, 3])
    w, count = initialized(session, 3 * np.eye(3, dtype="f")), initialized(session, 0)
    by_x, by_w = hr.gradients(x @ w * 4, [x, w])
    assert (session.run(initialized(session, by_x)) == 12).all()
    assert (session.run([by_x, count.assign_add(1)])[0] == 12).all()
    looped = hr.while_loop(lambda v: v[0, 1] > -1, lambda v: w.assign_sub(by_w), [hr.zeros([3, 3])])
    session.run([looped, count.assign_add(1)])
    assert (session.run(w)[0, 1], session.run(count)) == (-12, 2)


def test_an_overflow_skips_the_writes_in_a_branch_too(backend):
    session, x = hr.Session(precision="mixed_float16"), hr.ones([3, 3])
    w, count = initialized(session, 3 * np.eye(3, dtype="f")), initialized(session, 1)
    (by_w,) = hr.gradients(x @ w * 4, w)
    step = hr.cond(count > 0, lambda: w.assign_sub(by_w), lambda: w)
    seen = [session.run(step)[0, 1] for _ in range(4)]
    assert seen == [0, 0, 0, -12] and session.loss_scale == 2**12


def test_attention_is_scaled_with_its_mask_and_stays_on_cudnn(gpu, libraries_at_any_size):
    random = np.random.default_rng(0)
    x, mask = (hr.Variable(np.float32(random.normal(size=(8, 8)))) for _ in range(2))
    slopes = [hr.Variable(hr.zeros([8, 8])) for _ in range(2)]
    outputs = [hr.nn.scaled_dot_product_attention(x, x, x, given) for given in (None, mask)]
    steps = [
        slope.assign(hr.gradients(hr.sin(y) * 2.0**-27, source)[0] * 2.0**27)
        for slope, y, source in zip(slopes, outputs, (x, mask), strict=True)
    ]
    found = []
    for name in ("float32", "mixed_float16"):
        session = hr.Session(device="cuda", compile="always", precision=name)
        session.run(hr.global_variables_initializer())
        found.append(session.run(steps))
    np.testing.assert_allclose(*found, atol=0.02)
    assert [k.template for k in session.explain(steps[0]).kernels].count("cuDNN") == 2


@pytest.mark.parametrize("dtype", [hr.float16, hr.bfloat16])
def test_adam_on_half_variables_keeps_its_averages_in_float32(session, dtype):
    w = hr.Variable(hr.zeros([2], dtype))
    step = hr.train.AdamOptimizer(0.01).minimize(hr.reduce_sum(w))
    session.run(hr.global_variables_initializer())
    session.run_steps(step, steps=5)
    np.testing.assert_allclose(np.float32(session.run(w)), -0.05, 0.02)
