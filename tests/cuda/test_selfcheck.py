"""The first-use check of each CUDA route, with faults planted in the simulator."""

import pytest

import headrace as hr
from headrace._src.engine.cuda import emit, layout, selfcheck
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
    assert len(list(tmp_path.glob("*.passed"))) == 2  # plain launches, and their mapped results


def test_broken_kernels_are_named_and_replaced_by_op_by_op(monkeypatch):
    monkeypatch.setattr(gpusim.modules.Function, "_run", lambda *args: [])
    with pytest.warns(hr.errors.FallbackWarning, match="kernels failed their self-check"):
        assert doubles("auto")
    with pytest.raises(hr.errors.CompileError, match="self-check"):
        doubles("always")


def test_results_are_copied_where_kernels_cannot_reach_the_hosts_memory(monkeypatch, simulator):
    start = layout.Staging.__init__

    def astray(self, layout, device):
        start(self, layout, device)
        self.addresses = {}

    monkeypatch.setattr(layout.Staging, "__init__", astray)
    with pytest.warns(hr.errors.FallbackWarning, match="mapped memory failed its self-check"):
        assert doubles("always")


def test_broken_chains_are_named_and_replaced_by_their_kernels(monkeypatch):
    body = emit.chain_body
    monkeypatch.setattr(emit, "chain_body", lambda *args: body(*args)._replace(blocks=1))
    x, session = floats([4, 4]), hr.Session(device="cuda", compile="always")
    with pytest.warns(hr.errors.FallbackWarning, match="chain fusion failed its self-check"):
        assert (session.run(x @ x @ x, {x: [[1] * 4] * 4}) == 16).all()
