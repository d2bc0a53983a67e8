"""TensorFlow 1 scripts, run unedited, report what real TensorFlow did (see tests/oracle)."""

import functools
import subprocess

import pytest

from tests import oracle
from tests.support import python

slow = pytest.mark.slow
COMPILED = [
    pytest.param("cpu", "always", marks=slow),
    pytest.param("cuda", "always", marks=[slow, pytest.mark.gpu]),
]
MARKS = {
    script: [slow] if script == "contrib_sequences" else []
    for script in oracle.TABLES + oracle.CONTRIB
}
CASES = [
    pytest.param(script, case, marks=marks)
    for script, marks in MARKS.items()
    for case in oracle.stored(script)
]
stored = functools.cache(oracle.stored)


@pytest.fixture
def report(request):
    def on(script, device, mode):
        launcher = request.getfixturevalue("gpu") if device == "cuda" else ()
        return _report(launcher, script, device, mode)

    return on


@functools.cache
def _report(launcher, script, device, mode):
    """A script that stops is an error for each of its cases, and is not run again for each."""
    command = [*launcher, "-m", "headrace", "run", oracle.SCRIPTS / f"{script}.py"]
    try:
        done = python(*command, HEADRACE_DEVICE=device, HEADRACE_COMPILE=mode)
    except (AssertionError, subprocess.TimeoutExpired) as error:
        return {"error": str(error)}
    return oracle.parse(done.stdout)


def check(script, actual, expected):
    if problems := oracle.differences(script, actual, expected):
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.parametrize(("device", "mode"), [("cpu", "auto"), *COMPILED])
@pytest.mark.parametrize("script", oracle.TRAINING)
def test_a_script_trains_as_on_tensorflow(report, script, device, mode, pytestconfig):
    if device == "cuda" and pytestconfig.option.stub_driver:
        pytest.skip("a whole training script takes minutes of translated PTX")
    check(script, report(script, device, mode), stored(script))


@pytest.mark.parametrize(("script", "case"), CASES)
@pytest.mark.parametrize(("device", "mode"), [("cpu", "never"), *COMPILED])
def test_a_case_gives_what_tensorflow_gives(report, script, case, device, mode):
    table = report(script, device, mode)
    check(script, table if "error" in table else table[case], stored(script)[case])
    assert list(table) == list(stored(script))  # so every case has a stored value


def test_a_sample_of_the_slow_table_gives_what_tensorflow_gives():
    script = "contrib_sequences"
    cases = [
        "layer_norm_lstm",
        "crf_likelihood",
        "crf_decode",
        "two_mechanisms",
        "beam_search_coverage",
        "buckets",
    ]
    done = python(
        "-m",
        "headrace",
        "run",
        oracle.SCRIPTS / f"{script}.py",
        *cases,
        HEADRACE_DEVICE="cpu",
        HEADRACE_COMPILE="never",
    )
    check(script, oracle.parse(done.stdout), {case: stored(script)[case] for case in cases})


def test_the_comparison_sees_differences():
    right = [[1.0], "a"]
    assert not oracle.differences("api_math", [[1.00001], "a"], right)
    for wrong in ([[1.001], "a"], [[float("nan")], "a"], [[1.0], "b"], [[1.0]], {"error": "no"}):
        assert oracle.differences("api_math", wrong, right)
