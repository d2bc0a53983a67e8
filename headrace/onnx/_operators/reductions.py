"""Ops along axes: reductions, running totals, softmax and normalisation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import nn
from ..._importing.sizes import (
    as_matrix,
    axis_of,
    entries,
    ints,
    rank,
    require,
    reshaped,
    sizes,
    spread,
    wide,
)
from ..._src.graph import ops
from ..._src.graph.operation import Operation
from ..._src.graph.ops.matrices import root
from ..._src.graph.ops.sequences import along, take_along
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .._files import dtype_of
from .common import CONVERTERS, Node, converts


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.is_floating else ops.cast(x, dtypes.float64)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "L1": lambda x, *how: ops.reduce_sum(x if x.dtype.is_unsigned else ops.abs(x), *how),
    "L2": lambda x, *how: root(ops.reduce_sum(ops.square(_real(x)), *how), 2),
    "LogSum": lambda x, *how: ops.log(_real(ops.reduce_sum(x, *how))),
    "LogSumExp": lambda x, *how: ops.reduce_logsumexp(_real(x), *how),
    "Max": lambda x, *how: (ops.reduce_any if x.dtype.is_bool else ops.reduce_max)(x, *how),
    "Mean": ops.reduce_mean,
    "Min": lambda x, *how: (ops.reduce_all if x.dtype.is_bool else ops.reduce_min)(x, *how),
    "Prod": ops.reduce_prod,
    "Sum": ops.reduce_sum,
    "SumSquare": lambda x, *how: ops.reduce_sum(ops.square(x), *how),
}


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(
        node: Node, x: Tensor, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = ints(axes, "a list of axes")
        return ops.cast(
            reduce(wide(x), chosen if chosen or noop_with_empty_axes else None, bool(keepdims)),
            x.dtype,
        )

    return convert


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(
        node: Node, x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
    ) -> Tensor:
        y = (
            sizes(x)[axis] - 1 - find(ops.reverse(x, [axis]), axis)
            if select_last_index
            else find(x, axis)
        )
        return ops.expand_dims(y, axis) if keepdims else y

    return convert


def _over_rows(formula: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def convert(node: Node, x: Tensor, *, axis: int) -> Tensor:
        """Until opset 13, all axes from `axis` on are one."""
        if node.version >= 13 or axis == -1 or axis_of(axis, x) == rank(x) - 1:
            return formula(x, axis)
        return reshaped(formula(as_matrix(x, axis), 1), sizes(x))

    return convert


def _shifted(x: Tensor, axis: int) -> Tensor:
    return x - ops.stop_gradient(ops.reduce_max(x, axis, True))


def _softmax(x: Tensor, axis: int) -> Tensor:
    if x.dtype not in dtypes.HALVES:
        return nn.softmax(x, axis)
    # Each step is rounded, as in the standard's definition, but for a sum that would overflow.
    powers = wide(ops.exp(_shifted(x, axis)))
    total = ops.reduce_sum(powers, axis, True)
    total = ops.where_v2(total < float(x.dtype.max), wide(ops.cast(total, x.dtype)), total)
    return ops.cast(powers / total, x.dtype)


def _log_total(shifted: Tensor, axes: Any) -> Tensor:
    """log(sum(exp(x - max(x)))), with the 1 kept apart, which would otherwise swamp small terms."""
    ones = ops.cast(ops.equal(shifted, 0), wide(shifted).dtype)
    rest = ops.reduce_sum(ops.exp(wide(shifted)) - ones, axes, True)
    return ops.cast(ops.log1p(rest + (ops.reduce_sum(ones, axes, True) - 1)), shifted.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = _shifted(wide(x), axis)
    return ops.cast(shifted - _log_total(shifted, axis), x.dtype)


def _maker(y: Tensor, kind: str) -> Operation | None:
    while y.op.type == "Cast" and y.op.inputs[0].dtype.is_floating:
        y = y.op.inputs[0]
    return y.op if y.op.type == kind else None


@converts("Log")
def _log(node: Node, x: Tensor) -> Tensor:
    """A log-softmax that an exporter has written out is as accurate as `LogSoftmax`."""
    total = _maker(x, "Sum")
    powers = total and _maker(total.inputs[0], "Exp")
    shift = powers and _maker(powers.inputs[0], "Sub")
    top = shift and _maker(shift.inputs[1], "Max")
    if not (total and shift and top and total.get_attr("keep_dims")):
        return ops.log(x)
    logits = shift.inputs[0]
    is_own = top.inputs[0] is logits or (
        (cast := top.inputs[0].op).type == "Cast" and cast.inputs[0] is logits
    )
    if not (
        is_own and top.primitive.attrs() == total.primitive.attrs() and logits.dtype is x.dtype
    ):
        return ops.log(x)
    return _log_total(shift.results[0], total.get_attr("axes"))


CONVERTERS.update({f"Reduce{name}": _reduction(reduce) for name, reduce in _REDUCTIONS.items()})
CONVERTERS.update(
    ArgMax=_position(ops.argmax),
    ArgMin=_position(ops.argmin),
    Softmax=_over_rows(_softmax),
    LogSoftmax=_over_rows(_log_softmax),
    Hardmax=_over_rows(
        lambda x, axis: ops.one_hot(ops.argmax(x, axis), sizes(x)[axis], axis=axis, dtype=x.dtype)
    ),
    GlobalAveragePool=lambda node, x: ops.reduce_mean(x, list(range(2, rank(x))), True),
    GlobalMaxPool=lambda node, x: ops.reduce_max(x, list(range(2, rank(x))), True),
)


def _norm(x: Tensor, p: int, axes: list[int]) -> Tensor:
    return root(ops.reduce_sum(ops.abs(wide(x)) ** p, axes, True), p)


@converts("GlobalLpPool")
def _global_lp_pool(node: Node, x: Tensor, *, p: int) -> Tensor:
    return ops.cast(_norm(x, p, list(range(2, rank(x)))), x.dtype)


@converts("LpNormalization")
def _lp_normalization(node: Node, x: Tensor, *, axis: int, p: int) -> Tensor:
    return ops.cast(ops.divide_no_nan(wide(x), _norm(x, p, [axis])), x.dtype)


@converts("CumSum")
def _cumsum(node: Node, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return ops.cumsum(x, ints(axis, "an axis"), bool(exclusive), bool(reverse))


@converts("CumProd")
def _cumprod(node: Node, x: Tensor, along_axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    axis = axis_of(*ints(along_axis, "an axis"), x)  # type: ignore[call-arg, arg-type]
    size, direction = (
        require(x.shape.as_list()[axis], "a size"),
        along(axis, slice(None, None, -1 if reverse else 1)),
    )

    def delayed(y: Tensor, steps: int) -> Tensor:
        margins = [(steps if n == axis else 0, 0) for n in range(rank(x))]
        return ops.pad(y, margins, constant_values=1)[along(axis, slice(size))]

    y = delayed(wide(x)[direction], exclusive)
    for doubling in range(max(size - 1, 0).bit_length()):
        y *= delayed(y, 1 << doubling)
    return ops.cast(y[direction], x.dtype)


@converts("TopK")
def _top_k(node: Node, x: Tensor, k: Tensor, *, axis: int, largest: int, sorted: int) -> Any:
    order = ops.argsort(x, axis, "DESCENDING" if largest else "ASCENDING")
    counts = [entries(k)[0] if n == axis_of(axis, x) else -1 for n in range(rank(x))]
    indices = ops.cast(ops.slice(order, [0] * rank(x), counts), dtypes.int64)
    return take_along(x, indices, axis), indices


def _standardised(x: Tensor, axes: list[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = ops.reduce_mean(x, axes, True)
    factor = ops.rsqrt(ops.reduce_mean(ops.square(x - mean), axes, True) + epsilon)
    return (x - mean) * factor, mean, factor


@converts("LayerNormalization")
def _layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Any:
    y, *statistics = _standardised(
        wide(x), [-1] if axis == -1 else list(range(axis_of(axis, x), rank(x))), epsilon
    )
    y = ops.cast(y, x.dtype) * scale
    return y if bias is None else y + bias, *[
        ops.cast(statistic, dtype_of(stash_type)) for statistic in statistics
    ]


@converts("InstanceNormalization")
def _instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    y = _standardised(wide(x), list(range(2, rank(x))), epsilon)[0]
    return ops.cast(y * spread(wide(scale), 1, x) + spread(wide(bias), 1, x), x.dtype)


@converts("BatchNormalization")
def _batch_norm(
    node: Node, x: Tensor, *given: Tensor, epsilon: float, momentum: float, training_mode: int = 0
) -> Any:
    z = wide(x)
    scale, bias, *stored = (ops.cast(vector, z.dtype) for vector in given)
    channels = min(1, rank(x) - 1)
    mean, variance = (
        nn.moments(z, [n for n in range(rank(x)) if n != channels]) if training_mode else stored
    )
    factor = scale * ops.rsqrt(variance + epsilon)
    y = (z - spread(mean, channels, x)) * spread(factor, channels, x) + spread(bias, channels, x)
    pairs = zip(stored, (mean, variance), strict=True) if training_mode else ()
    return ops.cast(y, x.dtype), *[
        ops.cast(old * momentum + new * (1 - momentum), given[2].dtype) for old, new in pairs
    ]


@converts("LRN")
def _lrn(node: Node, x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    if not 0 < size <= 1024:
        raise ValueError("its size must be from 1 to 1,024")
    margins = [((size - 1) // 2, size // 2) if n == 1 else (0, 0) for n in range(rank(x))]
    squares = ops.pad(ops.square(wide(x)), margins)
    total = ops.add_n([squares[:, start : start - size + 1 or None] for start in range(size)])
    return ops.cast(wide(x) / (bias + alpha / size * total) ** beta, x.dtype)
