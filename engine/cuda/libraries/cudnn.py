"""Convolution and attention through cuDNN's front end."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....graph.ir.operand import Shape
from ....shape import dtypes
from ....shape.dtypes import DType
from ....shape.symbolic import NotSymbolic, evaluate
from .base import LibraryCall, LibraryError, load_library

_INSTALL = 'install it with `pip install "headrace[cudnn13]"`, or `cudnn12` for CUDA 12'
# The deterministic gradient of attention keeps two bytes for each score in its workspace, so it is
# given only as many heads at a time as fit in this.
SCORE_BYTES = 128 << 20
_DATA_TYPES = {
    dtypes.float16: "HALF",
    dtypes.bfloat16: "BFLOAT16",
    dtypes.float32: "FLOAT",
}
# Before this, the front end copies a mask from a temporary, which a captured graph would outlive.
_OLDEST_FOR_ATTENTION = 91501


class Convolution(NamedTuple):
    """Images and outputs are NHWC, and filters are [out, height, width, in]. All are dense."""

    unknown: (
        int  # which of the three shapes is the result's; the others are the operands', in order
    )
    shapes: tuple[Shape, Shape, Shape]  # the image, the filter and the output
    dtype: DType
    padding: tuple[int, ...]  # on each side
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    allows_tf32: bool

    @property
    def extents(self) -> Shape:
        return (*self.shapes[2], math.prod(self.shapes[1][1:]))

    @property
    def results(self) -> list[tuple[Shape, DType]]:
        return [(self.shapes[self.unknown], self.dtype)]

    @property
    def work(self) -> int:
        return math.prod(self.extents) // (1 if self.dtype.size > 2 else 8)


class Placed(NamedTuple):
    """Where one of attention's outputs lies in the call's results, in elements."""

    result: int
    offset: int
    strides: Shape


class Attending(NamedTuple):
    """Forward, from q, k and v to y and the statistics. Backward, from those and dy to gradients."""

    extents: tuple[int, int, int, int, int]  # the batch, heads, queries, keys and features
    dtype: DType
    scale: float
    is_causal: bool
    strides: tuple[Shape, ...]  # of q, k and v, and then of y and dy. The statistics are dense
    outputs: tuple[Placed, ...]  # y, or the gradients

    @property
    def is_backward(self) -> bool:
        return len(self.strides) > 3

    @property
    def results(self) -> list[tuple[Shape, DType]]:
        batch, heads, queries, keys, features = self.extents
        sizes: dict[int, int] = {}
        for place, length in zip(self.outputs, (queries, keys, keys), strict=False):
            sizes[place.result] = sizes.get(place.result, 0) + batch * heads * length * features
        kept = [] if self.is_backward else [((batch, heads, queries, 1), dtypes.float32)]
        return [*[((size,), self.dtype) for size in sizes.values()], *kept]

    @property
    def work(self) -> int:
        return math.prod(self.extents) // (1 if self.is_backward else 4)


def at_sizes(x: Any, sizes: Sequence[int]) -> Any:
    """A problem, or a part of one, at these values of the step's symbols."""
    if not isinstance(x, tuple):
        return evaluate(x, sizes)
    return getattr(x, "_make", tuple)([at_sizes(part, sizes) for part in x])


def _strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _share(count: int, most: int) -> int:
    """The largest equal share that is at most `most`, or else 1."""
    return next(n for n in range(max(1, min(count, most)), 0, -1) if count % n == 0)


class Cudnn:
    """The front end raises several built-in errors, so any that comes from it counts as its failure."""

    def __init__(self) -> None:
        try:
            # The front end looks in too few places for these, and may pick another CUDA's runtime.
            load_library("cudnn")
            os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", load_library("cudart"))
            self.api = importlib.import_module("cudnn")
            self.version = f"{self.api.__version__} {self.api.backend_version()}"
        except Exception as error:
            raise LibraryError(f"cuDNN is missing ({error}); {_INSTALL}") from error
        self.plan = functools.lru_cache(1024)(self._plan)

    @functools.cached_property
    def handle(self) -> Any:
        return self.api.create_handle()

    def _plan(self, problem: Convolution | Attending) -> CudnnCall | None:
        if isinstance(problem, Attending) and self.api.backend_version() < _OLDEST_FOR_ATTENTION:
            found = self.api.backend_version()
            raise LibraryError(f"cuDNN {found} is older than {_OLDEST_FOR_ATTENTION}; {_INSTALL}")
        try:
            call = CudnnCall(self, problem)
            call.choose_engine()
        except self.api.cudnnGraphNotSupportedError:
            return None
        except Exception as error:
            raise LibraryError(f"cuDNN could not plan {problem}: {error}") from error
        return call


@dataclass(unsafe_hash=True)
class SizedCall(LibraryCall):
    """A problem with symbolic sizes. Its engine is chosen when they are bound."""

    library: Cudnn
    problem: Convolution | Attending
    name = "cuDNN"

    def __post_init__(self) -> None:
        problem = self.problem
        self.extents, self.results, self.work = problem.extents, problem.results, problem.work

    def at(self, sizes: Sequence[int]) -> LibraryCall:
        try:
            call = self.library.plan(at_sizes(self.problem, sizes))
        except LibraryError as error:
            raise NotSymbolic(str(error)) from None
        if call is None:
            raise NotSymbolic("cuDNN has no engine for these sizes")
        return call


class _Argument(NamedTuple):
    """One of the graph's tensors, in one of the call's operands or results. It counts bytes."""

    tensor: Any
    number: int
    offset: int = 0
    steps: Sequence[int] = (0, 0)  # to the next of the batch, and to the next head


class CudnnCall(LibraryCall):
    name = "cuDNN"

    def __init__(self, library: Cudnn, problem: Convolution | Attending) -> None:
        self._library = library
        wide = self._data_type(dtypes.accumulator(problem.dtype))
        self.graph = library.api.pygraph(
            io_data_type=self._data_type(problem.dtype),
            intermediate_data_type=wide,
            compute_data_type=wide,
            handle=library.handle,
        )
        self.extents, self.results, self.work = problem.extents, problem.results, problem.work
        self._arguments: list[_Argument] = []
        self._rounds = [(0, 0)]  # where in the batch and the heads each starts
        self._refused = ["NONDETERMINISTIC", "REDUCED_PRECISION_REDUCTION"]
        if isinstance(problem, Convolution):
            self._convolve(problem)
        else:
            self._attend(problem)
        self.graph.validate()
        self.graph.build_operation_graph()

    def _data_type(self, dtype: DType) -> Any:
        return getattr(self._library.api.data_type, _DATA_TYPES[dtype])

    def _operand(self, dim: Shape, stride: Shape, dtype: DType) -> Any:
        data_type = self._data_type(dtype)
        return self.graph.tensor(dim=list(dim), stride=list(stride), data_type=data_type)

    def _result(self, y: Any, dim: Shape, stride: Shape, dtype: DType) -> Any:
        y.set_output(True).set_dim(list(dim)).set_stride(list(stride))
        y.set_data_type(self._data_type(dtype))
        return y

    def _convolve(self, problem: Convolution) -> None:
        def channels_second(shape: Shape) -> tuple[Shape, Shape, DType]:
            dim, stride = (tuple(x[n] for n in (0, 3, 1, 2)) for x in (shape, _strides(shape)))
            return dim, stride, problem.dtype

        layouts = [channels_second(shape) for shape in problem.shapes]
        first, second = (self._operand(*x) for n, x in enumerate(layouts) if n != problem.unknown)
        build: Callable[..., Any] = [
            functools.partial(self.graph.conv_dgrad, loss=second, filter=first),
            functools.partial(self.graph.conv_wgrad, image=first, loss=second),
            functools.partial(self.graph.conv_fprop, image=first, weight=second),
        ][problem.unknown]
        result = build(
            pre_padding=list(problem.padding),
            post_padding=list(problem.padding),
            stride=list(problem.strides),
            dilation=list(problem.dilations),
        )
        tensors = first, second, self._result(result, *layouts[problem.unknown])
        self._arguments = [_Argument(tensor, n) for n, tensor in enumerate(tensors)]
        if problem.dtype is dtypes.float32 and not problem.allows_tf32:
            self._refused += ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]

    def _attend(self, problem: Attending) -> None:
        batch, heads, queries, keys, features = problem.extents
        most = SCORE_BYTES // (2 * queries * keys) if problem.is_backward else batch * heads
        share = _share(batch, most // heads), _share(heads, most)
        self._rounds = list(itertools.product(range(0, batch, share[0]), range(0, heads, share[1])))
        shapes = [(*share, n, features) for n in (queries, keys, keys, queries, queries)]
        kept, half = (*share, queries, 1), problem.dtype
        statistics, kept_steps = (kept, _strides(kept), dtypes.float32), (heads * queries, queries)

        def add(tensor: Any, number: int, offset: int, strides: Shape, dtype: DType) -> None:
            steps = [stride * dtype.size for stride in strides[:2]]
            self._arguments.append(_Argument(tensor, number, offset * dtype.size, steps))

        for number, strides in enumerate(problem.strides):
            add(self._operand(shapes[number], strides, half), number, 0, strides, half)
        if problem.is_backward:
            add(self._operand(*statistics), 5, 0, kept_steps, dtypes.float32)
        operands = [x.tensor for x in self._arguments]
        options = {"attn_scale": problem.scale, "use_causal_mask": problem.is_causal}
        if problem.is_backward:
            made = self.graph.sdpa_backward(*operands, use_deterministic_algorithm=True, **options)
        else:
            *made, logarithm = self.graph.sdpa(*operands, generate_stats=True, **options)
            add(self._result(logarithm, *statistics), 4, 0, kept_steps, dtypes.float32)
        for y, shape, (result, offset, strides) in zip(made, shapes, problem.outputs, strict=False):
            add(
                self._result(y, shape, strides, half), len(operands) + result, offset, strides, half
            )

    def choose_engine(self) -> None:
        api, graph = self._library.api, self.graph
        graph.create_execution_plans([api.heur_mode.A, api.heur_mode.FALLBACK])
        graph.deselect_numeric_notes([getattr(api.numerical_note, name) for name in self._refused])
        graph.check_support()
        graph.build_plans()
        self.workspace_bytes = graph.get_workspace_size()

    def enqueue(self, stream: int, addresses: Sequence[int], workspace: int) -> None:
        handle = self._library.handle
        try:
            self._library.api.set_stream(handle, stream)
            for entry, head in self._rounds:
                starts = {
                    tensor: addresses[number] + offset + entry * steps[0] + head * steps[1]
                    for tensor, number, offset, steps in self._arguments
                }
                self.graph.execute(starts, workspace, handle)
        except Exception as error:
            raise LibraryError(f"cuDNN failed: {error}") from error
