"""Keeping a zero gradient zero, where a pole or a NaN in a masked-out value would make it NaN.

Guards cost time, so `backpropagate` follows how each gradient may have been masked, and asks for only
those that this calls for. A guard changes no value that is finite.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ..shape import algebra
from . import ops
from .operation import Operation
from .ops import pointwise as table
from .ops.constants import Const, emit
from .ops.convolution import Conv2D, Conv2DBackpropInput
from .ops.elementwise import Pointwise
from .ops.indexing import GatherV2
from .ops.joining import Split
from .ops.products import MatMul
from .ops.reductions import Max, Prod, Sum
from .ops.scattering import ScatterRows
from .ops.slicing import Slice, StridedSlice
from .ops.softmax import Softmax, SparseSoftmaxCrossEntropyWithLogits
from .ops.state import ReadVariableOp, VarHandleOp
from .ops.tensor_arrays import ArrayRead
from .ops.views import Reshaping, Transpose
from .primitive import Gradients
from .tensor import Tensor


class Mask(enum.IntEnum):
    """Which parts of a gradient may be zeros that stand for "not used"."""

    IGNORED = -1  # the gradient is wanted only as a formula, so it gets no guard at all
    NONE = 0
    ELEMENTS = 1  # scattered ones, as by a relu. A product mixes them with the others.
    COLUMNS = 2  # the same ones of many rows. They are whole rows in another layout.
    ROWS = 3  # whole rows along the last axis, as of padded steps


# That of the gradient which an op's rule is working on, for the bodies that it goes back through.
enclosing: ContextVar[Mask] = ContextVar("mask", default=Mask.NONE)

_SELECTING = table.RELU, table.MAXIMUM, table.MINIMUM
_LINEAR = table.ADD, table.SUB, table.NEG, table.SELECT, table.GUARD, table.FLUSH, *_SELECTING
_ORDERINGS = table.LESS, table.LESS_EQUAL, table.GREATER, table.GREATER_EQUAL


@contextmanager
def entered(mask: Mask) -> Iterator[None]:
    token = enclosing.set(mask)
    try:
        yield
    finally:
        enclosing.reset(token)


def _is_finite_constant(x: Tensor) -> bool:
    return x.spec.constant is not None and bool(np.isfinite(x.spec.constant.astype(float)).all())


def of_seed(dy: Tensor) -> Mask:
    """Weights of zero in `grad_ys` leave results out."""
    mask, weights = enclosing.get(), dy.spec.constant
    return mask if mask is Mask.IGNORED or weights is None or weights.all() else Mask.ROWS


def _is_computed(x: Tensor) -> bool:
    """Whether it is a float that may be an activation, and not a mask that is kept as floats."""
    while x.op.inputs and (x.op.primitive.is_view or x.op.type in ("Cast", "Tile")):
        x = x.op.inputs[0]
    return x.dtype.is_floating and (x.graph.outer is not None or x.op.type != "Placeholder")


def _of_selection(condition: Tensor, y: Tensor) -> Mask:
    if condition.dims is None or y.dims is None or condition.dims[-1:] in ((), (1,)):
        return Mask.ROWS
    source = condition.op
    is_threshold = source.primitive in _ORDERINGS and _is_computed(source.inputs[0])
    if is_threshold and all(
        x.spec.constant is None or _is_finite_constant(x) for x in source.inputs
    ):
        return Mask.ELEMENTS if len(y.dims) > 1 else Mask.ROWS  # an activation, or dropout
    return Mask.ROWS if algebra.compatible(condition.dims, y.dims) else Mask.COLUMNS


def _cuts_only_columns(op: Operation) -> bool:
    kind, rank = op.primitive, op.inputs[0].spec.rank or 0
    if rank > 1 and isinstance(kind, StridedSlice):
        *before, _ = key = [item for item in kind.key if item is not None] or [...]
        is_last = ... in before or len(key) == rank
        return is_last and all(item in (..., (None, None, None)) for item in before)
    return rank > 1 and isinstance(kind, Split) and kind.axis in (-1, rank - 1)


def _made_by(op: Operation, is_all_used: bool) -> Mask:
    kind = op.primitive
    if kind is table.SELECT:
        return _of_selection(op.inputs[0], op.results[0])
    if kind in (*_SELECTING, table.GUARD) or isinstance(kind, Max):
        return Mask.ELEMENTS
    if isinstance(kind, StridedSlice | Slice) or (isinstance(kind, Split) and not is_all_used):
        return Mask.COLUMNS if _cuts_only_columns(op) else Mask.ROWS
    if isinstance(kind, GatherV2 | ScatterRows | ArrayRead):
        return Mask.NONE if _is_weight(op.inputs[0]) else Mask.ROWS
    inside = [x for body in getattr(kind, "functions", ()) for x in body.operations]
    inside = [x for x in inside if x.results and x.results[0].dtype.is_differentiable]
    return max((_made_by(x, True) for x in inside), default=Mask.NONE)


def _is_weight(x: Tensor) -> bool:
    source = x.graph.origin(x).op.primitive
    is_captured = getattr(source, "is_variable", False)
    return is_captured or isinstance(source, Const | ReadVariableOp | VarHandleOp)


def _is_layer(op: Operation) -> bool:
    """Whether each row of its result comes from a few rows of its operand, all of whose columns count."""
    return not isinstance(op.primitive, MatMul) or any((x.spec.rank or 2) == 2 for x in op.inputs)


def _may_vanish(x: Tensor, y: Tensor) -> bool:
    """Whether x may be broadcast to no element at all, as the statistics of an empty batch are."""
    if x.dims is None or y.dims is None:
        return False
    sizes = zip((1,) * (len(y.dims) - len(x.dims)) + x.dims, y.dims, strict=True)
    return any(given == 1 and not size for given, size in sizes)


def _makes_rows(op: Operation) -> bool:
    """Whether the columns of a view are whole rows of its operand."""
    kind, before, after = op.primitive, op.inputs[0].dims, op.results[0].dims
    if not isinstance(kind, Reshaping | Transpose) or not before or not after:
        return False
    if isinstance(kind, Transpose):
        return (kind.perm or [0])[-1] not in (-1, len(before) - 1)
    return after[-1] != before[-1] and (before[-1] == 1 or len(after) < len(before))


def within(op: Operation, mask: Mask) -> Mask:
    """For its bodies. What one turn of a loop masks reaches the turn before."""
    return mask if mask is Mask.IGNORED or op.type != "While" else max(mask, _made_by(op, True))


def passed_on(op: Operation, position: int, dys: Gradients, mask: Mask) -> Mask:
    """The mask of an input's gradient, from that of the results'."""
    kind, x = op.primitive, op.inputs[position]
    if mask is Mask.IGNORED:
        return mask
    if isinstance(kind, MatMul | Conv2D):
        return mask if mask is Mask.ROWS and _is_layer(op) else Mask.NONE
    if op.type == "If" and op.inputs.count(x) == 1:  # the other branch gives it zeros
        return Mask.ROWS
    takes_rows = isinstance(kind, SparseSoftmaxCrossEntropyWithLogits) or (
        isinstance(kind, Sum | Max | Prod)
        and not {-1, (x.spec.rank or 0) - 1}.isdisjoint(kind.axes or [-1])
    )
    if kind.is_elementwise and _may_vanish(x, op.results[0]):
        mask = max(mask, Mask.ELEMENTS)
    made = _made_by(op, all(dy is not None for dy in dys))
    if mask is Mask.COLUMNS and _makes_rows(op):
        return Mask.ROWS
    return Mask.ROWS if mask and takes_rows else max(mask, made)


def _any(dy: Tensor, axis: int) -> Tensor:
    return ops.reduce_sum(abs(ops.stop_gradient(dy)), axis, True)


def operands(op: Operation, dys: Gradients, wanted: Sequence[bool], mask: Mask) -> Sequence[Tensor]:
    """For an op's rule. A product sums over its operands' rows, so those are what must be guarded."""
    kind, inputs, dy = op.primitive, list(op.inputs), dys[0]
    if (
        mask is not Mask.ROWS
        or dy is None
        or not isinstance(kind, MatMul | Conv2D | Conv2DBackpropInput)
        or not _is_layer(op)
    ):
        return inputs
    if not isinstance(kind, MatMul):
        image, taps = (ops.shape(x) for x in inputs[:2])
        everywhere = ops.ones([taps[0], taps[1], 1, 1], dy.dtype)
        if isinstance(kind, Conv2D):
            plane = ops.concat([image[:3], [1]], 0)
            gate = emit(Conv2DBackpropInput(kind.sliding), _any(dy, -1), everywhere, plane)
        else:
            gate = emit(Conv2D(kind.sliding, 0), _any(dy, -1), everywhere)
        return [table.GUARD(gate, inputs[0]), *inputs[1:]]
    for n, is_turned in enumerate((kind.transpose_a, kind.transpose_b)):
        if wanted[1 - n] and not _is_weight(inputs[n]) and dy.dims is not None:
            gate = _any(dy, -1 - n)
            gate = ops.matrix_transpose(gate) if is_turned else gate
            if inputs[n].spec.rank == 2 < len(dy.dims):
                gate = ops.reduce_sum(gate, list(range(len(dy.dims) - 2)))
            inputs[n] = table.GUARD(gate, inputs[n])
    return inputs


def _needs_guard(kind: Pointwise, inputs: Sequence[Tensor], position: int, mask: Mask) -> bool:
    others = [x for n, x in enumerate(inputs) if n != position]
    if kind in _LINEAR or (kind is table.MUL and _is_finite_constant(others[0])):
        return False
    if kind is table.DIV and not position:
        return bool(mask) and not (_is_finite_constant(others[0]) and others[0].spec.constant.all())
    if (
        kind is table.POW
        and _is_finite_constant(inputs[1])
        and (inputs[1].spec.constant >= 1).all()
    ):
        return bool(mask)
    return bool(mask) or kind.has_pole


def guarded(op: Operation, position: int, dys: Gradients, dx: Tensor, mask: Mask) -> Tensor:
    """An input's gradient, with zeros wherever only zeros have led to it."""
    kind, dy = op.primitive, dys[0]
    if mask is Mask.IGNORED or dy is None or not dx.dtype.is_floating:
        return dx
    if isinstance(kind, Pointwise):
        return table.GUARD(dy, dx) if _needs_guard(kind, op.inputs, position, mask) else dx
    if isinstance(kind, Max | Prod) and mask:
        return table.GUARD(kind.aligned(dy), dx)
    if isinstance(kind, SparseSoftmaxCrossEntropyWithLogits) and mask:
        return table.GUARD(dy[..., None], dx)
    if isinstance(kind, Softmax) and mask is Mask.ROWS:
        return table.GUARD(_any(dy, kind.axis), dx)
    return dx
