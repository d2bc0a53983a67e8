"""NumPy against native C against CUDA, on seeded random programs."""

import numpy as np
import pytest

import headrace as hr
from tests.random_graphs import RandomProgram
from tests.support import open_session


def seeds(quick, full):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(full)]


def trace(program, name):
    with open_session(name) as session:
        session.run(hr.global_variables_initializer())
        steps = [session.run(program.fetches, program.feeds(step))[0] for step in range(2)]
        return [*steps[0], *steps[1], *session.run(program.variables)]


def compare(seed, names):
    program = RandomProgram(seed)
    expected = trace(program, "numpy")
    for name in names:
        for number, (actual, wanted) in enumerate(zip(trace(program, name), expected, strict=True)):
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(
                actual, wanted, 1e-8, 1e-9, err_msg=f"{name}, value {number}"
            )


@pytest.mark.parametrize("seed", seeds(12, 120))
def test_native_and_cuda_agree_with_numpy(seed, gpu):
    compare(seed, ["native", "cuda-ops", "cuda"])


@pytest.mark.parametrize("seed", seeds(20, 300))
def test_native_agrees_with_numpy(seed):
    compare(1000 + seed, ["native"])
