"""The simulator must catch what a real GPU would get wrong, so each kind of fault is planted here."""

import numpy as np
import pytest

from headrace._src.cuda_kernels import nvrtc
from headrace._src.engine import cache
from headrace._src.engine.compiler import pipeline
from headrace._src.engine.compiler.passes import streams
from headrace._src.engine.runtime import segment
from tests import gpusim
from tests.support import open_session
from tests.support.models import losses, mlp, training

SOURCE = """
extern "C" __global__ void fill(float *out, float value) { out[threadIdx.x] = value; }
extern "C" __global__ void copy(float *out, const float *in) { out[threadIdx.x] = in[threadIdx.x]; }
extern "C" __global__ void flip(float *out, const float *in, int waits) {
  __shared__ float staged[64];
  staged[threadIdx.x] = in[threadIdx.x];
  if (waits) __syncthreads();
  out[threadIdx.x] = staged[63 - threadIdx.x];
}
extern "C" __global__ void shift(float *x) { x[threadIdx.x] = x[(threadIdx.x + 1) % 64]; }
struct alignas(16) Wide { float at[4]; };
extern "C" __global__ void wide(float *x) { ((Wide *)(x + 33))[0] = ((Wide *)x)[0]; }
extern "C" __global__ void diverge(float *x) { if (threadIdx.x % 2) x[0] = __shfl_xor_sync(~0u, 1.0f, 1); }
"""


@pytest.fixture
def cupy(simulator):
    import cupy

    return cupy


@pytest.fixture
def launch(cupy):
    path = cache.build(
        SOURCE,
        nvrtc.toolchain("sm_90"),
        (".cu", ".cubin"),
        lambda text: nvrtc.compile_cubin(text, "sm_90"),
    )
    module = cupy.cuda.Module()
    module.load_file(str(path))

    def call(name, *args, stream=None, threads=64, blocks=1):
        with stream or gpusim.streams.current_stream():
            module.get_function(name)((blocks,), (threads,), args)

    return call


def vectors(cupy, count):
    return [cupy.empty(64, np.float32) for _ in range(count)]


def test_memory_starts_poisoned_and_is_out_of_the_hosts_reach(cupy):
    (x,) = vectors(cupy, 1)
    assert np.isnan(x.get()).all()
    for misuse in (
        np.asarray,
        lambda x: x + np.ones(64),
        lambda x: np.ones(64) * x,
        lambda x: cupy.exp(np.ones(2)),
    ):
        with pytest.raises(TypeError):
            misuse(x)
    assert cupy.take(cupy.arange(3), cupy.asarray([4])).get() == 1


def test_a_barrier_is_honoured_and_a_missing_one_is_caught(cupy, launch):
    x, y = cupy.arange(64, dtype=np.float32), *vectors(cupy, 1)
    launch("flip", y, x, np.int32(1))
    assert y.get().tolist() == list(range(63, -1, -1))
    launch("flip", y, x, np.int32(0))
    with pytest.raises(gpusim.Fault, match="race on shared memory"):
        y.get()


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (lambda launch, x: launch("fill", x, np.float32(1), threads=96), "write out of bounds"),
        (lambda launch, x: launch("fill", x, np.float32(1), blocks=2), "race between threads"),
        (lambda launch, x: launch("shift", x), "race between threads"),
        (lambda launch, x: launch("wide", x, threads=1), "misaligned"),
        (lambda launch, x: launch("diverge", x), "shuffle"),
        (lambda launch, x: launch("fill", x, 1.0), "widths"),
        (lambda launch, x: launch("fill", np.uint64(x.data.ptr + 2), np.float32(1)), "misaligned"),
        (lambda launch, x: launch("fill", np.uint64(x.copy().data.ptr), np.float32(1)), "live"),
    ],
)
def test_faults_within_one_launch_are_caught(cupy, launch, plant, message):
    (x,) = vectors(cupy, 1)
    with pytest.raises(gpusim.Fault, match=message):
        plant(launch, x)
        x.get()


@pytest.mark.parametrize("captures", [False, True])
@pytest.mark.parametrize("waits", [False, True])
def test_only_events_order_two_streams(cupy, launch, captures, waits):
    x, y = vectors(cupy, 2)
    main, side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    if captures:
        main.begin_capture(cupy.cuda.runtime.streamCaptureModeThreadLocal)
    side.wait_event(main.record())
    launch("fill", x, np.float32(7), stream=main)
    if waits:
        side.wait_event(main.record())
    launch("copy", y, x, stream=side)
    main.wait_event(side.record())
    if captures:
        main.end_capture().launch(main)
    if waits:
        main.synchronize()
        assert (y.get() == 7).all()
    else:
        with pytest.raises(gpusim.Fault, match="race between"):
            main.synchronize()


@pytest.mark.parametrize("misuse", ["allocate", "synchronize", "leave unjoined"])
def test_capture_refuses_what_cuda_refuses(cupy, launch, misuse):
    (x,) = vectors(cupy, 1)
    main, side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    main.begin_capture(cupy.cuda.runtime.streamCaptureModeThreadLocal)
    with main, pytest.raises(RuntimeError):
        x.get()
    if misuse == "leave unjoined":
        side.wait_event(main.record())
        launch("fill", x, np.float32(1), stream=side)
    else:
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            vectors(cupy, 1) if misuse == "allocate" else main.synchronize()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError) as caught:
        main.end_capture()
    assert caught.value.status == (904 if misuse == "leave unjoined" else 901)
    main.synchronize()


def forget_waits(monkeypatch):
    monkeypatch.setattr(
        pipeline,
        "assign_streams",
        lambda *args: [x._replace(waits=()) for x in streams.assign_streams(*args)],
    )


def plan_memory_for_one_stream(monkeypatch):
    plan_arena = pipeline.plan_arena

    def serial(launches, alignment):
        return plan_arena(
            [x._replace(stream=0, clock=(n - 1,)) for n, x in enumerate(launches)], alignment
        )

    monkeypatch.setattr(pipeline, "plan_arena", serial)


@pytest.mark.usefixtures("libraries_at_any_size")  # so that weight gradients run on the side
@pytest.mark.parametrize("plant", [forget_waits, plan_memory_for_one_stream])
def test_a_planners_mistake_is_caught_from_the_running_kernels(simulator, monkeypatch, plant):
    fetches, feeds = training(mlp)
    plant(monkeypatch)
    monkeypatch.setattr(segment, "compile_region", pipeline.compile_region)  # with no validator
    with pytest.raises(gpusim.Fault, match="race between"):
        losses(open_session("cuda"), fetches, feeds, 1)
