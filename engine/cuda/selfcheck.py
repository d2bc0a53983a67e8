"""Trying each route on a tiny case, the first time that a GPU, a driver and this code meet."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import numpy as np

from ...cuda_kernels import nvrtc
from ...graph import ops
from ...graph.graph import Graph
from ...graph.primitive import as_tuple
from ...shape.errors import CompileError
from ...shape.spec import Array, Spec
from ...shape.version import VERSION
from .. import cache
from ..compiler.pipeline import compile_region
from ..compiler.region import Instruction, Region
from ..compiler.schedule import Schedule
from ..fallback import warn_once
from .executable import CudaExecutable

if TYPE_CHECKING:
    from .device import CudaDevice

_verdicts: dict[str, dict[str, str | None]] = {}  # by machine, and then by route: what went wrong


def capture_works(device: CudaDevice) -> bool:
    """Whether steps can be captured. Raises CompileError if not even plain launches work."""
    runtime = device.xp.cuda.runtime
    gpu = runtime.getDeviceProperties(device.number)["name"]
    machine = cache.digest(
        gpu, str(runtime.driverGetVersion()), VERSION, nvrtc.toolchain(device.arch)
    )
    if machine not in _verdicts:
        _verdicts[machine] = _try_routes(device, machine)
    problems = _verdicts[machine]
    if problems.get("launch"):
        raise CompileError(
            f"generated kernels failed their self-check on {device.name}: {problems['launch']}"
        )
    if problems.get("capture"):
        warn_once(
            "capture",
            f"CUDA graph capture failed its self-check on {device.name} ({problems['capture']}), "
            "so kernels are launched one by one",
        )
    return not problems.get("capture")


def _try_routes(device: CudaDevice, machine: str) -> dict[str, str | None]:
    # Only a pass is remembered on disk, so a fault is named again in every process until it is cured.
    passed = cache.directory() / f"{machine}.passed"
    with contextlib.suppress(OSError):
        if passed.exists():
            return {}
    problems = {"launch": _problem(device, captures=False)}
    if not problems["launch"]:
        problems["capture"] = _problem(device, captures=True)
    if not any(problems.values()):
        with contextlib.suppress(OSError):
            passed.touch()
    return problems


def _problem(device: CudaDevice, captures: bool) -> str | None:
    try:
        executable = None
        for seed in (0, 1):  # the second run shows that a replay sees new feeds
            schedule, inputs, wanted = _tiny_case(device, seed)
            executable = executable or CudaExecutable(schedule, inputs, device, captures)
            for got, want in zip(executable(inputs), wanted, strict=True):
                if not np.allclose(got, want, rtol=1e-4, atol=1e-5):
                    return "its results differ from NumPy's"
    except (MemoryError, Warning):
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _tiny_case(device: CudaDevice, seed: int) -> tuple[Schedule, list[Array], list[Array]]:
    """A product, a row kernel and a column kernel, on more than one stream."""
    random = np.random.default_rng(seed)
    inputs = [random.normal(size=shape).astype(np.float32) for shape in ((19, 23), (23, 37))]
    with Graph().as_default() as graph:
        x, w = (ops.placeholder(np.float32, value.shape) for value in inputs)
        y = ops.tanh(ops.matmul(x, w))
        results = [ops.reduce_max(y, 1), ops.reduce_sum(x, 0)]
    values, instructions = list(inputs), []  # each op has one output, which takes the op's number
    for op in graph.get_operations()[len(inputs) :]:
        operands = tuple(tensor.op.id for tensor in op.inputs)
        instructions.append(Instruction(op.primitive, operands, (op.id,), op))
        values += as_tuple(op.primitive.reference(np, *[values[n] for n in operands]))
    specs = {0: Spec(x.dtype, x.dims), 1: Spec(w.dtype, w.dims)}
    outputs = [result.op.id for result in results]
    region = Region(instructions, specs, (0, 1), outputs, (), range(len(values)))
    return compile_region(region, device.target), inputs, [values[n] for n in outputs]
