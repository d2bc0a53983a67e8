"""Run-time checks, and the aids of HEADRACE_CHECK."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.graph.ops import pointwise
from tests.support import floats, initialized, open_session
from tests.support.models import losses, mlp, training

LOOKUPS = {
    "gather": lambda w, i: hr.gather(w, i, axis=1, name="culprit"),
    "gather_nd": lambda w, i: hr.gather_nd(w, i[:, None], name="culprit"),
    "embedding": lambda w, i: hr.nn.embedding_lookup(w, i, name="culprit"),
    "labels": lambda w, i: hr.nn.sparse_softmax_cross_entropy_with_logits(
        labels=i, logits=w, name="culprit"
    ),
    "scatter": lambda w, i: hr.scatter_nd(i[:, None], w, [3, 3], name="culprit"),
    "update": lambda w, i: hr.tensor_scatter_nd_update(w, i[:, None], w, name="culprit"),
}


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_bad_index_names_its_op_and_applies_no_update(session, lookup):
    w, i = hr.Variable(np.eye(3, dtype="f")), hr.placeholder(hr.int64, [3])
    loss = hr.reduce_sum(LOOKUPS[lookup](w, i) ** 2)
    train = hr.train.MomentumOptimizer(0.1, 0.5).minimize(loss, hr.train.create_global_step())
    session.run(hr.global_variables_initializer())
    session.run(train, {i: [0, 1, 2]})
    before = session.run(hr.global_variables())
    for bad in (3, -1, 2**32, -(2**63)):
        with pytest.raises(hr.errors.InvalidArgumentError, match="culprit"):
            session.run(train, {i: [0, bad, 2]})
        np.testing.assert_equal(session.run(hr.global_variables()), before)
    session.run(train, {i: [0, 1, 2]})
    assert session.run(hr.train.get_global_step()) == 2


def test_numerics_stops_at_the_first_op_and_shows_its_line(backend, monkeypatch):
    monkeypatch.setenv("HEADRACE_CHECK", "numerics")
    session, x = hr.Session(), floats([2])
    w = initialized(session, 1.0)
    logs = hr.log(x, name="culprit")
    step = w.assign_add(hr.reduce_sum(hr.sqrt(logs * 0)))
    masked = hr.nn.softmax(x + np.float32([0, -np.inf]))
    assert session.run(masked, {x: [1, 2]}).tolist() == [1, 0]
    for value, problem in ((0, "made an infinity"), (-1, "made a NaN")):
        with pytest.raises(hr.errors.InvalidArgumentError, match=f"'culprit': {problem}") as caught:
            session.run(step, {x: [1, value]})
        assert 'logs = hr.log(x, name="culprit")' in str(caught.value)
    assert session.run(w) == 1
    with pytest.raises(hr.errors.InvalidArgumentError, match="made an infinity"):
        session.run(hr.exp(x), {x: [-np.inf, 1000]})
    assert session.run(hr.clip_by_global_norm([x], 1.0)[0][0], {x: [0, 0]}).tolist() == [0, 0]


def test_compiled_is_not_blinded_by_a_huge_element(monkeypatch):
    monkeypatch.setenv("HEADRACE_CHECK", "compiled")
    monkeypatch.setattr(pointwise.SIN, "function", pointwise.TANH.function)
    with pytest.raises(hr.errors.InternalError, match="differs"):
        open_session("native").run(
            hr.sin(x := floats([3])) + np.float32([0, 0, -1e9]), {x: [3, 4, 5]}
        )


@pytest.mark.parametrize("name", ["native", "cuda"])
def test_compiled_leaves_right_steps_alone_and_finds_a_wrong_one(name, gpu, monkeypatch):
    step = training(mlp)
    plain = losses(open_session(name), *step, 3)
    monkeypatch.setenv("HEADRACE_CHECK", "compiled")
    np.testing.assert_array_equal(losses(open_session(name), *step, 3), plain)
    monkeypatch.setattr(pointwise.SIN, "function", pointwise.TANH.function)
    x = floats([2])
    with pytest.raises(hr.errors.InternalError, match="'culprit': differs by"):
        open_session(name).run(hr.add(hr.sin(x), 1, "culprit"), {x: [1, 2]})


def test_an_unknown_check_is_refused(monkeypatch):
    monkeypatch.setenv("HEADRACE_CHECK", "numeric")
    with pytest.raises(ValueError, match="numerics"):
        hr.Session()


@pytest.mark.parametrize("size", [2**20, 2**31])
def test_an_impossible_allocation_is_refused_at_once(session, size):
    n, x = hr.placeholder(hr.int64, []), floats([])
    y = hr.fill([n, n, 64], x) + 1
    with pytest.raises(hr.errors.ResourceExhaustedError):
        session.run(y, {n: size, x: 1})
    assert session.run(y, {n: 1, x: 1}).sum() == 128


def test_names_never_reach_generated_source(backend, tmp_path, monkeypatch):
    folder = tmp_path / "càche $(touch x); \"dir'"
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(folder))
    x = floats([2], "marker-in.put")
    y = hr.check_numerics(hr.exp(x, "marker/op"), '*/ marker"); %s%n\n#error')
    y.op.set_attr("note", "marker\n#error")
    y.op.set_device("marker\n#error")
    session = hr.Session()
    assert session.run(y, {x: [0, 0]}).tolist() == [1, 1]
    with pytest.raises(hr.errors.InvalidArgumentError, match="%s%n"):
        session.run(y, {x: [0, 1000]})
    assert not any(b"marker" in path.read_bytes() for path in folder.glob("*.*"))
    assert folder.exists() or backend not in ("native", "cuda")
