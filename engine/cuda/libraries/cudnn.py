"""Convolution and attention through cuDNN's front end. Every array is dense and row-major."""

from __future__ import annotations

import functools
import importlib
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ....graph.ir.operand import Shape
from ....shape import dtypes
from ....shape.dtypes import DType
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
    """Images and outputs are NHWC, and filters are [out, height, width, in]."""

    unknown: (
        int  # which of the three shapes is the result's; the others are the operands', in order
    )
    shapes: tuple[Shape, Shape, Shape]  # the image, the filter and the output
    dtype: DType
    padding: tuple[int, ...]  # on each side
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    allows_tf32: bool


class Attending(NamedTuple):
    """Forward, from q, k and v to y and the statistics. Backward, from those and dy to gradients."""

    extents: tuple[int, int, int, int]  # the batch, queries, keys and features
    dtype: DType
    scale: float
    is_causal: bool
    is_backward: bool


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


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


class CudnnCall(LibraryCall):
    name = "cuDNN"

    def __init__(self, library: Cudnn, problem: Convolution | Attending) -> None:
        self._library, self._dtype = library, problem.dtype
        wide = self._data_type(dtypes.accumulator(problem.dtype))
        self.graph = library.api.pygraph(
            io_data_type=self._data_type(problem.dtype),
            intermediate_data_type=wide,
            compute_data_type=wide,
            handle=library.handle,
        )
        self._tensors: list[Any] = []  # the operands, and then the results
        self._nbytes: list[int] = []
        self._results: list[tuple[Shape, DType]] = []
        self._rounds = 1  # each takes the next share of every array
        self._refused = ["NONDETERMINISTIC", "REDUCED_PRECISION_REDUCTION"]
        if isinstance(problem, Convolution):
            self._convolve(problem)
        else:
            self._attend(problem)
        self.results = [((self._rounds * n, *rest), dtype) for (n, *rest), dtype in self._results]
        self.graph.validate()
        self.graph.build_operation_graph()

    def _data_type(self, dtype: DType) -> Any:
        return getattr(self._library.api.data_type, _DATA_TYPES[dtype])

    def _operand(self, shape: Shape, order: Sequence[int], dtype: DType | None = None) -> Any:
        """`order` lists the axes as cuDNN counts them."""
        dim, stride = ([sizes[axis] for axis in order] for sizes in (shape, _strides(shape)))
        data_type = self._data_type(dtype or self._dtype)
        self._tensors.append(self.graph.tensor(dim=dim, stride=stride, data_type=data_type))
        self._nbytes.append(math.prod(shape) * (dtype or self._dtype).size)
        return self._tensors[-1]

    def _result(
        self, y: Any, shape: Shape, order: Sequence[int], dtype: DType | None = None
    ) -> None:
        dim, stride = ([sizes[axis] for axis in order] for sizes in (shape, _strides(shape)))
        y.set_output(True).set_dim(dim).set_stride(stride)
        y.set_data_type(self._data_type(dtype or self._dtype))
        self._tensors.append(y)
        self._nbytes.append(math.prod(shape) * (dtype or self._dtype).size)
        self._results.append((shape, dtype or self._dtype))

    def _convolve(self, problem: Convolution) -> None:
        order, shapes = (0, 3, 1, 2), problem.shapes
        first, second = (
            self._operand(x, order) for n, x in enumerate(shapes) if n != problem.unknown
        )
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
        self._result(result, shapes[problem.unknown], order)
        self.extents = (*shapes[2], math.prod(shapes[1][1:]))
        self.work = math.prod(self.extents) // (1 if problem.dtype.size > 2 else 8)
        if problem.dtype is dtypes.float32 and not problem.allows_tf32:
            self._refused += ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]

    def _attend(self, problem: Attending) -> None:
        batch, queries, keys, features = self.extents = problem.extents
        self.work, order = math.prod(self.extents) // (1 if problem.is_backward else 4), range(4)
        if problem.is_backward:
            most = max(1, min(batch, SCORE_BYTES // (2 * queries * keys)))
            self._rounds = batch // next(n for n in range(most, 0, -1) if batch % n == 0)
        batch //= self._rounds
        shapes = [(batch, 1, length, features) for length in (queries, keys, keys)]
        kept = (batch, 1, queries, 1)
        operands = [self._operand(shape, order) for shape in shapes]
        options = {"attn_scale": problem.scale, "use_causal_mask": problem.is_causal}
        if not problem.is_backward:
            y, statistics = self.graph.sdpa(*operands, generate_stats=True, **options)
            self._result(y, shapes[0], order)
            self._result(statistics, kept, order, dtypes.float32)
            return
        operands += [self._operand(shapes[0], order) for _ in ("y", "dy")]
        operands.append(self._operand(kept, order, dtypes.float32))
        slopes = self.graph.sdpa_backward(*operands, use_deterministic_algorithm=True, **options)
        for slope, shape in zip(slopes, shapes, strict=True):
            self._result(slope, shape, order)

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
            for turn in range(self._rounds):
                starts = [at + turn * n for at, n in zip(addresses, self._nbytes, strict=True)]
                self.graph.execute(dict(zip(self._tensors, starts, strict=True)), workspace, handle)
        except Exception as error:
            raise LibraryError(f"cuDNN failed: {error}") from error
