"""The first-use check of each CUDA route, with faults planted in the simulator."""

import pytest

import headrace as hr
from headrace._src.engine.cuda import selfcheck
from tests import gpusim
from tests.support import floats


@pytest.fixture(autouse=True)
def new_machine(simulator, monkeypatch, tmp_path):
    monkeypatch.setattr(selfcheck, "_verdicts", {})
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))


def doubles(mode):
    x = floats([])
    y = x * 2
    with hr.Session(device="cuda", compile=mode) as session:
        return [session.run(y, {x: n}) for n in range(4)] == [0, 2, 4, 6]


def test_a_pass_is_remembered_on_disk(monkeypatch):
    assert doubles("always")
    monkeypatch.setattr(selfcheck, "_verdicts", {})
    monkeypatch.setattr(selfcheck, "_problem", lambda *args, **kwargs: pytest.fail("checked twice"))
    assert doubles("always")


def test_broken_capture_is_named_and_replaced_by_plain_launches(monkeypatch, tmp_path):
    monkeypatch.setattr(gpusim.streams.Graph, "launch", lambda self, stream: None)
    with pytest.warns(hr.errors.FallbackWarning, match="capture failed its self-check"):
        assert doubles("always")
    assert len(list(tmp_path.glob("*.passed"))) == 1  # that of plain launches


def test_broken_kernels_are_named_and_replaced_by_op_by_op(monkeypatch):
    monkeypatch.setattr(gpusim.modules.Function, "_run", lambda *args: [])
    with pytest.warns(hr.errors.FallbackWarning, match="kernels failed their self-check"):
        assert doubles("auto")
    with pytest.raises(hr.errors.CompileError, match="self-check"):
        doubles("always")
