"""What can be held against the real CuPy and NVRTC on a machine with no GPU."""

import functools
import importlib
import inspect
import re
import sys

import numpy as np
import pytest

import headrace as hr
from headrace._src.cuda_kernels import nvrtc
from headrace._src.engine.cuda import launches
from headrace._src.engine.cuda.launches import kernel_of
from headrace._src.engine.runtime import segment
from headrace._src.graph.primitive import EXAMPLES
from tests import gpusim
from tests.support import open_session, quickly
from tests.support.cases import build, dtypes_of, is_costly, operand_values
from tests.support.models import MODELS, losses, training
from tests.support.signatures import parameter_names

pytestmark = [
    pytest.mark.skipif(sys.platform == "darwin", reason="there is no CuPy for macOS"),
    pytest.mark.usefixtures("real_cupy"),
]
ARCHITECTURES = ["sm_80", "sm_90"]


@pytest.mark.parametrize("arch", quickly(ARCHITECTURES, "sm_90"))
@pytest.mark.slow
def test_every_primitives_kernels_compile_to_cubins(arch, monkeypatch, pytestconfig):
    sources, compile_region = set(), segment.compile_region

    def record(*args):
        schedule = compile_region(*args)
        sources.update(kernel.source for kernel in map(kernel_of, schedule.launches) if kernel)
        return schedule

    monkeypatch.setattr(segment, "compile_region", record)
    with gpusim.installed(), open_session("cuda") as session:
        for primitive, case in EXAMPLES:
            if is_costly(primitive) and not pytestconfig.getoption("--full"):
                continue
            built = [build(primitive, operand_values(case, dtype)) for dtype in dtypes_of(case)]
            session.explain(
                [y for y, _ in built], {x: v for _, feeds in built for x, v in feeds.items()}
            )
    assert len(sources) > 200
    assert nvrtc.compile_cubin(nvrtc.translation_unit(sorted(sources)), arch).startswith(b"\x7fELF")


@pytest.mark.parametrize("model", quickly(MODELS, *MODELS[:2]))
def test_each_launch_passes_what_its_compiled_kernel_declares(model, monkeypatch):
    passed, units = {}, []
    call, start = gpusim.modules.Function.__call__, launches.Launches.__init__

    def record_source(self, *args):
        start(self, *args)
        units.append(nvrtc.translation_unit([self.source]))

    def record_call(kernel, grid, block, args, stream):
        passed.setdefault(kernel.name, set()).add(tuple(8 * np.asarray(x).nbytes for x in args))
        call(kernel, grid, block, args, stream=stream)

    monkeypatch.setattr(gpusim.modules.Function, "__call__", record_call)
    monkeypatch.setattr(launches.Launches, "__init__", record_source)
    with gpusim.installed(), open_session("cuda") as session:
        losses(session, *training(model), 1)
    for arch in ARCHITECTURES:
        ptx = "".join(nvrtc.compile_ptx(source, arch) for source in units)
        declared = {
            name: {tuple(int(bits) for bits in re.findall(r"\.param \.[ubfs](\d+)", parameters))}
            for name, parameters in re.findall(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL)
        }
        assert declared == passed


def test_a_kernel_that_does_not_compile_is_reported_with_the_log():
    with pytest.raises(hr.errors.CompileError, match="missing"):
        nvrtc.compile_cubin("__global__ void k() { missing(); }", "sm_90")


def stand_in_members():
    for module, members in gpusim.stand_ins().items():
        is_installed = module.startswith("cupy") and not module.endswith(("nccl", "compiler"))
        for name, member in members.items() if is_installed else ():
            yield module, name, member
    for kind in (gpusim.streams.Stream, gpusim.streams.Graph):
        for name in sorted(CUPY_METHODS & vars(kind).keys()):
            yield "cupy.cuda", f"{kind.__name__}.{name}", getattr(kind, name)
    for name, member in vars(gpusim.arrays.ndarray).items():
        if not name.startswith("_"):
            yield "cupy", f"ndarray.{name}", member


CUPY_METHODS = {"synchronize", "record", "wait_event", "begin_capture", "end_capture", "launch"}


@pytest.mark.parametrize(
    ("module", "name", "member"),
    list(stand_in_members()),
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_the_stand_in_has_real_cupys_names_and_parameters(module, name, member):
    package, *path = f"{module}.{name}".split(".")
    real = functools.reduce(getattr, path, importlib.import_module(package))
    if not callable(member):
        assert isinstance(member, property) or member == real
    elif not name.endswith("Error") and name != "Graph":  # never constructed by the back end
        ours = [n for n in parameter_names(member) if n not in ("self", "args", "kwargs")]
        theirs = [n for n in parameter_names(real) if n != "self"]
        assert [n for n in theirs if n in ours] == ours
        assert not {"args", "kwargs"} <= set(inspect.signature(member).parameters) or not theirs


def test_a_users_kernel_may_use_cudas_headers_and_plain_helpers():
    source = """#include <cuda_fp16.h>
    struct Vector { float at; };
    float twice(float x) { return 2 * x; }
    extern "C" __global__ void k(__half *x) { x[0] = twice(x[0]); }"""
    assert nvrtc.compile_cubin(nvrtc.translation_unit([source], ["ptx.cuh", "scalar.h"]), "sm_90")
