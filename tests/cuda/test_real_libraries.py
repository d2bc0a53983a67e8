"""What the real cuBLASLt, cuDNN and NCCL can say with no GPU. Only `make test-full` installs them."""

import importlib.util
import os
import subprocess
import sys

import pytest

import headrace as hr
from headrace._src.engine.cuda.libraries import cublas, cudnn, nccl
from headrace._src.engine.cuda.libraries.base import LibraryError
from tests import gpusim, stubdriver
from tests.support import ROOT
from tests.support.signatures import parameter_names

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("real_cupy"),
    pytest.mark.skipif(not importlib.util.find_spec("cudnn"), reason="cuDNN is not installed"),
]


@pytest.mark.parametrize("dtype", [hr.float16, hr.bfloat16, hr.float32, hr.float64])
def test_cublas_accepts_every_descriptor_and_would_refuse_a_wrong_width(dtype):
    matrices = cublas.Matrices(True, 40, 1600, 16)
    problem = cublas.Problem(dtype, (3, 20, 30, 40), matrices, matrices, True, True)
    gemm = cublas.Gemm(cublas.Cublas(), problem)
    with pytest.raises(LibraryError, match="status 7"):
        gemm._product.set(cublas._TRANSA, cublas.c_int64(0))


@pytest.mark.parametrize("unknown", range(3))
@pytest.mark.parametrize("dtype", [hr.bfloat16, hr.float32])
def test_cudnn_accepts_each_convolutions_graph(unknown, dtype):
    library, shapes = cudnn.Cudnn(), ((2, 9, 8, 16), (32, 3, 2, 16), (2, 5, 6, 32))
    library.handle = None
    problem = cudnn.Convolution(unknown, shapes, dtype, (1, 0), (2, 1), (1, 2), False)
    assert cudnn.CudnnCall(library, problem).results == [(shapes[unknown], dtype)]


def test_the_stand_in_has_the_front_ends_names_and_parameters():
    real = cudnn.Cudnn().api
    assert all(hasattr(real, name) for name in gpusim.cudnn.API)
    for kind in ("numerical_note", "heur_mode"):
        assert set(getattr(gpusim.cudnn, kind).__members__) <= set(getattr(real, kind).__members__)
    assert set(vars(gpusim.cudnn.data_type)) <= set(real.data_type.__members__)
    for kind in ("pygraph", "tensor"):
        for name in vars(getattr(gpusim.cudnn, kind)):
            assert name.startswith("_") or hasattr(getattr(real, kind), name)
    for name in ("sdpa", "sdpa_backward", "__init__"):
        theirs = getattr(real.pygraph, name).__doc__
        assert all(f"{x}: " in theirs for x in parameter_names(getattr(gpusim.cudnn.pygraph, name)))


def test_nccl_has_the_stand_ins_parameters_and_our_codes():
    real = importlib.import_module("cupy.cuda.nccl")
    assert real.available and all(hasattr(real, name) for name in gpusim.nccl.API)
    for name in ("allReduce", "allGather", "broadcast"):
        ours, theirs = (getattr(x.NcclCommunicator, name) for x in (gpusim.nccl, real))
        assert parameter_names(ours) == parameter_names(theirs)
    assert {name: getattr(real, f"NCCL_{name.upper()}") for name in nccl._TYPES} == nccl._TYPES


def in_a_process_that_has_only_wheels(script):
    """The loader's cache is all that would show it a CUDA toolkit on the system."""
    loader = "/lib64/ld-linux-x86-64.so.2"
    preamble = """
import headrace as hr
from headrace._src.engine.cuda.libraries import cudnn
def attention(dtype, is_backward):
    library = cudnn.Cudnn()
    library.handle = None
    strides = (64 * 576, 64, 576, 1)  # three heads each of q, k and v, side by side
    merged = (64 * 192, 64, 192, 1)
    outputs = [cudnn.Placed(0, 192 * n, strides) for n in range(3)]
    layouts = [strides] * 3 + [merged] * 2, outputs
    if not is_backward:
        layouts = [strides] * 3, [cudnn.Placed(0, 0, merged)]
    problem = cudnn.Attending((2, 3, 64, 64, 64), dtype, 0.1, True, *layouts)
    return cudnn.CudnnCall(library, problem)
"""
    environment = {"PYTHONPATH": str(ROOT), "PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": ""}
    command = [loader, "--inhibit-cache", "--argv0", sys.executable, sys.executable]
    command += ["-c", preamble + script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.skipif(bool(stubdriver.why_not()), reason="it needs Linux on x86-64")
def test_cudnns_attention_finds_the_runtime_among_the_wheels():
    script = """
try:
    attention(hr.float16, False)
except Exception as error:
    print(error)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line})
"""
    *complaint, runtime = in_a_process_that_has_only_wheels(script).stdout.splitlines()
    assert "site-packages" in runtime and " " not in runtime
    assert "libcudart" not in "".join(complaint)  # with no GPU, it stops at the driver


@pytest.mark.skipif(bool(stubdriver.why_not()), reason=str(stubdriver.why_not()))
def test_cudnn_accepts_attentions_graphs_for_an_h100():
    script = """
import os
from tests import stubdriver
stubdriver.install()
os.environ["CUDNN_FRONTEND_CUDART_LIB_NAME"] = stubdriver.driver._name
print([len(attention(x, flag).results) for x in (hr.float16, hr.bfloat16) for flag in (False, True)])
"""
    done = in_a_process_that_has_only_wheels(script)
    assert done.stdout == "[2, 1, 2, 1]\n", done.stderr
