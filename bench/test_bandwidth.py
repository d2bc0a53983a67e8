"""Large fused kernels against a plain copy on the same GPU, in bytes that must move per second."""

import statistics

import numpy as np
import pytest

import headrace as hr

pytestmark = pytest.mark.cuda
ROWS, COLUMNS, RUNS = 1 << 16, 1024, 20


def layer_norm(x):
    mean, variance = hr.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * hr.rsqrt(variance + 1e-5)


# Each reads its inputs once and writes one result.
KERNELS = {
    "map": lambda x, y: hr.nn.relu(x * y + 1),
    "softmax row": lambda x, y: hr.nn.softmax(x + y),
    "norm row": lambda x, y: layer_norm(x + y),
}


def copy_seconds(cupy, array):
    out, times = cupy.empty_like(array), []
    for _ in range(RUNS):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        out.data.copy_from_device_async(array.data, array.nbytes)  # so that the GPU is not idle
        start.record()
        out.data.copy_from_device_async(array.data, array.nbytes)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1e3)
    return statistics.median(times)


@pytest.mark.parametrize("case", KERNELS)
def test_bandwidth(record, case):
    import cupy

    values = [cupy.random.standard_normal((ROWS, COLUMNS), np.float32) for _ in range(2)]
    with hr.Graph().as_default(), hr.Session(device="cuda") as session:
        feeds = {hr.placeholder(hr.float32, value.shape): value for value in values}
        (kernel,) = session.profile(KERNELS[case](*feeds), feeds, RUNS).kernels
    record["bytes per second"] = 3 * values[0].nbytes / kernel.seconds
    record["copy"] = 2 * values[0].nbytes / copy_seconds(cupy, values[0])
    record["share of a copy"] = record["bytes per second"] / record["copy"]
