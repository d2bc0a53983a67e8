"""`make gpu-check` must say what did and did not run."""

import sys
import time

import pytest

from tests import gpu_check
from tests.gpu_check import Group
from tests.support import python

TESTS = """
import pytest, time
def test_right(): pass
def test_wrong(): assert 1 + 1 == 3
def test_absent(): pytest.skip("no such thing")
def test_endless(): time.sleep(1000)
"""


@pytest.mark.slow
def test_it_ends_with_every_failure_even_of_a_group_that_hangs(tmp_path, capfd):
    (tmp_path / "test_some.py").write_text(TESTS)
    refusing = [sys.executable, "-c", "print('========= Error: Device not supported')"]
    groups = [
        Group("fine", [sys.executable, "-c", "pass"], 1),
        Group("broken", [sys.executable, "-c", "raise SystemExit(3)"], 1),
        Group("refused", ["false"], 1, refusing),
        Group("absent", ["false"], 1, ["no-such-sanitizer"]),
        Group("tests", [*gpu_check.PYTEST, str(tmp_path)], 1),
    ]
    assert not gpu_check.check_all(groups, time.monotonic() + 12)
    lines = capfd.readouterr().out.partition("== 3 failures\n")[2].splitlines()
    assert lines.pop(1).endswith("test_wrong: assert (1 + 1) == 3")
    assert lines == [
        "broken: ended with status 3",
        "tests: stopped when its time ran out",
        "== summary",
        "fine: passed",
        "broken: FAILED",
        "refused: not run: Error: Device not supported",
        "absent: not run: no-such-sanitizer is not on the PATH",
        "tests: FAILED, 1 passed, 1 failed, 1 skipped (Skipped: no such thing)",
    ]


def test_with_no_gpu_no_test_passes_under_the_gpu_option():
    files = [
        "tests/cuda/test_routes.py",
        "tests/cuda/test_selfcheck.py",
        "tests/cuda/test_launches.py",
    ]
    chosen = "products_cases and MatMul or remembered or one_graph_launch and pinn"
    with pytest.raises(AssertionError) as caught:
        python(
            "-m", "pytest", "-q", "--tb=no", "--gpu", *files, "-k", chosen, CUDA_VISIBLE_DEVICES=""
        )
    assert "skipped" in str(caught.value) and " passed" not in str(caught.value)
