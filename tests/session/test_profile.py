import json
from pathlib import Path

import numpy as np

import headrace as hr
from tests.support import floats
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
    assert "models.py:" in str(profile) and "dense/MatMul" in str(profile)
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
