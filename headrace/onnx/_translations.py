"""Ops that are exported as ONNX nodes, by their saved names.

A translation takes the writer, the op and ONNX names. It may raise NotImplementedError, saying what
it cannot do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._src.graph.operation import Operation
from .._src.graph.ops.slicing import GIVEN
from .._src.graph.ops.windows import Sliding, Windows
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes

if TYPE_CHECKING:
    from ._export import Writer

_FARTHEST = 2**62


TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(*kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(translation: Callable[..., Any]) -> Callable[..., Any]:
        TRANSLATIONS.update(dict.fromkeys(kinds, translation))
        return translation

    return register


_SAME_NAMES = (
    "Abs BitwiseAnd Ceil Cos Equal Erf Exp Floor Greater Less Log Mul Neg Pow "
    "Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Tanh"
)
_RENAMED = {
    **{kind: kind for kind in _SAME_NAMES.split()},
    **{f"Logical{kind}": kind for kind in ("And", "Not", "Or")},
    "AddV2": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
}
_UNCHANGED = (
    "EnsureShape FlushTiny Identity InRange PlaceholderWithDefault ReadVariableOp StopGradient"
)
translates(*_RENAMED)(lambda w, op, *xs: w(_RENAMED[op.type], *xs))
translates(*_UNCHANGED.split())(lambda w, op, x, *rest: x)
translates("AssertOp", "NoOp")(lambda w, op, *xs: ())
translates("Const")(lambda w, op: w.constant(op.primitive.value, op.name))
translates("VarHandleOp")(lambda w, op: w.variable(op.primitive))
translates("Shape")(lambda w, op, x: w.cast(w("Shape", x), op.results[0].dtype))
translates("Reshape")(lambda w, op, x, shape: w("Reshape", x, _vector(w, shape), allowzero=1))
translates("Flatten")(lambda w, op, x, shape: w("Reshape", x, [-1]))
translates("BroadcastTo")(lambda w, op, x, shape: w("Expand", x, _vector(w, shape)))
translates("ExpandDims")(lambda w, op, x: w("Unsqueeze", x, op.get_attr("axes")))
translates("Squeeze")(
    lambda w, op, x: w("Squeeze", x, *filter(None, [op.get_attr("squeeze_dims")]))
)
translates("ConcatV2")(lambda w, op, *xs: w("Concat", *xs, axis=op.get_attr("axis")))
translates("Softmax", "LogSoftmax")(lambda w, op, x: w(op.type, x, axis=op.get_attr("axis")))
translates("Cumsum")(lambda w, op, x: w("CumSum", x, op.get_attr("axis")))
translates("GatherV2")(
    lambda w, op, x, at: w("Gather", x, w.cast(at, dtypes.int64), axis=op.get_attr("axis"))
)
translates("RightShift")(lambda w, op, *xs: w("BitShift", *xs, direction="RIGHT"))
translates("RandomState")(lambda w, op: [w.constant(np.zeros((), np.uint64))] * 2)


def _vector(w: Writer, x: str) -> str:
    return w("Reshape", w.cast(x, dtypes.int64), [-1])


def zero_of(x: Tensor) -> Any:
    return np.zeros((), x.dtype.numpy)


@translates("Cast")
def _cast(w: Writer, op: Operation, x: str) -> str:
    """ONNX leaves a float undefined outside the integer's range, where we saturate."""
    source, target = op.inputs[0].dtype, op.results[0].dtype
    if not (source.is_floating and target.is_integer):
        return w.cast(x, target)
    x = w.cast(x, source := dtypes.accumulator(source))
    low, high = np.array([target.min, target.max], source.numpy)
    high = high if int(high) <= target.max else np.nextafter(high, low)
    y = w.cast(w("Clip", w("Where", w("IsNaN", x), low * 0, x), low, high), target)
    rest = np.array(target.max - int(high), target.numpy)
    return w("Add", y, w("Mul", w.cast(w("Greater", x, high), target), rest)) if rest else y


@translates("Range")
def _range(w: Writer, op: Operation, start: str, limit: str, delta: str) -> str:
    if not (dtype := op.results[0].dtype).is_floating:
        return w("Range", start, limit, delta)
    # ONNX's own would count the steps in float64, and may find one more.
    count = w.cast(w("Ceil", w("Div", w("Sub", limit, start), delta)), dtypes.int64)
    return w("Add", w("Mul", w.cast(w("Range", 0, count, 1), dtype), delta), start)


@translates("Philox")
def _random_bits(w: Writer, op: Operation, key: str, count: str, elements: str) -> str:
    """The runtime's own random numbers take the place of ours."""
    like = (
        w("Add", w("Add", key, count), elements)
        if any(x.dims != () for x in op.inputs[:2])
        else elements
    )
    high = w("RandomUniformLike", w.cast(like, dtypes.float64), high=2.0**53)
    return w("BitShift", w.cast(high, dtypes.uint64), np.uint64(11), direction="LEFT")


@translates("SelectV2")
def _select(w: Writer, op: Operation, condition: str, a: str, b: str) -> str:
    if op.results[0].dtype.is_bool:
        return w("Or", w("And", condition, a), w("And", w("Not", condition), b))
    return w("Where", condition, a, b)


def _harmless_divisor(w: Writer, b: str, like: Tensor) -> tuple[str, str]:
    """b with 1 for -1, and the sign that undoes that. The least integer over -1 kills a runtime."""
    one = zero_of(like) + 1
    if like.dtype.is_unsigned:
        return b, w("Identity", one)
    flipped = w.cast(w("Equal", b, -one), like.dtype)
    sign = w("Sub", one, w("Add", flipped, flipped))
    return w("Mul", b, sign), sign


@translates("FloorMod")
def _floor_mod(w: Writer, op: Operation, a: str, b: str) -> str:
    if not op.results[0].dtype.is_floating:
        return w("Mod", a, _harmless_divisor(w, b, op.results[0])[0])
    rest = w("Mod", a, b, fmod=1)
    is_opposed = w("Less", w("Mul", w("Sign", rest), w("Sign", b)), zero_of(op.results[0]))
    return w("Where", is_opposed, w("Add", rest, b), rest)


@translates("FloorDiv")
def _floor_divide(w: Writer, op: Operation, a: str, b: str) -> str:
    if op.results[0].dtype.is_floating:
        return w("Floor", w("Div", a, b))
    b, sign = _harmless_divisor(w, b, op.results[0])
    truncated = w("Div", a, b)
    is_above = w("Not", w("Equal", w("Sub", a, w("Mul", truncated, b)), w("Mod", a, b)))
    return w("Mul", w("Sub", truncated, w.cast(is_above, op.results[0].dtype)), sign)


def _swapped(w: Writer, x: str, like: Tensor) -> str:
    if like.dims is None:
        return w("Einsum", x, equation="...ij->...ji")
    rank = len(like.dims)
    return w("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])


@translates("MatMul")
def _matmul(w: Writer, op: Operation, *xs: str) -> str:
    flips = zip(xs, op.inputs, ("transpose_a", "transpose_b"), strict=True)
    return w(
        "MatMul", *[_swapped(w, x, like) if op.get_attr(flag) else x for x, like, flag in flips]
    )


@translates("Transpose")
def _transpose(w: Writer, op: Operation, x: str) -> str:
    perm = op.get_attr("perm")
    return w("Transpose", x, perm=[axis % len(perm) for axis in perm] if perm else None)


@translates("Sum", "Mean", "Prod", "Max", "Min", "FirstMax", "All", "AnyTrue")
def _reduce(w: Writer, op: Operation, x: str) -> str:
    kind, axes = op.primitive.saved_name, op.get_attr("axes")
    if axes == ():
        return x
    if kind == "FirstMax" and (pooled := _max_pool(w, op.inputs[0].op)):
        return pooled
    onnx_kind = {"FirstMax": "Max", "All": "Min", "AnyTrue": "Max"}.get(kind, kind)
    is_bool = op.inputs[0].dtype.is_bool
    operand = w.cast(x, dtypes.int32) if is_bool else x
    y = w(
        f"Reduce{onnx_kind}", operand, *filter(None, [axes]), keepdims=int(op.get_attr("keep_dims"))
    )
    dims = op.inputs[0].dims
    may_be_empty = dims is None or not all(dims[axis] for axis in axes or range(len(dims)))
    if kind == "Mean" and may_be_empty and op.results[0].dtype.is_floating:  # ONNX leaves it open
        return w(
            "Where", w("Equal", w("Size", x), 0), np.full_like(zero_of(op.results[0]), np.nan), y
        )
    return w("Greater", y, np.int32(0)) if is_bool else y


@translates("SumTo")
def _sum_to(w: Writer, op: Operation, x: str, shape: str) -> str:
    wanted, given = _vector(w, shape), w("Shape", x)
    missing = w("Sub", w("Shape", given), w("Shape", wanted))
    padded = w("Concat", w("Expand", [1], missing), wanted, axis=0)
    axes = w("Reshape", w("NonZero", w("Equal", padded, 1)), [-1])
    return w("Reshape", w("ReduceSum", x, axes, noop_with_empty_axes=1), wanted, allowzero=1)


@translates("ArgMax", "ArgMin")
def _position(w: Writer, op: Operation, x: str) -> str:
    return w.cast(w(op.type, x, axis=op.get_attr("axis"), keepdims=0), op.results[0].dtype)


@translates("ArgSort")
def _argsort(w: Writer, op: Operation, x: str) -> str:
    axis = op.get_attr("axis")
    count = w("Gather", w("Shape", x), [axis])
    order = w.node("TopK", [x, count], 2, axis=axis, largest=int(op.get_attr("descending")))[1]
    return w.cast(order, op.results[0].dtype)


@translates("Where")
def _coordinates(w: Writer, op: Operation, x: str) -> str:
    rows = w("Transpose", w("NonZero", x))
    return w("Slice", rows, [0], [0], [1]) if op.inputs[0].dims == () else rows


@translates("Unique")
def _unique(w: Writer, op: Operation, x: str) -> list[str]:
    dtype = op.inputs[0].dtype
    values, _, places = w.node(
        "Unique", [x if dtype.is_floating else w.cast(x, dtypes.int64)], 3, sorted=0
    )
    return [w.cast(values, dtype), w.cast(places, op.results[1].dtype)]


@translates("StridedSlice")
def _subscript(w: Writer, op: Operation, x: str, *given: str) -> str:
    """Axes after an ellipsis count from the end, so the rank is not needed."""
    key, bounds = list(op.get_attr("key")), iter(given)
    cut = key.index(...) if ... in key else len(key)

    def numbered(keeps: Callable[[Any], bool]) -> list[tuple[int, Any]]:
        before, after = (list(filter(keeps, part)) for part in (key[:cut], key[cut + 1 :]))
        return [*enumerate(before), *enumerate(after, -len(after))]

    for axis, item in numbered(lambda item: item is not None):
        parts = (item, item + 1 or None, None) if isinstance(item, int) else item
        if parts != (None, None, None):
            start, stop, step = (
                _vector(w, next(bounds)) if n == GIVEN else None if n is None else [n]
                for n in parts
            )
            if isinstance(step, str):
                first = w("Mul", w("Sign", step), [-_FARTHEST])
                ends: list[Any] = [first, w("Neg", first)]
            else:
                ends = [[-_FARTHEST], [_FARTHEST]]
                if step and step[0] < 0:
                    ends.reverse()
            stop = stop or ends[1]
            if start and step and (isinstance(step, str) or step[0] < 0):
                # Going backwards from before the first element, ONNX would still take that one.
                is_before = w("Less", start, w("Neg", w("Gather", w("Shape", x), [axis])))
                stop = w("Where", w("And", is_before, w("Less", step, 0)), [0], stop)
            x = w("Slice", x, start or ends[0], stop, [axis], step or [1])
    if dropped := [
        axis for axis, item in numbered(lambda item: item is not None) if isinstance(item, int)
    ]:
        x = w("Squeeze", x, dropped)
    added = [
        axis for axis, item in numbered(lambda item: not isinstance(item, int)) if item is None
    ]
    return w("Unsqueeze", x, added) if added else x


@translates("Slice")
def _slice(w: Writer, op: Operation, x: str, begin: str, size: str) -> str:
    begin, size = _vector(w, begin), _vector(w, size)
    return w("Slice", x, begin, w("Where", w("Less", size, 0), _FARTHEST, w("Add", begin, size)))


@translates("Pad")
def _pad(w: Writer, op: Operation, x: str, value: str, paddings: str) -> str:
    return w("Pad", x, _vector(w, w("Transpose", paddings)), value)


@translates("Split")
def _split(w: Writer, op: Operation, x: str, *given: str) -> list[str]:
    axis, count = op.get_attr("axis"), op.get_attr("num_split")
    whole = w("Gather", w("Shape", x), [axis])
    parts = _vector(w, given[0]) if given else w("Expand", w("Div", whole, count), [count])
    rest = w("Sub", whole, w("ReduceSum", w("Max", parts, 0)))
    return w.node("Split", [x, w("Where", w("Less", parts, 0), rest, parts)], count, axis=axis)


def _as_rows(w: Writer, indices: str) -> str:
    return w("Unsqueeze", w.cast(indices, dtypes.int64), [-1])


@translates("ScatterRows")
def _scatter(w: Writer, op: Operation, x: str, indices: str, updates: str) -> str:
    return w(
        "ScatterND",
        x,
        _as_rows(w, indices),
        updates,
        reduction="add" if op.get_attr("adds") else "none",
    )


@translates("GatherGrad")
def _scatter_into_zeros(w: Writer, op: Operation, updates: str, indices: str, shape: str) -> str:
    if op.get_attr("axis"):
        raise NotImplementedError("the gradient of a gather past the first axis")
    zeros = w("Expand", zero_of(op.results[0]), _vector(w, shape))
    return w("ScatterND", zeros, _as_rows(w, indices), updates, reduction="add")


def _sliding(sliding: Sliding, image: Tensor, taps: Sequence[Any]) -> dict[str, Any]:
    attributes: dict[str, Any] = {"strides": sliding.strides, "dilations": sliding.dilations}
    extents = (image.dims or (None,) * 4)[1:3]
    if sliding.padding == "SAME" and None in (*extents, *taps):
        if sliding.dilations != (1, 1):
            raise NotImplementedError("dilated SAME padding of an image of unknown size")
        return attributes | {"auto_pad": "SAME_UPPER"}
    axes = [sliding.axis(n, size or _FARTHEST, taps[n] or 1) for n, size in enumerate(extents)]
    return attributes | {"pads": [axis.before for axis in axes] + [axis.after for axis in axes]}


def _channels_first(w: Writer, kind: str, x: str, *filters: str, **attributes: Any) -> str:
    weights = [w("Transpose", kernel, perm=[3, 2, 0, 1]) for kernel in filters]
    return w(
        "Transpose",
        w(kind, w("Transpose", x, perm=[0, 3, 1, 2]), *weights, **attributes),
        perm=[0, 2, 3, 1],
    )


def _max_pool(w: Writer, windows: Operation) -> str | None:
    primitive = windows.primitive
    if not (isinstance(primitive, Windows) and windows.results[0].dtype.is_floating):
        return None
    if windows.inputs[1].spec.constant != -np.inf or not isinstance(primitive.sliding.padding, str):
        return None
    attributes = _sliding(primitive.sliding, windows.inputs[0], primitive.taps)
    return _channels_first(
        w, "MaxPool", w.values[windows.inputs[0]], kernel_shape=primitive.taps, **attributes
    )


@translates("Conv2D")
def _convolution(w: Writer, op: Operation, x: str, filters: str) -> str:
    taps = (op.inputs[1].dims or (None,) * 4)[:2]
    return _channels_first(
        w, "Conv", x, filters, **_sliding(op.get_attr("sliding"), op.inputs[0], taps)
    )


@translates("Conv2DBackpropInput")
def _transposed_convolution(w: Writer, op: Operation, x: str, filters: str, shape: str) -> str:
    """All that the kernel reaches is computed, and then cropped or padded."""
    sliding = op.get_attr("sliding")
    y = _channels_first(
        w, "ConvTranspose", x, filters, strides=sliding.strides, dilations=sliding.dilations
    )
    excess = w("Sub", w("Shape", y), _vector(w, shape))
    if sliding.padding == "SAME":
        before: Any = w("Div", w("Max", excess, 0), 2)
    else:
        before = [
            0,
            *[0 if sliding.padding == "VALID" else sliding.padding[n][0] for n in range(2)],
            0,
        ]
    padded = w("Pad", y, w("Concat", [0] * 4, w("Max", w("Sub", before, excess), 0), axis=0))
    return w("Slice", padded, before, w("Add", before, _vector(w, shape)))
