"""A plan is data, each stage can be printed, and the tests' validator sees a broken pass."""

import dataclasses
import secrets

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.compiler import pipeline
from headrace._src.engine.native.device import CpuDevice
from headrace._src.engine.runtime import segment
from headrace._src.engine.runtime.tiering import HOT_STREAK, WAITING_RUNS
from tests.support import floats, initialized, open_session
from tests.support.models import mlp, training


@pytest.fixture
def compiled(monkeypatch):
    """The regions that go through the compiler during the test."""
    regions, compile_region = [], segment.compile_region
    monkeypatch.setattr(
        segment, "compile_region", lambda *args: regions.append(args[0]) or compile_region(*args)
    )
    return regions


def test_explaining_allocates_nothing_and_draws_nothing(monkeypatch):
    huge = hr.Variable(hr.random_normal([10**6, 10**6]))
    y = hr.cond(hr.reduce_sum(huge) > 0, lambda: hr.random_uniform([]), lambda: 0.0)
    monkeypatch.setattr(secrets, "randbits", lambda count: pytest.fail("a key was drawn"))
    monkeypatch.setattr(CpuDevice, "_allocate", lambda *args: pytest.fail("memory was taken"))
    assert open_session("native").explain(y).kernels


def test_a_step_is_compiled_once_for_explain_profile_and_run(backend, compiled, loaded):
    fetches, feeds = training(mlp)
    session, batch = hr.Session(), feeds(np.random.default_rng(0))
    session.run(hr.global_variables_initializer())
    del compiled[:], loaded[:]
    for _ in range(2):
        session.explain(fetches, batch)
        session.profile(fetches, batch, 1)
        session.run(fetches, batch)
    assert len(compiled) == len(loaded) == int(backend in ("native", "cuda"))


def test_explain_and_profile_change_neither_values_nor_when_a_step_gets_hot(patient):
    x, n = floats([None]), hr.placeholder(hr.int32, [])
    y, found = hr.tile(hr.tanh(x) * hr.exp(x), [n]), []
    for looks in (False, True):
        session, results = hr.Session(device="cpu", compile="auto"), []
        for step in range(HOT_STREAK + WAITING_RUNS + 1):
            for size in range(4) if looks else ():
                session.explain(y, {x: np.zeros(999 - size), n: 2})
            if looks:
                session.profile(y, {x: np.ones(999), n: 2}, 1)
            results.append(session.run(y, {x: np.linspace(-3, step, 999), n: 2}).tobytes())
        found.append(results)
    assert found[0] == found[1]


def test_a_delegate_takes_each_interpreters_own_thread_limit(monkeypatch):
    x, delegate, limits, load = floats([4]), hr.lite.NativeDelegate(), [], CpuDevice.load
    monkeypatch.setattr(CpuDevice, "load", lambda *a: limits.append(a[-1].max_threads) or load(*a))
    interpreters = [
        hr.lite.Interpreter.from_graph(
            [x], [x * 2], num_threads=n, experimental_delegates=[delegate]
        )
        for n in (1, 2, None)
    ]
    for interpreter in interpreters:
        interpreter.run([np.ones(4, "f")])
    assert limits == [1, 2, None]


@pytest.mark.parametrize("backend", ["native", "cuda"], indirect=True)
def test_a_step_is_dumped_after_each_pass_down_to_its_source(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_DUMP", str(tmp_path / "new folder"))
    x, w = floats([3, 8], "x"), floats([8, 5], "w")
    y = hr.reduce_sum(hr.tanh(x @ w, "activation"), 1, name="total")
    hr.Session().run(y, {x: np.ones(x.dims), w: np.ones(w.dims)})
    plan, step = sorted((tmp_path / "new folder").iterdir())
    texts = {path.stem[3:]: path.read_text() for path in sorted([*plan.iterdir(), *step.iterdir()])}
    passes = {x.__name__ for x in (*pipeline.REGION_PASSES, *pipeline.JOB_PASSES)}
    assert passes | {"program", "lower", "fuse", "build_nests", "plan_arena"} < texts.keys()
    assert "%3: float32[3, 5] = Tanh(%2)  # activation\n" in texts["program"]
    assert "%2: float32[3, 5] = MatMul(%0, %1)" in texts["prune"]
    assert (
        "contract over k < 8 of Mul(input1[i / 5 * 8 + k], input2[k * 5 + i % 5])" in texts["lower"]
    )
    assert "gemm over b < 1, m < 3, n < 5:" in texts["build_nests"]
    assert "tanh_f32" in texts["source"]


def test_a_programs_text_shows_its_bodies_and_callbacks(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_DUMP", str(tmp_path))
    session = open_session("numpy")
    count = initialized(session, 0.0, name="count")
    y = hr.while_loop(
        lambda x: x < 3,
        lambda x: x + hr.py_func(abs, [count.assign_add(1)], hr.float32),
        0.0,
        hr.TensorShape(None),
    )
    assert session.run(y) == 3
    text = (sorted(tmp_path.iterdir())[-1] / "00-program.txt").read_text()
    for part in ("= While{", "\n  body:\n", "PyFunc{func=abs", "\n    Store{cell='count'}("):
        assert part in text


def test_a_dump_folder_that_is_a_file_is_named(monkeypatch):
    monkeypatch.setenv("HEADRACE_DUMP", __file__)
    with pytest.raises(ValueError, match="HEADRACE_DUMP must be a folder"):
        open_session("numpy").run(hr.ones(1))


def without_first_instruction(region):
    return dataclasses.replace(region, instructions=region.instructions[1:])


def in_reverse(jobs, target):
    return jobs[::-1]


def all_at_zero(launches, alignment, plan_arena=pipeline.plan_arena):
    offsets, nbytes = plan_arena(launches, alignment)
    return dict.fromkeys(offsets, 0), nbytes


@pytest.mark.parametrize(
    ("name", "broken", "message"),
    [
        ("REGION_PASSES", [*pipeline.REGION_PASSES, without_first_instruction], "nothing has made"),
        ("JOB_PASSES", [*pipeline.JOB_PASSES, in_reverse], "after in_reverse: an array is read"),
        ("plan_arena", all_at_zero, "live arrays overlap"),
    ],
)
def test_the_validator_names_the_pass_that_broke_the_ir(monkeypatch, name, broken, message):
    x = floats([8, 8])
    monkeypatch.setattr(pipeline, name, broken)
    with pytest.raises(AssertionError, match=message):
        open_session("native").explain(x @ x @ x @ x, {x: np.ones((8, 8))})
