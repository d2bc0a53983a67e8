"""Where CuPy, NVRTC and the driver differ from NumPy and the simulator. `make test` runs the tests
that are marked `sample` on the stub driver too.
"""

import gc
import importlib
import math
import re

import numpy as np
import pytest

import headrace as hr
from headrace._src.cuda_kernels import nvrtc
from headrace._src.engine.cuda import device, selfcheck
from headrace._src.engine.cuda import gpu as cuda_gpu
from headrace._src.engine.cuda.libraries import nccl
from headrace._src.engine.runtime import tiering
from headrace._src.graph.ops.collectives import AllGather, AllReduce, Broadcast
from headrace._src.graph.ops.constants import emit
from tests import stubdriver
from tests.support import floats, initialized, open_session, python

sample = pytest.mark.sample
each_gpu_tier = pytest.mark.parametrize("backend", ["cuda-ops", "cuda"], indirect=True)
needs_host = pytest.mark.skipif(bool(stubdriver.why_not()), reason=str(stubdriver.why_not()))


@needs_host
def test_the_sample_passes_on_the_stub_driver():
    printed = python("-m", "pytest", "-q", "--stub-driver", "-m", "sample", __file__).stdout
    assert int(re.search(r"(\d+) passed", printed)[1]) >= 15 and "skipped" not in printed


@needs_host
@pytest.mark.slow
def test_the_digits_train_as_a_captured_graph_on_the_real_cupy():
    script = """
import runpy
from tests import stubdriver
runpy.run_path("examples/digits.py", run_name="__main__")
print("graph launches:", stubdriver.calls("cudaGraphLaunch"))
"""
    printed = python("-c", "from tests import stubdriver; stubdriver.install()" + script).stdout
    assert "device: cuda:0, tier: compiled" in printed
    assert float(re.search(r"accuracy: (\S+)", printed)[1]) >= 0.97
    assert int(re.search(r"graph launches: (\d+)", printed)[1]) >= 1490


@sample
@each_gpu_tier
def test_a_scalar_keeps_the_sign_of_its_zero_on_every_way_in(session):
    x, variable = floats([]), initialized(session, np.float32(-0.0))
    ways = [
        x,
        variable,
        hr.pad(hr.reshape(x + 1, [1]), [[1, 0]], constant_values=-0.0)[0],
        hr.py_func(lambda: np.float32(-0.0), [], hr.float32),
    ]
    assert session.run([1 / y for y in ways], {x: -0.0}) == [-math.inf] * len(ways)


@sample
@each_gpu_tier
def test_subnormals_are_kept(session):
    x, tiny = floats([2]), floats([])
    logarithms, ratio = session.run(
        [hr.log(hr.nn.softmax(x)), (tiny * 0) / (tiny + tiny)], {x: [0, -90], tiny: 1e-39}
    )
    np.testing.assert_allclose(logarithms, [0, -90], 1e-5)
    assert ratio == 0


@needs_host
def test_subnormals_are_kept_by_a_kernel_that_the_script_had_used_before():
    script = """
from tests import stubdriver
stubdriver.install()
import cupy, numpy, headrace as hr
tiny = numpy.full(2, 1e-39, "f")
assert not (cupy.asarray(tiny) + cupy.asarray(tiny)).get().any()
x = hr.placeholder(hr.float32)
assert hr.Session(device="cuda").run(x + x, {x: tiny}).all()
print("kept")
"""
    assert python("-c", script).stdout == "kept\n"


@sample
@each_gpu_tier
def test_sizes_that_overflow_are_refused(session):
    n, x = hr.placeholder(hr.int64, []), floats([])
    for y in (hr.fill([n, n, 64], x), hr.Variable(hr.fill([2**31, 2**31, 64], x)).initializer):
        with pytest.raises(hr.errors.ResourceExhaustedError):
            session.run(y, {n: 2**31, x: 1})


@sample
@pytest.mark.parametrize("backend", ["cuda-ops"], indirect=True)
def test_a_negative_nan_sorts_last(session):
    x = floats([4])
    assert session.run(hr.argsort(x), {x: [1, -np.nan, np.inf, 0]}).tolist() == [3, 0, 2, 1]


@pytest.fixture
def one_rank(gpu, monkeypatch):
    """Builds a step with every kind of collective, which a job of one rank would leave out."""
    if not importlib.import_module("cupy.cuda.nccl").available:
        pytest.skip("NCCL is not installed")
    monkeypatch.setattr(nccl, "_communicators", {})
    x = floats([3])
    total = emit(Broadcast(0, 1), emit(AllReduce(0, 1), x * 2) + 1)
    return x, emit(AllGather(0, 1), total * x)


@sample
@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_collective_of_one_rank_runs_inside_a_capture(one_rank, mode, monkeypatch):
    x, y = one_rank
    session, calls, enqueue = hr.Session(device="cuda", compile=mode), [], nccl.NcclCall.enqueue
    session.run(y, {x: [0, 0, 0]})
    monkeypatch.setattr(nccl.NcclCall, "enqueue", lambda *a: calls.append(a) or enqueue(*a))
    assert session.run(y, {x: [1, 2, 3]}).tolist() == [[3, 10, 21]]
    assert len(calls) == (3 if mode == "never" else 0)  # so the graph holds them


# These plant faults in the driver, or count its calls.


@sample
@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_broken_link_ends_the_wait_for_a_collective(stub, one_rank, mode, monkeypatch):
    x, y = one_rank
    session, not_ready, remote_error = hr.Session(device="cuda", compile=mode), 600, 6
    session.run(y, {x: [0, 0, 0]})
    monkeypatch.setattr(nccl, "connect", lambda *args: None)  # it would notice before the step
    with (
        stub.failing("cudaStreamQuery", not_ready),
        stub.failing("ncclCommGetAsyncError", remote_error),
        pytest.raises(hr.errors.InternalError, match="NcclError: NCCL_ERROR_REMOTE"),
    ):
        session.run(y, {x: [1, 2, 3]})


@sample
@pytest.mark.parametrize(
    ("function", "status", "mode", "error"),
    [
        ("cublasGemmEx", 13, "never", hr.errors.InternalError),
        ("cublasGemmEx", 3, "never", hr.errors.ResourceExhaustedError),
        ("ncclAllReduce", 2, "never", hr.errors.InternalError),
        ("cudaHostAlloc", 2, "always", hr.errors.ResourceExhaustedError),
        ("cuModuleLoadData", 218, "always", hr.errors.CompileError),
        ("cudaGraphLaunch", 719, "always", hr.errors.InternalError),
    ],
)
def test_a_librarys_error_comes_out_as_one_of_ours(stub, one_rank, function, status, mode, error):
    x, y = one_rank
    session = hr.Session(device="cuda", compile=mode)
    session.run(y, {x: [1, 2, 3]})
    product = hr.reshape(y, [3, 1]) @ y
    with stub.failing(function, status), pytest.raises(error):
        session.run(product, {x: [1, 2, 3]})
    assert session.run(product, {x: [1, 2, 3]})[0].tolist() == [9, 30, 63]


@sample
@pytest.mark.filterwarnings("ignore:.*Stream.__del__")  # CuPy's, of the stream that was never made
def test_errors_in_opening_a_gpu_and_in_cupys_compiler_come_out_as_ours(stub, monkeypatch):
    monkeypatch.setattr(cuda_gpu, "_spare_pools", {})
    with stub.failing("cudaStreamCreateWithPriority", 46), pytest.raises(hr.errors.InternalError):
        hr.Session(device="cuda")
    opened = device.CudaDevice(0)
    with pytest.raises(hr.errors.InternalError, match="CompileException"):
        opened.call(opened.xp.RawKernel("nonsense", "k").compile)
    with pytest.raises(hr.errors.InternalError, match="TypeError"):
        opened.call(opened.xp.exp, np.ones(2))


@sample
@pytest.mark.parametrize("capture", [True, False])
def test_evicted_and_closed_code_is_unloaded_with_its_pinned_memory(stub, capture, monkeypatch):
    def held():
        return stub.calls("cuModuleLoadData") - stub.calls(
            "cuModuleUnload"
        ), stub.driver.pinned_bytes()

    monkeypatch.setattr(tiering, "MAX_BYTES", 1)
    x, options = floats([None]), {"device": "cuda", "compile": "always", "capture": capture}
    hr.Session(**options).run(x + 1, {x: [1]})  # the self-checks
    gc.collect()
    y, (modules, nbytes), session = x * 3, held(), hr.Session(**options)
    for size in (1, 2, 1100):
        session.run(y, {x: np.ones(size)})
        assert held()[0] == modules + 1
    assert 2 * 4400 <= held()[1] - nbytes < 2 * 4400 + 1024
    session.close()
    assert held() == (modules, nbytes)


@pytest.fixture
def plant_in_kernels(stub, monkeypatch, tmp_path):
    """Edits the source of every generated kernel, on a machine that has had no self-check."""
    monkeypatch.setattr(selfcheck, "_verdicts", {})
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    header = nvrtc.header

    def plant(old, new):
        assert any(old in header(name) for name in nvrtc.HEADERS)
        monkeypatch.setattr(nvrtc, "header", lambda name: header(name).replace(old, new))

    yield plant
    stub.driver.reset_context()


@sample
def test_a_missing_barrier_is_caught(plant_in_kernels):
    plant_in_kernels("__syncthreads();", "")
    with pytest.raises(hr.errors.CompileError, match="differ from NumPy"):
        open_session("cuda").run(floats([], "x") + 1, {"x:0": 1})


@sample
def test_a_self_check_that_crashes_the_gpu_is_left_out_from_then_on(stub, plant_in_kernels):
    misaligned = "*(volatile f32 *)(1 + (char *)&spare[0])"
    crash = f"__device__ f32 spare[2];\n#define tanhf(x) (x + {misaligned})\n#define UNARY"
    plant_in_kernels("#define UNARY", crash)
    x = floats([])
    with pytest.raises(hr.errors.InternalError, match=r"self-check of launch .* has crashed"):
        open_session("cuda").run(x + 1, {x: 1})
    stub.driver.reset_context()  # as in a new process
    with pytest.raises(hr.errors.CompileError, match="once crashed the GPU; delete"):
        open_session("cuda").run(x + 1, {x: 1})


@sample
def test_a_capture_refuses_an_allocation(stub):
    cuda = importlib.import_module("cupy").cuda
    stream = cuda.Stream(non_blocking=True)
    stream.begin_capture(cuda.runtime.streamCaptureModeThreadLocal)
    pytest.raises(cuda.runtime.CUDARuntimeError, cuda.Memory, 64).match("900")
    pytest.raises(cuda.runtime.CUDARuntimeError, stream.end_capture).match("901")
