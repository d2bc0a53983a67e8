"""Pointwise ops, products, reductions and random values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ... import bitwise, nn
from ..._importing.refusals import unsupported
from ..._importing.sizes import ints
from ..._ops import public as more
from ..._src.graph import clipping, ops
from ..._src.graph.ops import random
from ..._src.graph.ops.constants import emit
from ..._src.graph.ops.reductions import SumTo
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.dtypes import DType
from ..values import Items, Unbroadcast
from .common import Site, converts, plain

_SAME_NAMES = """Abs Acos Acosh Asin Asinh Atan Atan2 Atanh BesselI0e BesselI1e Betainc Ceil Cos Cosh
    Digamma Div Equal Erf Erfc Erfinv Exp Expm1 Floor Greater GreaterEqual Igamma Igammac IsFinite IsInf
    IsNan Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Ndtri NotEqual
    Polygamma Pow Reciprocal Round Rsqrt SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum Sigmoid
    Sign Sin Sinh Sqrt Square SquaredDifference Tan Tanh UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentProd UnsortedSegmentSum Xdivy Xlog1py Xlogy Zeta FloorDiv FloorMod TruncateDiv
    TruncateMod NextAfter"""
_OURS = {name.replace("_", ""): x for source in (more, ops) for name, x in vars(source).items()}
plain({name: _OURS[name.lower()] for name in _SAME_NAMES.split()})
plain(
    {
        "BitwiseAnd": bitwise.bitwise_and,
        "BitwiseOr": bitwise.bitwise_or,
        "BitwiseXor": bitwise.bitwise_xor,
        "Invert": bitwise.invert,
        "LeftShift": bitwise.left_shift,
        "RightShift": bitwise.right_shift,
        "ClipByValue": clipping.clip_by_value,
        "Div": lambda a, b: a / b if a.dtype.is_floating else _OURS["truncatediv"](a, b),
        "DivNoNan": _OURS["dividenonan"],
        "Inv": _OURS["reciprocal"],
        "L2Loss": nn.l2_loss,
        "LinSpace": _OURS["linspace"],
        "Mod": _OURS["truncatemod"],
        "Mul": ops.multiply,
        "MulNoNan": _OURS["multiplynonan"],
        "Neg": ops.negative,
        "RealDiv": ops.truediv,
        "Rint": ops.round,
        "Select": ops.where,
        "SelectV2": ops.where_v2,
        "Sub": ops.subtract,
        "Conj": ops.identity,
        "InvGrad ReciprocalGrad": lambda y, dy: -dy * y * y,
        "RsqrtGrad": lambda y, dy: dy * -0.5 * y * y * y,
        "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
        "SqrtGrad": lambda y, dy: dy * 0.5 / y,
        "TanhGrad": lambda y, dy: dy * (1 - y * y),
    }
)


@converts("Add AddV2 AddN AccumulateNV2")
def _add(*terms: Any, shape: Any = None) -> Any:
    if lists := [x for x in terms if isinstance(x, Items)]:
        return functools.reduce(Items.plus, lists)
    if terms[0].dtype is dtypes.string:
        unsupported("strings")
    return functools.reduce(ops.add, terms) if terms[1:] else ops.identity(terms[0])


@converts("Cast")
def _cast(x: Any, *, DstT: DType, Truncate: bool = False) -> Tensor:
    if Truncate:
        unsupported("the attribute Truncate")
    return ops.cast(ops.convert_to_tensor(x), DstT)


@converts("MatMul")
def _matmul(a: Any, b: Any, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return ops.matmul(a, b, transpose_a, transpose_b)


@converts("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(
    a: Any, b: Any, *, adj_x: bool = False, adj_y: bool = False, Tout: DType | None = None
) -> Tensor:
    return ops.matmul(*[ops.cast(x, Tout or x.dtype) for x in (a, b)], adj_x, adj_y)


@converts("Einsum")
def _einsum(*inputs: Any, equation: str) -> Tensor:
    return ops.einsum(equation, *inputs)


@converts("BroadcastGradientArgs", "r0 r1")
def _broadcast_axes(a: Tensor, b: Tensor) -> list[Unbroadcast]:
    return [Unbroadcast(a), Unbroadcast(b)]


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Any, axes: Any, *, keep_dims: bool = False) -> Tensor:
        if isinstance(axes, Unbroadcast) and reduce is ops.reduce_sum:
            return emit(SumTo(), ops.convert_to_tensor(x), axes.shape)  # a `Reshape` to it follows
        if _is_every_axis(axes):
            return reduce(x, None, keep_dims)
        return reduce(x, sorted(set(ints(axes, "an axis"))), keep_dims)

    return convert


def _is_every_axis(axes: Tensor) -> bool:
    """A tensor of unknown rank is reduced whole over `range(rank(x))`."""
    if axes.spec.constant is not None or axes.op.type != "Range":
        return False
    start, limit, step = axes.op.inputs
    return bool(
        start.spec.constant == 0 and step.spec.constant == 1 and _RANK in limit.op._extra_attrs
    )


_RANK = "_is_rank"


@converts("Rank")
def _rank(x: Any) -> Tensor:
    y = ops.rank(x)
    y.op._extra_attrs[_RANK] = True
    return y


for _name in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum", "EuclideanNorm"):
    converts(_name)(_reduction(_OURS[f"reduce{_name.lower()}"]))


@converts("ArgMax ArgMin")
def _position(x: Any, axis: Tensor, *, site: Site, output_type: DType = dtypes.int64) -> Tensor:
    find = ops.argmax if site.node.op == "ArgMax" else ops.argmin
    return find(x, *ints(axis, "an axis"), output_type=output_type)


@converts("Cumsum Cumprod CumulativeLogsumexp")
def _scan(
    x: Any, axis: Tensor, *, site: Site, exclusive: bool = False, reverse: bool = False
) -> Any:
    return _OURS[site.node.op.lower()](x, *ints(axis, "an axis"), exclusive, reverse)


@converts("CheckNumerics CheckNumericsV2")
def _check_numerics(x: Any, *, message: str) -> Any:
    return _OURS["checknumerics"](x, message)


def _stream(site: Site) -> Any:
    node, home = site.node, site.scope.home
    seeds = node.attr("seed", 0), node.attr("seed2", 0)
    if node not in home.effects:
        with home.graph.as_default(), home.graph.control_dependencies(None):
            home.effects[node] = random.new_stream(random.mix(*seeds) if any(seeds) else None)
    return home.effects[node]


@converts("RandomUniform RandomStandardNormal TruncatedNormal")
def _random(shape: Tensor, *, site: Site, dtype: DType, seed: int = 0, seed2: int = 0) -> Tensor:
    draw = {"RandomUniform": ops.random_uniform, "TruncatedNormal": ops.truncated_normal}
    return draw.get(site.node.op, ops.random_normal)(shape, dtype=dtype, seed=_stream(site))


@converts("RandomUniformInt")
def _random_integers(
    shape: Tensor, low: Any, high: Any, *, site: Site, seed: int = 0, seed2: int = 0
) -> Tensor:
    return ops.random_uniform(shape, low, high, low.dtype, _stream(site))


@converts("RandomShuffle")
def _shuffle(x: Any, *, site: Site, seed: int = 0, seed2: int = 0) -> Tensor:
    return ops.random_shuffle(x, _stream(site))


@converts("Multinomial")
def _multinomial(
    logits: Any,
    count: Any,
    *,
    site: Site,
    seed: int = 0,
    seed2: int = 0,
    output_dtype: DType = dtypes.int64,
) -> Tensor:
    return ops.multinomial(logits, count, _stream(site), None, output_dtype)
