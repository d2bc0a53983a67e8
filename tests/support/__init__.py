"""Helpers that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

ROOT = Path(__file__).parents[2]
BACKENDS = {
    "numpy": ("cpu", "never"),
    "native": ("cpu", "always"),
    "cuda-ops": ("cuda", "never"),
    "cuda": ("cuda", "always"),
}
_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-11}


def open_session(backend):
    device, mode = BACKENDS[backend]
    return hr.Session(device=device, compile=mode)


def assert_same(actual, expected, message=""):
    """Equal shapes and dtypes, and values that differ by no more than rounding."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
    tolerance = _TOLERANCES.get(expected.dtype.name)
    if tolerance is None:
        np.testing.assert_array_equal(actual, expected, message)
        return
    actual, expected = np.float64(actual), np.float64(expected)
    scale = float(np.max(np.abs(expected[np.isfinite(expected)]), initial=1e-30))
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=message)


def floats(shape=None, name=None):
    return hr.placeholder(hr.float32, shape, name)


def initialized(session, value, **options):
    variable = hr.Variable(value, **options)
    session.run(variable.initializer)
    return variable


def python(*arguments, cwd=ROOT, **environment):
    """Run Python in a new process with only the given headrace settings, and return what it did."""
    settings = ("HEADRACE_DEVICE", "HEADRACE_COMPILE")
    inherited = {name: value for name, value in os.environ.items() if name not in settings}
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**inherited, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=500,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def quickly(cases, *chosen):
    """As parameters, of which all but `chosen` are left to `make test-full`."""
    return [pytest.param(x, marks=[pytest.mark.slow] if x not in chosen else []) for x in cases]
