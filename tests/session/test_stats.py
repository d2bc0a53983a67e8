"""What a session says about its own work."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.runtime import families
from tests.support import floats


def test_stats_count_runs_by_tier():
    x = floats([None], name="x")
    y, z = hr.exp(x, name="y"), hr.unique(hr.exp(x))[0]
    with hr.Session(device="cpu", compile="auto") as session:
        for _ in range(5):
            session.run(y, {x: [1, 2]})
            session.run(z, {x: [1, 2]})
        session.run_steps(y, {x: np.ones((4, 2))})
        found = {entry.fetches: entry for entry in session.stats()}
    entry = found["y:0",]
    assert entry.runs == {"op by op": 2, "partly compiled": 0, "compiled": 7}
    assert (entry.feeds, entry.compilations) == (("x:0",), 1)
    assert [seconds > 0 for seconds in entry.seconds.values()] == [True, False, True]
    assert entry.compile_seconds > 0 and "7 runs compiled" in str(entry)
    assert found[z.name,].runs == {"op by op": 2, "partly compiled": 3, "compiled": 0}


def test_a_step_that_keeps_compiling_names_the_axis(monkeypatch):
    monkeypatch.setattr(families, "MAX_FAMILIES", 0)
    x = floats([2, None], name="x")
    y = x + 1
    session = hr.Session(device="cpu", compile="auto")
    with pytest.warns(hr.errors.FallbackWarning, match="axis 1 of 'x:0'") as said:
        for length in np.repeat(range(2, 16), 3):
            session.run(y, {x: np.ones((2, length))})
    assert len(said) == 1


def test_profiling_an_initializer_does_not_keep_it_from_working():
    v = hr.Variable([1.0, 2.0])
    with hr.Session(device="cpu", compile="always") as session:
        session.profile(v.initializer, runs=1)
        pytest.raises(hr.errors.FailedPreconditionError, session.run, v)
        session.run(v.initializer)
        assert session.run(v).tolist() == [1, 2]


def test_explaining_between_two_restores_keeps_the_second(tmp_path):
    v = hr.Variable(0.0)
    y, saver, session = hr.random_uniform([], seed=1) + v, hr.train.Saver(), hr.Session()
    session.run(v.initializer)
    draws = [(session.run(y), saver.save(session, tmp_path / name)) for name in "abc"]
    session = hr.Session()
    saver.restore(session, draws[0][1])
    session.explain(y)
    saver.restore(session, draws[1][1])
    assert session.run(y) == draws[2][0]
