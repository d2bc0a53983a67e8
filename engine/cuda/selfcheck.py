"""Trying each route on a tiny case, the first time that a GPU, a driver and this code meet."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...cuda_kernels import nvrtc
from ...graph import ops
from ...graph.gradients import gradients
from ...graph.graph import Graph
from ...graph.ops.constants import Const, emit
from ...graph.ops.images import conv2d
from ...graph.ops.softmax import Softmax
from ...graph.primitive import as_tuple
from ...graph.tensor import Tensor
from ...shape.dtypes import HALVES, DType, as_dtype
from ...shape.errors import FallbackWarning, InternalError
from ...shape.spec import Array, Spec
from ...shape.version import VERSION
from .. import cache
from ..compiler.passes.tensor_cores import MULTIPLICATIONS
from ..compiler.pipeline import compile_region
from ..compiler.region import Region
from ..plan.program import Instruction
from .executable import CudaCode, CudaExecutable
from .gemm import mma_precision
from .gpu import Gpu
from .libraries.base import is_library_error, is_out_of_memory
from .routes import Router

# By precision. That of float32 would not admit TF32.
_TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}
_verdicts: dict[str, str | None] = {}  # by machine, route and precision: what went wrong


def _kernels(x: Tensor, w: Tensor) -> list[Tensor]:
    """A product, and a row, a column and a scatter kernel, on more than one stream."""
    scattered = ops.unsorted_segment_sum(ops.transpose(w), np.arange(37) % 5, 6)
    return [ops.reduce_max(ops.tanh(ops.matmul(x, w)), 1), ops.reduce_sum(x, 0), scattered]


def _lookup(x: Tensor, w: Tensor) -> list[Tensor]:
    """Small results, and a check that a later kernel can report on."""
    return [ops.reduce_sum(ops.gather(w, ops.argmax(x, 1)) @ ops.transpose(w), 0)]


def _layers(x: Tensor, w: Tensor) -> list[Tensor]:
    """A recurrence, which is one chain with steps that are alike."""
    for _ in range(3):
        x = ops.tanh(x @ w)
        x -= ops.reduce_max(x, 1, keepdims=True) / 2
    return [x]


def _with_gradients(ys: Sequence[Tensor], *xs: Tensor) -> list[Any]:
    slopes = [slope for y in ys for slope in gradients(y, xs, ops.tanh(y)) if slope is not None]
    return [*ys, *slopes]


def _products(x: Tensor, w: Tensor, bias: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    """With a bias, batched, and with one matrix for a whole batch. Gradients add the transposes."""
    both_transposed = ops.matmul(w, x, transpose_a=True, transpose_b=True)
    misaligned = x[:, 1:] @ w[1:, 3:]
    products = _with_gradients([x @ w + bias, a @ b, x @ b], x, w, bias, a, b)
    return [*products, both_transposed, misaligned]


def _wide_products(x: Tensor, w: Tensor) -> list[Tensor]:
    """Gradients add the transposes."""
    return _with_gradients([x @ w], x, w)


def _convolutions(x: Tensor, w: Tensor) -> list[Tensor]:
    dilated = conv2d(x, w, 1, "VALID", dilations=[1, 2])
    return _with_gradients([conv2d(x, w, [2, 1], "SAME"), dilated], x, w)


def _attention(q: Tensor, k: Tensor, v: Tensor, projection: Tensor) -> list[Tensor]:
    """On dense operands, and on heads that are views of one array."""
    ys = [ops.scaled_dot_product_attention(q, k, v, is_causal=flag) for flag in (True, False)]
    a, b, c = (ops.transpose(part, [0, 2, 1, 3]) for part in ops.split(projection, 3, 2))
    strided = ops.scaled_dot_product_attention(a, b, c, is_causal=True)
    return [*_with_gradients(ys, q, k, v), *_with_gradients([strided], projection)]


def _masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> list[Tensor]:
    y = ops.scaled_dot_product_attention(q, k, v, mask, is_causal=True)
    if q.dtype in HALVES:
        return _with_gradients([y], q, k, v)
    scores = ops.where_v2(mask > -0.2, ops.matmul(q, k, transpose_b=True) / 3, -1e4)
    return _with_gradients([y, emit(Softmax(), scores) @ v], q, k, v)


class _Case(NamedTuple):
    build: Callable[..., list[Tensor]]
    shapes: Sequence[tuple[int, ...]]
    precisions: Sequence[str] = ("float32",)  # all that the route is used with


CASES = {
    "launch": _Case(_kernels, [(19, 23), (23, 37)]),
    "capture": _Case(_kernels, [(19, 23), (23, 37)]),
    "mapped memory": _Case(_lookup, [(19, 23), (23, 37)]),
    "chain fusion": _Case(_layers, [(6, 12), (12, 12)]),
    "attention": _Case(
        _masked_attention,
        [(2, 19, 8), (2, 21, 8), (2, 21, 8), (19, 21)],
        ["float32", "float64", "float16", "bfloat16"],
    ),
    "tensor cores": _Case(_wide_products, [(37, 150), (150, 40)], list(MULTIPLICATIONS)),
    "cuBLASLt": _Case(
        _products, [(20, 24), (24, 40), (40,), (3, 16, 24), (3, 24, 8)], list(_TOLERANCES)
    ),
    "cuDNN convolution": _Case(
        _convolutions, [(2, 8, 6, 8), (3, 3, 8, 16)], ["float32", "tf32", "float16", "bfloat16"]
    ),
    "cuDNN attention": _Case(
        _attention, [(2, 64, 64), (2, 72, 64), (2, 72, 64), (2, 64, 6, 64)], ["float16", "bfloat16"]
    ),
}


def fault(
    device: Gpu, route: str, captures: bool, library: Any = None, precision: str = "float32"
) -> str | None:
    """What goes wrong on a route in one precision, if anything does."""
    runtime = device.xp.cuda.runtime
    key = cache.digest(
        runtime.getDeviceProperties(device.number)["name"],
        f"{runtime.driverGetVersion()} {VERSION} {route} {precision} {captures}",
        getattr(library, "version", ""),
        nvrtc.toolchain(device.arch),
    )
    if key in _verdicts:
        return _verdicts[key]
    # A mere failure is not kept on disk, so it is named again in every process until it is cured.
    passed, fatal = (cache.directory() / f"{key}.{verdict}" for verdict in ("passed", "fatal"))
    with contextlib.suppress(OSError):
        if passed.exists():
            return _verdicts.setdefault(key, None)
        if fatal.exists():
            return f"it once crashed the GPU; delete {fatal} to try it again"
    device.synchronize()  # an earlier fault is not this route's
    problem = _problem(device, route, captures, library, precision)
    if problem and _has_crashed(device):
        with contextlib.suppress(OSError):
            fatal.touch()
        raise InternalError(
            None,
            None,
            f"the self-check of {route} in {precision} has crashed {device.name} ({problem}), which "
            "this process cannot use any more; start the script again, and that route is left out",
        )
    if not problem:
        with contextlib.suppress(OSError):
            passed.touch()
    return _verdicts.setdefault(key, problem)


def _has_crashed(device: Gpu) -> bool:
    """After an illegal access, every call of CUDA fails."""
    try:
        device.synchronize()
    except Exception as error:
        return is_library_error(error)
    return False


def _problem(device: Gpu, route: str, captures: bool, library: Any, precision: str) -> str | None:
    router = Router(
        lambda asked, _: library if asked == route else None,
        allows_tf32=precision == "tf32",
        insists=library is not None and route != "tensor cores",
    )
    target = dataclasses.replace(
        device.target,
        launches_are_costly=library is not None,
        route=router,
        tensor_cores=router.tensor_cores,
        may_chain=lambda: route == "chain fusion",
    )
    dtype, tolerance = as_dtype(precision.replace("tf32", "float32")), _TOLERANCES[precision]
    try:
        executable = None
        for seed in (0, 1):  # the second run shows that a replay sees new feeds
            region, inputs, wanted = _tiny_case(CASES[route], dtype, seed)
            if not executable:
                schedule = compile_region(region, target)
                nests = [nest for launch in schedule.launches for nest in launch.nests]
                if route == "tensor cores" and precision not in map(mma_precision, nests):
                    return "no product reached them"
                code = CudaCode(schedule, device, captures, lambda: route == "mapped memory")
                executable = CudaExecutable(code, code.schedule, inputs)
            for pair in zip(executable(inputs), wanted, strict=True):
                got, want = (x.astype(np.float64) for x in pair)
                if not np.allclose(got, want, tolerance, tolerance * np.abs(want).max()):
                    return "its results differ from NumPy's"
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, FallbackWarning):
            raise
        return f"{type(error).__name__}: {error}"
    return None


def _tiny_case(case: _Case, dtype: DType, seed: int) -> tuple[Region, list[Array], list[Array]]:
    random = np.random.default_rng(seed)
    inputs = [(random.normal(size=shape) / 3).astype(dtype.numpy) for shape in case.shapes]
    with Graph().as_default() as graph:
        feeds = [ops.placeholder(dtype, shape) for shape in case.shapes]
        results = case.build(*feeds)
    values, numbers = list(inputs), {x: number for number, x in enumerate(feeds)}
    specs, instructions = {n: Spec(dtype, shape) for n, shape in enumerate(case.shapes)}, []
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
