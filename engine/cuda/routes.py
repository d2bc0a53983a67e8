"""Which primitives go to a library or to a kernel of their own, and in what form.

The rules are fixed, so that a script gives the same bits in every run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...graph.ir.expr import Expr, Load, load
from ...graph.ir.index import Axis, Index
from ...graph.ir.operand import Operand, Shape, full
from ...graph.ops.attention import Attention, AttentionGrad
from ...graph.ops.convolution import Conv2D, Conv2DBackpropFilter, Conv2DBackpropInput
from ...graph.ops.custom import CustomOp
from ...graph.ops.elementwise import is_literal
from ...graph.ops.pointwise import ADD, LOG
from ...graph.ops.products import MatMul, swapped
from ...graph.ops.slicing import Pad, StridedSlice
from ...graph.ops.views import Transpose
from ...graph.ops.windows import known
from ...graph.primitive import Primitive
from ...shape import algebra, dtypes
from ...shape.dtypes import DType
from ...shape.symbolic import NotSymbolic, divides, gcd, is_symbolic, scope_of, typical
from ..compiler.calls import call, first_element
from ..compiler.passes.matmul_epilogues import BiasedMatMul
from ..compiler.passes.tensor_cores import MULTIPLICATIONS
from ..fallback import warn_once
from ..plan.exchange import Exchange
from .attention import TILED_ONLY, tiled_attention
from .custom import custom_kernel
from .libraries import cudnn
from .libraries.base import LibraryError
from .libraries.cublas import Matrices, Problem, SizedGemm
from .libraries.nccl import NcclCall
from .strided_attention import in_place, laid_out_like, result_at

# Below these numbers of multiplications a generated kernel takes about as long as a launch, and saves
# another by its epilogue. A deep product needs a quarter as many, since a library can share its depth
# among more blocks.
LIBRARY_PRODUCT = 1 << 25
LIBRARY_DEPTH = 1024
_CHAINED_BYTES = (
    384 << 10
)  # a layer with no more weights may join a chain, so it needs four times as many
LIBRARY_CONVOLUTION = 1 << 26
LIBRARY_ATTENTION = 1 << 24
_LIBRARY_GAIN = 4  # with tensor cores, or on a deep product


def _exchange(exchange: Exchange, operands: Sequence[Operand]) -> Operand:
    if any(is_symbolic(x.size) for x in operands):  # every rank must run the same code
        raise NotSymbolic(f"{exchange.type} is planned for exact sizes")
    routine = NcclCall(exchange.collective, exchange.operand)
    if not operands[0].size:
        return full(routine.results[0][0], 0, operands[0].dtype)
    return call(routine, *map(first_element, operands))[0]


class Router:
    """`library(route, precision)` gives what serves a route, or None once it has said why nothing does.

    A self-check `insists`: size is no reason to leave a library out, and any other is an error.
    """

    def __init__(
        self, library: Callable[[str, str], Any], allows_tf32: bool, insists: bool = False
    ) -> None:
        self._library = library
        self._allows_tf32 = allows_tf32
        self._insists = insists

    def __call__(self, primitive: Primitive, operands: Sequence[Operand]) -> Any:
        if isinstance(primitive, CustomOp):
            return custom_kernel(primitive, operands)
        if isinstance(primitive, Exchange):
            return _exchange(primitive, operands)
        results: Any
        if isinstance(primitive, MatMul | BiasedMatMul):
            product = primitive.product if isinstance(primitive, BiasedMatMul) else primitive
            results = self._product(product, *operands)
        elif isinstance(primitive, Conv2D | Conv2DBackpropInput | Conv2DBackpropFilter):
            results = self._convolution(primitive, *operands)
        elif isinstance(primitive, Attention | AttentionGrad):
            results = self._library_attention(primitive, operands)
            if not results and self._library("attention", operands[0].dtype.name):
                results = tiled_attention(primitive, operands)
        elif isinstance(primitive, TILED_ONLY):
            is_served = self._library("attention", operands[0].dtype.name)
            results = is_served and tiled_attention(primitive, operands)
        else:
            return None
        if self._insists and not results:
            raise LibraryError(f"it was not called for {primitive.type}")
        return results

    def tensor_cores(self, dtype: DType) -> str | None:
        precision = self._precision(dtype)
        is_taken = precision in MULTIPLICATIONS and self._library("tensor cores", precision)
        return precision if is_taken else None

    def _precision(self, dtype: DType) -> str:
        return "tf32" if self._allows_tf32 and dtype is dtypes.float32 else dtype.name

    def _is_large(
        self, multiplications: int, least: int, x: Operand, is_deep: bool = False
    ) -> bool:
        if is_deep or x.dtype.size == 2 or self._precision(x.dtype) == "tf32":
            least //= _LIBRARY_GAIN
        return multiplications > 0 and (self._insists or typical(multiplications) >= least)

    def _plan(self, route: str, *problems: Any) -> Any:
        """The library's plan for the first of `problems` that it can do."""
        library = self._library(route, self._precision(problems[0].dtype))
        if library is None:
            return None
        why = "it has no algorithm for it"
        try:
            for problem in problems:
                if plan := library.plan(problem):
                    return plan
        except LibraryError as error:
            why = str(error)
        if self._insists:
            raise LibraryError(why)
        warn_once(
            route, f"a generated kernel stands in for {route} on {problems[-1]}, because {why}"
        )
        return None

    def _product(self, product: MatMul, a: Operand, b: Operand, *bias: Operand) -> Operand | None:
        rows, depth = (swapped(a) if product.transpose_a else a).shape[-2:]
        columns = b.shape[-2 if product.transpose_b else -1]
        batch: Any = algebra.broadcast(a.shape[:-2], b.shape[:-2])
        shape = (*batch, rows, columns)
        if math.prod(b.shape[:-2]) == 1 and not product.transpose_a:
            rows, batch = rows * math.prod(batch), ()
            a, b = a.reshape((rows, depth)), b.reshape(b.shape[-2:])
        extents = math.prod(batch), rows, columns, depth
        is_deep = typical(depth) >= LIBRARY_DEPTH
        is_layer = not (batch or product.transpose_a or is_symbolic(rows * b.size))
        may_chain = is_layer and b.size * b.dtype.size <= _CHAINED_BYTES
        least = LIBRARY_PRODUCT * (4 if may_chain and not is_deep else 1)
        if not (
            a.dtype.is_floating
            and min(map(typical, (rows, columns, depth - 1)))
            > 1  # any thinner is a reduction or a map
            and self._is_large(math.prod(extents), least, a, is_deep)
        ):
            return None
        left, of_a = _matrices(a, product.transpose_a, batch)
        right, of_b = _matrices(b, product.transpose_b, batch)
        plain = Problem(a.dtype, extents, of_a, of_b, False, self._allows_tf32)
        choices = [plain._replace(has_bias=True), plain] if bias else [plain]
        scope = scope_of(*extents, *of_a, *of_b)
        gemm = self._plan("cuBLASLt", *[x.at(scope.values if scope else ()) for x in choices])
        if gemm is None:
            return None
        if scope:
            library = self._library("cuBLASLt", self._precision(a.dtype))
            gemm = SizedGemm(library, plain._replace(has_bias=gemm.has_bias))
        if gemm.has_bias:
            return call(gemm, left, right, first_element(bias[0]))[0].reshape(shape)
        result = call(gemm, left, right)[0].reshape(shape)
        return ADD.lower(result, *bias) if bias else result

    def _plan_cudnn(self, route: str, problem: Any, *sizes: int) -> Any:
        """If any of `sizes` is symbolic, the plan for its present value only shows that there is one."""
        scope = scope_of(*sizes)
        plan = self._plan(route, cudnn.at_sizes(problem, scope.values) if scope else problem)
        if plan and scope:
            return cudnn.SizedCall(self._library(route, self._precision(problem.dtype)), problem)
        return plan

    def _convolution(
        self,
        primitive: Conv2D | Conv2DBackpropInput | Conv2DBackpropFilter,
        first: Operand,
        second: Operand,
        *shape: Operand,
    ) -> Operand | None:
        sliding = primitive.sliding
        wanted = full(tuple(shape[0].value.tolist()) if shape else (), 0, first.dtype)
        unknown, image, filters, output = {
            Conv2DBackpropInput: (0, wanted, second, first),
            Conv2DBackpropFilter: (1, first, wanted, second),
            Conv2D: (2, first, second, wanted),
        }[type(primitive)]
        axes = sliding.axes(image.shape, filters.shape)
        counts = image.shape[0], axes[0].count, axes[1].count
        multiplications = math.prod(counts) * filters.size if image.size else 0
        if not self._is_large(multiplications, LIBRARY_CONVOLUTION, first):
            return None
        if first.dtype is dtypes.float64:  # cuDNN has few engines for it with channels last
            return None
        # Few engines pad one side more than the other, so the image is given the difference.
        padding = tuple(min(axis.before, axis.after) for axis in axes)
        extra = [(axis.before - n, axis.after - n) for axis, n in zip(axes, padding, strict=True)]
        if any(map(sum, extra)):
            image = Pad().lower(image, full((), 0, image.dtype), known([(0, 0), *extra, (0, 0)]))
        filters = Transpose((3, 0, 1, 2)).lower(filters)
        shapes = image.shape, filters.shape, (*counts, filters.shape[0])
        problem = cudnn.Convolution(
            unknown,
            shapes,
            first.dtype,
            padding,
            sliding.strides,
            sliding.dilations,
            self._allows_tf32,
        )
        plan = self._plan_cudnn("cuDNN convolution", problem, *shapes[0], *shapes[1])
        if plan is None:
            return None
        operands = [x for n, x in enumerate((image, filters, output)) if n != unknown]
        (result,) = call(plan, *map(first_element, operands))
        inside = [(n, n + axis.size, None) for (n, _), axis in zip(extra, axes, strict=True)]
        restore = [StridedSlice((..., *inside, (None,) * 3)), Transpose((1, 2, 3, 0))]
        return result if unknown == 2 else restore[unknown].lower(result)

    def _library_attention(
        self, primitive: Attention | AttentionGrad, operands: Sequence[Operand]
    ) -> tuple[Operand, ...] | None:
        q, k, v, bias, *rest = operands
        (*batch, queries, features), keys = q.shape, k.shape[-2]
        extents = math.prod(batch), queries, keys, features
        if not (
            q.dtype.size == 2
            and k.shape == v.shape
            and divides(8, features)
            and features <= 128
            and min(typical(queries), typical(keys)) > 1
            and is_literal(bias.body, 0)
            and len(rest) <= 4
            and self._is_large(math.prod(extents), LIBRARY_ATTENTION, q)
        ):
            return None
        # Each share of the backward pass must fit, and start on a multiple of 16 bytes.
        is_shared_out = bool(rest) and 2 * math.prod(extents[:3]) > cudnn.SCORE_BYTES
        if is_shared_out and (2 * queries * keys > cudnn.SCORE_BYTES or queries % 4 > 0):
            return None
        heads = in_place([q, k, v, *rest[::3]])  # with y and dy
        like = heads[: 3 if rest else 1]
        problem = cudnn.Attending(
            (*heads[0].shape[:2], queries, keys, features),  # type: ignore[arg-type]
            q.dtype,
            primitive.scale,
            primitive.is_causal,
            tuple(x.strides for x in heads),
            laid_out_like(like),
        )
        sizes = [size for x in heads for size in (*x.shape, *x.strides, x.offset)]
        plan = self._plan_cudnn("cuDNN attention", problem, *sizes)
        if plan is None:
            return None
        arguments = [x.first for x in heads]
        if rest:
            _, top, total, _ = rest
            logarithm = top if is_literal(total.body, 1) else ADD.lower(top, LOG.lower(total))
            arguments.append(first_element(logarithm))
        results = call(plan, *arguments)
        outputs = [
            result_at(results, place, x.shape).reshape(operand.shape)
            for place, x, operand in zip(problem.outputs, like, operands, strict=False)
        ]
        kept = (*batch, queries, 1)
        statistics = [] if rest else [results[1].reshape(kept), full(kept, 1, dtypes.float32)]
        return (*outputs, *statistics)


def _matrices(x: Operand, is_swapped: bool, batch: Shape) -> tuple[Expr, Matrices]:
    """An operand's first element and its layout. It is copied only if no strides describe it."""

    def stored(x: Operand) -> Operand:
        return Operand.stored(x.in_memory(), x.shape)

    def layout(x: Operand) -> tuple[Expr, Matrices] | None:
        x = x.broadcast((*batch, *x.shape[-2:]))
        x = x.reshape((math.prod(batch), *x.shape[-2:]))
        return _strided(swapped(x) if is_swapped else x)

    found = layout(x) or layout(stored(x)) or layout(stored(x.broadcast((*batch, *x.shape[-2:]))))
    assert found
    return found


def _strided(x: Operand) -> tuple[Expr, Matrices] | None:
    first = x[[Index.of(Axis(name, size)) for name, size in zip("bmn", x.shape, strict=True)]]
    if not isinstance(first, Load) or first.args or any(first.index.digits()):
        return None
    between, down, across = (first.index.stride(name) for name in "bmn")
    is_transposed = across != 1
    unit, leading = (down, across) if is_transposed else (across, down)
    if unit != 1 or leading < x.shape[1 if is_transposed else 2] or between < 0:
        return None
    # `Problem.at` counts the batch's stride.
    alignment = gcd(first.source.alignment, first.index.constant * x.dtype.size)
    return load(first.source, Index(first.index.constant)), Matrices(
        is_transposed, leading, between, alignment
    )
