"""Ops on each element, with PyTorch's promotion of types."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from ... import bitwise, nn
from ..._importing.layouts import in_any_layout
from ..._importing.sizes import rank, reshaped
from ..._ops import public as more
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts, promoted

Function = Callable[..., Tensor]


def _register(names: str, function: Function, operands: int = 1) -> None:
    """The first arguments are brought to one dtype, which for halves is float32."""

    def convert(call: Call, *arguments: Any, **keywords: Any) -> Tensor:
        given, settings = arguments[:operands], arguments[operands:]
        dtype = promoted(*given)
        if call.dtype.is_floating and not dtype.is_floating:
            dtype = call.dtype
        wide = dtypes.accumulator(dtype) if dtype.is_floating else dtype
        wide = dtypes.int32 if wide.is_bool else wide

        def operand(x: Any) -> Any:
            # A comparison sees a number as it would be stored in the tensor's dtype.
            return x if x is None else as_type(as_type(x, dtype) if call.dtype.is_bool else x, wide)

        return in_any_layout(
            lambda *xs: as_type(function(*map(operand, xs), *settings, **keywords), call.dtype),
            *given,
        )

    first = inspect.Parameter("call", inspect.Parameter.POSITIONAL_ONLY)
    own = inspect.signature(function).parameters.values()
    convert.__signature__ = inspect.Signature([first, *own])  # type: ignore[attr-defined]
    converts(names)(convert)


def _times(x: Tensor, factor: Any) -> Tensor:
    return x if not isinstance(factor, Tensor) and factor == 1 else x * as_type(factor, x.dtype)


def _whole(rounding: Function) -> Function:
    return lambda x: rounding(x) if x.dtype.is_floating else x


def _truncate(x: Tensor) -> Tensor:
    return ops.where_v2(x < 0, ops.ceil(x), ops.floor(x))


def _divide(a: Tensor, b: Tensor, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc":
        return _truncate(a / b) if a.dtype.is_floating else more.truncatediv(a, b)
    return {None: ops.truediv, "floor": ops.floordiv}[rounding_mode](a, b)


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.spec.constant if exponent.dims == () else None
    return ops.square(x) if known == 2 else x * x * x if known == 3 else ops.pow(x, exponent)


def _clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def _hard_tanh(x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    """Unlike `clamp`, it has no gradient at its bounds."""
    low, high = as_type(low, x.dtype), as_type(high, x.dtype)
    return ops.where_v2(x <= low, low, ops.where_v2(x >= high, high, x))


def _extreme(pick: Function) -> Function:
    """Equal operands share the gradient."""

    def extreme(a: Tensor, b: Tensor) -> Tensor:
        if not a.dtype.is_floating:
            return pick(a, b)
        return ops.where_v2(ops.equal(a, b), a * 0.5 + b * 0.5, pick(a, b))

    return extreme


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    below = _times(ops.expm1(_times(ops.minimum(x, 0), input_scale)), alpha)
    return _times(ops.where_v2(x > 0, x, below), scale)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return ops.where_v2(x * beta > threshold, x, nn.softplus(x * beta) / beta)


def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else ops.minimum(ops.maximum(x, eps), 1 - eps)
    return ops.log(x / (1 - x))


def _finite(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    if not x.dtype.is_floating:
        return x
    high, low = x.dtype.max if posinf is None else posinf, x.dtype.min if neginf is None else neginf
    x = ops.where_v2(ops.is_inf(x), ops.where_v2(x > 0, as_type(high, x.dtype), low), x)
    return ops.where_v2(ops.is_nan(x), nan or 0.0, x)


def _test(function: Function) -> Function:
    return lambda x: function(x if x.dtype.is_floating else as_type(x, dtypes.float32))


def _truth(function: Function) -> Function:
    return lambda a, b: function(ops.not_equal(a, 0), ops.not_equal(b, 0))


def _plus(combine: Function) -> Function:
    def add(x: Tensor, a: Tensor, b: Tensor, *, value: Any = 1) -> Tensor:
        return x + _times(combine(a, b), value)

    return add


def _unary(function: Function) -> Function:
    return lambda x: function(x)


def _binary(function: Function) -> Function:
    return lambda a, b: function(a, b)


for _name in (
    "abs", "atanh", "cos", "cosh", "erf", "exp", "expm1", "log", "log1p", "log_sigmoid",
    "reciprocal", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh",
):  # fmt: skip
    _register(_name, _unary(getattr(ops, _name)))
for _name in ("acos", "acosh", "asin", "asinh", "atan", "digamma", "erfc", "erfinv", "lgamma"):
    _register(_name, _unary(getattr(more, _name)))

_UNARY: dict[str, Function] = {
    "neg negative": lambda x: -x,
    "floor": _whole(ops.floor),
    "ceil": _whole(ops.ceil),
    "round.default": _whole(ops.round),
    "trunc": _whole(_truncate),
    "frac": lambda x: x - _truncate(x),
    "exp2": lambda x: ops.pow(as_type(2, x.dtype), x),
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "isnan": _test(ops.is_nan),
    "isinf": _test(ops.is_inf),
    "isfinite": _test(ops.is_finite),
    "logical_not": lambda x: ops.equal(x, 0),
    "nan_to_num": _finite,
    "relu": lambda x: nn.relu(x),
    "relu6": lambda x: _hard_tanh(x, 0, 6),
    "hardtanh": _hard_tanh,
    "hardsigmoid": lambda x: _hard_tanh(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _hard_tanh(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, negative_slope=0.01: nn.leaky_relu(x, negative_slope),
    "elu": _elu,
    "celu": lambda x, alpha=1.0: _elu(x, alpha, 1, 1 / alpha),
    "selu": lambda x: _elu(x, 1.6732632423543772, 1.0507009873554805),
    "gelu": lambda x, *, approximate="none": nn.gelu(x, {"none": False, "tanh": True}[approximate]),
    "silu": lambda x: nn.swish(x),
    "mish": lambda x: x * ops.tanh(nn.softplus(x)),
    "softplus": _softplus,
    "hardshrink": lambda x, lambd=0.5: ops.where_v2(abs(x) <= lambd, 0, x),
    "softshrink": lambda x, lambd=0.5: ops.where_v2(abs(x) <= lambd, 0, x - ops.sign(x) * lambd),
    "logit": _logit,
    "threshold": lambda x, limit, value: ops.where_v2(x <= limit, as_type(value, x.dtype), x),
}
_BINARY: dict[str, Function] = {
    "add": lambda a, b, alpha=1: a + _times(b, alpha),
    "sub subtract": lambda a, b, alpha=1: a - _times(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _times(a, alpha),
    "mul multiply": _binary(ops.multiply),
    "div divide true_divide": _divide,
    "floor_divide": _binary(ops.floordiv),
    "remainder": _binary(ops.floormod),
    "fmod": _binary(more.truncatemod),
    "pow": _power,
    "atan2": _binary(ops.atan2),
    "logaddexp": lambda a, b: ops.reduce_logsumexp(
        ops.stack([a + ops.zeros_like(b), b + ops.zeros_like(a)]), 0
    ),
    "xlogy": _binary(more.xlogy),
    "maximum max.other": _extreme(ops.maximum),
    "minimum min.other": _extreme(ops.minimum),
    "clamp_min": _binary(ops.maximum),
    "clamp_max": _binary(ops.minimum),
    "eq": _binary(ops.equal),
    "ne": _binary(ops.not_equal),
    "lt": _binary(ops.less),
    "le": _binary(ops.less_equal),
    "gt": _binary(ops.greater),
    "ge": _binary(ops.greater_equal),
    "logical_and": _truth(ops.logical_and),
    "logical_or": _truth(ops.logical_or),
    "logical_xor": _truth(ops.logical_xor),
}
_TERNARY: dict[str, Function] = {
    "clamp clip": _clamp,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "addcmul": _plus(ops.multiply),
    "addcdiv": _plus(ops.truediv),
}
for _count, _table in enumerate((_UNARY, _BINARY, _TERNARY), 1):
    for _name, _function in _table.items():
        _register(_name, _function, _count)


def _bits(on_bools: Function, on_integers: Function, call: Call, *operands: Any) -> Tensor:
    function = on_bools if call.dtype.is_bool else on_integers
    return function(*[as_type(x, call.dtype) for x in operands])


_BITS: dict[str, tuple[Function, Function]] = {
    "bitwise_and __and__ __iand__": (ops.logical_and, bitwise.bitwise_and),
    "bitwise_or __or__ __ior__": (ops.logical_or, bitwise.bitwise_or),
    "bitwise_xor __xor__ __ixor__": (ops.logical_xor, bitwise.bitwise_xor),
    "bitwise_not": (ops.logical_not, bitwise.invert),
}
for _name, _pair in _BITS.items():
    converts(_name)(functools.partial(_bits, *_pair))


@converts("where")
def _where(call: Call, condition: Tensor, a: Any, b: Any) -> Tensor:
    return in_any_layout(ops.where_v2, condition, as_type(a, call.dtype), as_type(b, call.dtype))


@converts("masked_fill")
def _masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return _where(call, mask, value, x)


@converts("prelu")
def _prelu(call: Call, x: Tensor, slopes: Tensor) -> Tensor:
    slopes = reshaped(slopes, [-1, *[1] * (rank(x) - 2)])
    return in_any_layout(lambda x, slopes: ops.where_v2(x > 0, x, x * slopes), x, slopes)


@converts("glu")
def _glu(call: Call, x: Tensor, dim: int = -1) -> Tensor:
    value, gate = ops.split(x, 2, dim)
    return ops.multiply(value, ops.sigmoid(gate))
