"""Our ops as TensorFlow's, by their saved names.

A translation takes the writer, the op and its operands. It returns its results, or a node that has none,
or raises NotImplementedError, saying what it cannot do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._src.graph.operation import Operation
from .._src.graph.ops.slicing import GIVEN
from .._src.graph.ops.windows import Sliding, Windows
from .._src.shape import dtypes
from .._src.shape.algebra import Dims
from .._src.shape.dtypes import DType
from .signatures import BINARY, UNARY

if TYPE_CHECKING:
    from .exporter import Ref, Writer

TRANSLATIONS: dict[str, Callable[..., Any]] = {}
KEEPS_HANDLES = {"AssignVariableOp", "Call", "If", "VarIsInitializedOp", "While"}


class Shape(NamedTuple):
    dims: Dims


class Callee(NamedTuple):
    name: str


def translates(kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(translation: Callable[..., Any]) -> Callable[..., Any]:
        TRANSLATIONS.update(dict.fromkeys(kinds.split(), translation))
        return translation

    return register


def kind_of(op: Operation) -> Any:
    return op.primitive


def type_of(op: Operation) -> DType:
    return op.results[0].dtype


def _sizes(w: Writer, x: Ref) -> Ref:
    """Some of TensorFlow's ops take only a vector of int32."""
    return w("Reshape", w.cast(x, dtypes.int32), [-1])


def _index(w: Writer, x: Ref) -> Ref:
    return x if x.dtype is dtypes.int32 else w.cast(x, dtypes.int64)


def _shape(w: Writer, x: Ref) -> Ref:
    return w("Shape", x, to=dtypes.int32)


@translates(f"{UNARY} {BINARY} LogicalAnd LogicalNot LogicalOr NextAfter Relu SelectV2 Softplus")
@translates("StopGradient")
def _same(w: Writer, op: Operation, *xs: Ref) -> Ref:
    return w(op.primitive.saved_name, *xs, to=type_of(op))


translates("FlushTiny Identity InRange ReadVariableOp")(lambda w, op, x, *rest: x)
translates("IdentityN")(lambda w, op, *xs: list(xs))
translates("NoOp")(lambda w, op: w.node("NoOp"))
translates("Const")(lambda w, op: w.constant(op.primitive.value))
translates("Cast")(lambda w, op, x: w.cast(x, type_of(op)))
translates("Shape")(lambda w, op, x: w("Shape", x, to=type_of(op), out_type=type_of(op)))
translates("Reshape")(lambda w, op, x, shape: w("Reshape", x, _sizes(w, shape)))
translates("Flatten")(lambda w, op, x, shape: w("Reshape", x, [-1]))
translates("BroadcastTo")(lambda w, op, x, shape: w("BroadcastTo", x, _sizes(w, shape)))
translates("Squeeze")(lambda w, op, x: w("Squeeze", x, squeeze_dims=list(kind_of(op).squeeze_dims)))
translates("EnsureShape")(lambda w, op, x: w("EnsureShape", x, shape=Shape(kind_of(op).shape)))
translates("Range")(lambda w, op, *xs: w("Range", *xs))
translates("Where")(lambda w, op, x: w("Where", x, to=dtypes.int64))
translates("Unique")(
    lambda w, op, x: w.results(w.node("Unique", x, out_idx=kind_of(op).out_idx), op)
)
translates("Slice")(lambda w, op, x, begin, size: w("Slice", x, _sizes(w, begin), _sizes(w, size)))
translates("Pad")(lambda w, op, x, value, margins: w("PadV2", x, _index(w, margins), value))
translates("GatherV2")(lambda w, op, x, at: w("GatherV2", x, _index(w, at), kind_of(op).axis))
translates("Cumprod Cumsum CumulativeLogsumexp")(lambda w, op, x: w(op.type, x, kind_of(op).axis))
translates("RandomState")(lambda w, op: [w.constant(np.zeros((), np.uint64))] * 2)


@translates("Placeholder PlaceholderWithDefault")
def _placeholder(w: Writer, op: Operation, *default: Ref) -> Ref:
    return w(op.type, *default, dtype=type_of(op), shape=Shape(op.results[0].dims))


@translates("HostOp")
def _implicit_feed(w: Writer, op: Operation, *inputs: Ref) -> list[Ref]:
    """What a dataset or a queue gives is to be fed."""
    if not (kind_of(op).put_back and op.results):
        raise NotImplementedError(op.type)
    return [w("Placeholder", dtype=y.dtype, shape=Shape(y.dims)) for y in op.results]


@translates("Philox")
def _random_bits(w: Writer, op: Operation, key: Ref, count: Ref, elements: Ref) -> Ref:
    """TensorFlow's own random numbers take the place of ours."""
    high = w(
        "Mul", w("RandomUniform", _shape(w, elements), dtype=dtypes.float64), np.float64(2**53)
    )
    return w("LeftShift", w.cast(high, dtypes.uint64), np.uint64(11))


@translates("ConcatV2")
def _concat(w: Writer, op: Operation, *xs: Ref) -> Ref:
    return w("ConcatV2", *xs, kind_of(op).axis, N=len(xs)) if xs[1:] else xs[0]


@translates("Split")
def _split(w: Writer, op: Operation, x: Ref, *sizes: Ref) -> list[Ref]:
    axis, count = kind_of(op).axis, kind_of(op).num_split
    operands = [x, _sizes(w, sizes[0]), axis] if sizes else [axis, x]
    return w.results(w.node("SplitV" if sizes else "Split", *operands, num_split=count), op)


@translates("ExpandDims")
def _expand(w: Writer, op: Operation, x: Ref) -> Ref:
    axes, rank = kind_of(op).axes, op.results[0].spec.rank
    for axis in sorted(axes, key=abs) if rank is None else sorted(n % rank for n in axes):
        x = w("ExpandDims", x, axis)
    return x


def _all_axes(w: Writer, x: Ref) -> Ref:
    return w("Range", 0, w("Rank", x, to=dtypes.int32), 1)


@translates("Transpose")
def _transpose(w: Writer, op: Operation, x: Ref) -> Ref:
    if (order := kind_of(op).perm) is not None:
        return w("Transpose", x, [axis % len(order) for axis in order])
    return w("Transpose", x, w("Range", w("Sub", w("Rank", x, to=dtypes.int32), 1), -1, -1))


def _on_last_axis(w: Writer, op: Operation, x: Ref, apply: Callable[[Ref], Ref]) -> Ref:
    axis, rank = kind_of(op).axis, op.inputs[0].spec.rank
    if axis == -1 or axis + 1 == rank:
        return apply(x)
    if rank is None:
        raise NotImplementedError(f"{op.type} along an inner axis of a tensor of unknown rank")
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return w("Transpose", apply(w("Transpose", x, order)), order)


translates("Softmax LogSoftmax")(lambda w, op, x: _on_last_axis(w, op, x, lambda y: w(op.type, y)))


@translates("ArgSort")
def _argsort(w: Writer, op: Operation, x: Ref) -> Ref:
    def sort(x: Ref) -> Ref:
        keys = x if kind_of(op).descending else w("Neg" if x.dtype.is_floating else "Invert", x)
        count = w("GatherV2", _shape(w, x), w("Sub", w("Rank", x, to=dtypes.int32), 1), 0)
        return count.at(w.node("TopKV2", keys, count), 1)

    return _on_last_axis(w, op, x, sort)


@translates("SearchSorted")
def _search(w: Writer, op: Operation, rows: Ref, values: Ref) -> Ref:
    kind = "UpperBound" if kind_of(op).right else "LowerBound"
    return w(kind, rows, values, to=dtypes.int64, out_type=dtypes.int64)


@translates("Sum Mean Prod Max Min FirstMax All AnyTrue")
def _reduce(w: Writer, op: Operation, x: Ref) -> Ref:
    kind, axes = op.primitive.saved_name, kind_of(op).axes
    if kind == "FirstMax" and (pooled := _max_pool(w, op.inputs[0].op)):
        return pooled
    kind = {"FirstMax": "Max", "AnyTrue": "Any"}.get(kind, kind)
    return w(
        kind, x, _all_axes(w, x) if axes is None else axes, keep_dims=bool(kind_of(op).keep_dims)
    )


@translates("SumTo")
def _sum_to(w: Writer, op: Operation, x: Ref, shape: Ref) -> Ref:
    axes = w("BroadcastGradientArgs", wanted := _sizes(w, shape), _shape(w, x))
    return w("Reshape", w("Sum", x, axes), wanted)


@translates("ArgMax ArgMin")
def _position(w: Writer, op: Operation, x: Ref) -> Ref:
    return w.cast(w(op.type, x, kind_of(op).axis, to=dtypes.int64), type_of(op))


@translates("MatMul")
def _matmul(w: Writer, op: Operation, a: Ref, b: Ref) -> Ref:
    flips = bool(kind_of(op).transpose_a), bool(kind_of(op).transpose_b)
    if all(x.spec.rank == 2 for x in op.inputs):
        return w("MatMul", a, b, transpose_a=flips[0], transpose_b=flips[1])
    return w("BatchMatMulV2", a, b, adj_x=flips[0], adj_y=flips[1])


def _subscript(w: Writer, key: Sequence[Any], given: Sequence[Ref]) -> tuple[list[Any], Any]:
    """The begin, end and strides of a key, and its masks."""
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    bounds, columns = iter(given), []
    for place, item in enumerate(key):
        if not isinstance(item, tuple):
            masks["ellipsis" if item is ... else "new_axis" if item is None else "shrink_axis"] |= (
                1 << place
            )
            item = (item, item + 1, 1) if isinstance(item, int) else (0, 0, 1)
        masks["begin"] |= (item[0] is None) << place
        masks["end"] |= (item[1] is None) << place
        pairs = zip(item, (0, 0, 1), strict=True)
        columns.append(
            [next(bounds) if n == GIVEN else other if n is None else n for n, other in pairs]
        )

    def vector(items: Sequence[Any]) -> Any:
        if all(isinstance(x, int) for x in items):
            return np.array(items, np.int64)
        scalars = [np.int64(x) if isinstance(x, int) else w.cast(x, dtypes.int64) for x in items]
        return w("Pack", *scalars, N=len(items))

    return [vector([x[n] for x in columns]) for n in range(3)], {
        f"{x}_mask": n for x, n in masks.items()
    }


@translates("StridedSlice")
def _strided_slice(w: Writer, op: Operation, x: Ref, *given: Ref) -> Ref:
    vectors, masks = _subscript(w, kind_of(op).key, given)
    return w("StridedSlice", x, *vectors, **masks)


@translates("StridedSliceGrad")
def _unslice(w: Writer, op: Operation, dy: Ref, shape: Ref, *given: Ref) -> Ref:
    vectors, masks = _subscript(w, kind_of(op).key, given)
    return w("StridedSliceGrad", w.cast(shape, dtypes.int64), *vectors, dy, to=dy.dtype, **masks)


@translates("ScatterRows")
def _scatter(w: Writer, op: Operation, x: Ref, at: Ref, rows: Ref) -> Ref:
    kind = "TensorScatterAdd" if kind_of(op).adds else "TensorScatterUpdate"
    return w(kind, x, w("ExpandDims", _index(w, at), -1), rows)


@translates("GatherGrad")
def _scatter_into_zeros(w: Writer, op: Operation, rows: Ref, at: Ref, shape: Ref) -> Ref:
    if kind_of(op).axis:
        raise NotImplementedError("the gradient of a gather past the first axis")
    return w("UnsortedSegmentSum", rows, _index(w, at), w("GatherV2", _sizes(w, shape), 0, 0))


@translates("SegmentReduce")
def _segments(w: Writer, op: Operation, x: Ref, ids: Ref, count: Ref) -> Ref:
    kind = {"mul": "Prod", "min": "Min", "max": "Max"}[kind_of(op).how]
    return w(f"UnsortedSegment{kind}", x, _index(w, ids), _index(w, count))


def _sliding(sliding: Sliding) -> dict[str, Any]:
    attrs: dict[str, Any] = {"strides": [1, *sliding.strides, 1], "padding": sliding.padding}
    if not isinstance(sliding.padding, str):
        margins = [0, 0, *sliding.padding[0], *sliding.padding[1], 0, 0]
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": margins}
    return attrs | (
        {} if sliding.dilations == (1, 1) else {"dilations": [1, *sliding.dilations, 1]}
    )


def _max_pool(w: Writer, windows: Operation) -> Ref | None:
    kind = windows.primitive
    if not isinstance(kind, Windows) or windows.inputs[1].spec.constant != -np.inf:
        return None
    if kind.sliding.dilations != (1, 1) or not isinstance(kind.sliding.padding, str):
        return None
    x = w.read(w.values[windows.inputs[0]])
    return w("MaxPool", x, ksize=[1, *kind.taps, 1], **_sliding(kind.sliding))


@translates("Conv2D Conv2DBackpropInput Conv2DBackpropFilter")
def _convolution(w: Writer, op: Operation, a: Ref, b: Ref, *shape: Ref) -> Ref:
    sizes = [_sizes(w, x) for x in shape]
    operands = [*sizes, b, a] if op.type.endswith("Input") else [a, *sizes, b]
    return w(op.type, *operands, to=a.dtype, **_sliding(kind_of(op).sliding))


@translates("AssertOp")
def _assert(w: Writer, op: Operation, condition: Ref, *data: Ref) -> Any:
    shown, texts = iter(data), kind_of(op).message or ("",)
    items = [next(shown) if x is None else w.constant(x.encode(), dtypes.string) for x in texts]
    is_met = w("Reshape", condition, [])
    return w.node("Assert", is_met, *items, T=items, summarize=kind_of(op).summarize)


# Variables


@translates("VarHandleOp")
def _variable(w: Writer, op: Operation) -> Ref:
    name = w.shared_names.setdefault(op.primitive, op.name)
    handle = w("VarHandleOp", dtype=type_of(op), shape=Shape(kind_of(op).shape), shared_name=name)
    return dataclasses.replace(handle, is_handle=True)


translates("VarIsInitializedOp")(lambda w, op, x: w(op.type, x, to=dtypes.bool_))


@translates("AssignVariableOp")
def _assign(w: Writer, op: Operation, handle: Ref, *given: Ref) -> Any:
    update, values = kind_of(op).update, list(map(w.read, given))
    match update and update.saved_name:
        case None:
            return w.node("AssignVariableOp", handle, *values)
        case "Accumulate":
            return w.node(f"Assign{'Sub' if update.subtract else 'Add'}VariableOp", handle, *values)
        case "ScatterRows":
            kind = "ResourceScatterAdd" if update.adds else "ResourceScatterUpdate"
            return w.node(kind, handle, _index(w, values[0]), values[1])
    raise NotImplementedError(update.type)
