import json
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, open_session
from tests.support.models import losses, training, transformer


def test_a_profile_lists_each_kernel_with_its_source_and_changes_no_state(
    session, backend, tmp_path
):
    fetches, feeds = training(transformer)
    batch = feeds(np.random.default_rng(1))
    with hr.Session() as twin:
        assert losses(session, fetches, feeds, 1) == losses(twin, fetches, feeds, 1)
        profile = session.profile(fetches, batch, runs=1)
        assert session.run(fetches, batch) == twin.run(fetches, batch)
    plan = session.explain(fetches, batch)
    assert len(profile.kernels) == len(plan.kernels or plan.op_by_op)
    assert profile.seconds > 0 or backend == "cuda"  # a simulated kernel takes no time
    assert "models.py:" in str(profile) and profile.kernels[0].ops[0] in str(profile)
    assert any("dense/MatMul" in kernel.ops for kernel in profile.kernels)
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads(Path(tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["ph"]) for event in events] == [
        (k.kernel, "X") for k in profile.kernels
    ]
    np.testing.assert_allclose(events[-1]["ts"] + events[-1]["dur"], profile.seconds * 1e6)


def test_a_profile_shows_what_runs_between_segments():
    x = floats([3])
    y = hr.py_func(np.sin, [x * 2], hr.float32) + 1
    profile = hr.Session(device="cpu", compile="auto").profile(y, {x: [1, 2, 3]})
    assert [kernel.kernel for kernel in profile.kernels] == [
        "map 3",
        "op by op: CallbackKernel",
        "map 3",
    ]


@pytest.mark.parametrize("name", ["native", "cuda"])
def test_a_kernels_bytes_and_operations_are_counted(gpu, name):
    a, b, session = floats([30, 20]), floats([20, 10]), open_session(name)
    y, feeds = hr.exp(a @ b), {a: np.zeros(a.dims), b: np.zeros(b.dims)}
    for (kernel,) in (session.explain(y, feeds).kernels, session.profile(y, feeds).kernels):
        assert (kernel.nbytes, kernel.operations) == (4 * (600 + 200 + 300), 300 * (2 * 20 + 1))
    assert "4.40kB" in str(session.explain(y, feeds))


def test_a_profile_gives_the_share_of_the_peak_over_all_of_a_loops_turns():
    x, session = floats([40, 40]), open_session("native")
    _, y = hr.while_loop(lambda i, y: i < 9, lambda i, y: (i + 1, y @ x), [0, x])
    profile = session.profile(y, {x: np.eye(40)})
    product = max(profile.kernels, key=lambda row: row.operations)
    assert product.operations == 9 * 2 * 40**3
    rate = product.operations / product.seconds
    assert product.share_of_peak == pytest.approx(rate / profile.peak_operations)
    assert "% of peak" in str(profile)
