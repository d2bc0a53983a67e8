"""Trying each route on a tiny case, the first time that a GPU, a driver and this code meet."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...cuda_kernels import nvrtc
from ...graph import ops
from ...graph.gradients import gradients
from ...graph.graph import Graph
from ...graph.ops.constants import Const
from ...graph.ops.images import conv2d
from ...graph.primitive import as_tuple
from ...graph.tensor import Tensor
from ...shape import dtypes
from ...shape.dtypes import DType
from ...shape.errors import FallbackWarning
from ...shape.spec import Array, Spec
from ...shape.version import VERSION
from .. import cache
from ..compiler.pipeline import compile_region
from ..compiler.region import Instruction, Region
from .executable import CudaExecutable
from .routes import Router

if TYPE_CHECKING:
    from .device import CudaDevice

_verdicts: dict[str, str | None] = {}  # by machine and route: what went wrong


def _kernels(x: Tensor, w: Tensor) -> list[Tensor]:
    """A product, a row kernel and a column kernel, on more than one stream."""
    return [ops.reduce_max(ops.tanh(ops.matmul(x, w)), 1), ops.reduce_sum(x, 0)]


def _with_gradients(build: Callable[..., Tensor]) -> Callable[..., list[Any]]:
    return lambda *xs: [y := build(*xs), *gradients(y, xs, ops.tanh(y))]


_ATTENTION = _with_gradients(functools.partial(ops.scaled_dot_product_attention, is_causal=True))
_CASES: dict[str, tuple[Callable[..., list[Any]], DType, Sequence[tuple[int, ...]]]] = {
    "launch": (_kernels, dtypes.float32, [(19, 23), (23, 37)]),
    "capture": (_kernels, dtypes.float32, [(19, 23), (23, 37)]),
    "attention": (_ATTENTION, dtypes.float32, [(2, 19, 8)] * 3),
    "cuBLASLt": (
        _with_gradients(lambda x, w, bias: x @ w + bias),
        dtypes.float32,
        [(20, 24), (24, 36), (36,)],
    ),
    "cuDNN convolution": (
        _with_gradients(lambda x, w: conv2d(x, w, [2, 1], "SAME")),
        dtypes.float32,
        [(2, 7, 6, 8), (3, 3, 8, 16)],
    ),
    "cuDNN attention": (_ATTENTION, dtypes.float16, [(2, 64, 64)] * 3),
}


def fault(device: CudaDevice, route: str, captures: bool, library: Any = None) -> str | None:
    """What goes wrong on a route, if anything does."""
    runtime = device.xp.cuda.runtime
    key = cache.digest(
        runtime.getDeviceProperties(device.number)["name"],
        f"{runtime.driverGetVersion()} {VERSION} {route} {captures}",
        getattr(library, "version", ""),
        nvrtc.toolchain(device.arch),
    )
    if key not in _verdicts:
        # Only a pass is kept on disk, so a fault is named again in every process until it is cured.
        passed = cache.directory() / f"{key}.passed"
        with contextlib.suppress(OSError):
            if passed.exists():
                return _verdicts.setdefault(key, None)
        _verdicts[key] = _problem(device, route, captures, library)
        if not _verdicts[key]:
            with contextlib.suppress(OSError):
                passed.touch()
    return _verdicts[key]


def _problem(device: CudaDevice, route: str, captures: bool, library: Any) -> str | None:
    router = Router(lambda asked: library if asked == route else None, False, at_any_size=True)
    target = dataclasses.replace(
        device.target, route=router, launches_are_costly=library is not None
    )
    tolerance = 1e-4 if _CASES[route][1] is dtypes.float32 else 1e-2
    keeps_results, device.keeps_results = device.keeps_results, False
    try:
        executable = None
        for seed in (0, 1):  # the second run shows that a replay sees new feeds
            region, inputs, wanted = _tiny_case(route, seed)
            executable = executable or CudaExecutable(
                compile_region(region, target), inputs, device, captures
            )
            for got, want in zip(executable(inputs), wanted, strict=True):
                if not np.allclose(got, want, tolerance, tolerance * np.abs(want).max()):
                    return "its results differ from NumPy's"
    except (MemoryError, FallbackWarning):
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    finally:
        device.keeps_results = keeps_results
    return None


def _tiny_case(route: str, seed: int) -> tuple[Region, list[Array], list[Array]]:
    build, dtype, shapes = _CASES[route]
    random = np.random.default_rng(seed)
    inputs = [(random.normal(size=shape) / 3).astype(dtype.numpy) for shape in shapes]
    with Graph().as_default() as graph:
        feeds = [ops.placeholder(dtype, shape) for shape in shapes]
        results = build(*feeds)
    values, numbers = list(inputs), {x: number for number, x in enumerate(feeds)}
    specs, instructions = {n: Spec(dtype, shape) for n, shape in enumerate(shapes)}, []
    for op in graph.get_operations()[len(feeds) :]:
        operands = tuple(numbers[x] for x in op.inputs)
        outputs = tuple(range(len(values), len(values) + len(op.results)))
        numbers.update(zip(op.results, outputs, strict=True))
        if isinstance(op.primitive, Const):
            values.append(op.primitive.value)
            specs[outputs[0]] = op.results[0].spec
        else:
            instructions.append(Instruction(op.primitive, operands, outputs, op))
            values += as_tuple(op.primitive.reference(np, *[values[n] for n in operands]))
    wanted = [numbers[y] for y in results]
    region = Region(instructions, specs, range(len(feeds)), wanted, (), range(len(values)))
    return region, inputs, [values[n] for n in wanted]
