"""Large fused kernels against a plain copy on the same GPU, in bytes that must move per second."""

import statistics

import numpy as np

ROWS, COLUMNS, RUNS = 1 << 16, 1024, 20
_ON_DEVICE = 3  # cudaMemcpyDeviceToDevice


def layer_norm(hr, x):
    mean, variance = hr.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * hr.rsqrt(variance + 1e-5)


# Each reads its inputs once and writes one result.
KERNELS = {
    "bandwidth-map": lambda hr, x, y: hr.nn.relu(x * y + 1),
    "bandwidth-softmax": lambda hr, x, y: hr.nn.softmax(x + y),
    "bandwidth-norm": lambda hr, x, y: layer_norm(hr, x + y),
}


def copy_seconds(cupy, source, target):
    stream, times = cupy.cuda.Stream(non_blocking=True), []

    def copy():
        cupy.cuda.runtime.memcpyAsync(
            target.data.ptr, source.data.ptr, source.nbytes, _ON_DEVICE, stream.ptr
        )

    for _ in range(RUNS):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        copy()  # so that the GPU is not idle
        stream.record(start)
        copy()
        stream.record(end)
        stream.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1e3)
    return statistics.median(times)


def measure(case):
    import cupy

    import headrace as hr

    values = np.random.default_rng(0).standard_normal((2, ROWS, COLUMNS), np.float32)
    values = [cupy.asarray(value, blocking=True) for value in values]
    with hr.Graph().as_default(), hr.Session(device="cuda") as session:
        feeds = {hr.placeholder(hr.float32, value.shape): value for value in values}
        (kernel,) = session.profile(KERNELS[case](hr, *feeds), feeds, RUNS).kernels
    rate = 3 * values[0].nbytes / kernel.seconds
    copy = 2 * values[0].nbytes / copy_seconds(cupy, *values)
    return {"bytes_per_second": rate, "share_of_a_copy": rate / copy}
