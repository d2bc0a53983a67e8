"""What the real cuBLASLt, cuDNN and NCCL can say with no GPU. Only `make test-full` installs them."""

import importlib.util

import pytest

import headrace as hr
from headrace._src.engine.cuda import cublas, cudnn, nccl
from headrace._src.engine.cuda.library import LibraryError
from tests import gpusim
from tests.test_nvrtc import parameter_names, real_cupy  # noqa: F401

pytestmark = [
    pytest.mark.slow,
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
