"""Pointwise ops, products, reductions and random values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import headrace as hr

from ... import bitwise, nn
from ..._importing.refusals import unsupported
from ..._importing.sizes import integer, ints
from ..._src.graph import clipping, ops
from ..._src.graph.ops import random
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
_OURS = {name.replace("_", ""): getattr(hr, name) for name in dir(hr) if name.islower()}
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
        "Div": lambda a, b: a / b if a.dtype.is_floating else hr.truncatediv(a, b),
        "DivNoNan": hr.divide_no_nan,
        "Inv": hr.reciprocal,
        "L2Loss": nn.l2_loss,
        "LinSpace": hr.linspace,
        "Mod": hr.truncatemod,
        "Mul": ops.multiply,
        "MulNoNan": hr.multiply_no_nan,
        "Neg": ops.negative,
        "Rank": ops.rank,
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
    return ops.matmul(ops.cast(a, Tout or a.dtype), ops.cast(b, Tout or b.dtype), adj_x, adj_y)


@converts("Einsum")
def _einsum(*inputs: Any, equation: str) -> Tensor:
    return ops.einsum(equation, *inputs)


@converts("BroadcastGradientArgs", "r0 r1")
def _broadcast_axes(a: Tensor, b: Tensor) -> list[Unbroadcast]:
    return [Unbroadcast(a, b), Unbroadcast(b, a)]


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Any, axes: Any, *, site: Site, keep_dims: bool = False) -> Tensor:
        if isinstance(axes, Unbroadcast) and reduce is ops.reduce_sum:
            return axes.sum(ops.convert_to_tensor(x))  # a `Reshape` to it follows
        if _is_every_axis(site):
            return reduce(x, None, keep_dims)
        return reduce(x, sorted(set(ints(axes, "an axis"))), keep_dims)

    return convert


def _is_every_axis(site: Site) -> bool:
    """A tensor of unknown rank is reduced whole over `range(rank(x))`."""
    x, (axes, _) = site.node.inputs
    if axes.op != "Range":
        return False
    start, limit, step = axes.inputs
    bounds = [site.scope.value(bound).spec.constant for bound in (start, step)]
    return bounds == [0, 1] and limit.node.op == "Rank" and limit.node.inputs == [x]


for _name in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum", "EuclideanNorm"):
    converts(_name)(_reduction(_OURS[f"reduce{_name.lower()}"]))


@converts("ArgMax ArgMin")
def _position(x: Any, axis: Tensor, *, site: Site, output_type: DType = dtypes.int64) -> Tensor:
    find = ops.argmax if site.node.op == "ArgMax" else ops.argmin
    return find(x, integer(axis, "an axis"), output_type=output_type)


@converts("Cumsum Cumprod CumulativeLogsumexp")
def _scan(
    x: Any, axis: Tensor, *, site: Site, exclusive: bool = False, reverse: bool = False
) -> Any:
    return _OURS[site.node.op.lower()](x, integer(axis, "an axis"), exclusive, reverse)


@converts("CheckNumerics CheckNumericsV2")
def _check_numerics(x: Any, *, message: str) -> Any:
    return hr.check_numerics(x, message)


def _stream(site: Site) -> Any:
    node, home = site.node, site.scope.home
    seeds = node.attr("seed", 0), node.attr("seed2", 0)
    if node not in home.effects:
        with home.graph.as_default(), home.graph.control_dependencies(None):
            home.effects[node] = random.new_stream(random.mix(*seeds) if any(seeds) else None)
    return home.effects[node]


@converts("RandomUniform RandomStandardNormal TruncatedNormal")
def _random(shape: Tensor, *, site: Site, dtype: DType, seed: int = 0, seed2: int = 0) -> Tensor:
    return _distribution(site)(shape, dtype=dtype, seed=_stream(site))


def _distribution(site: Site) -> Callable[..., Tensor]:
    if "Uniform" in site.node.op:
        return ops.random_uniform
    return ops.truncated_normal if "Truncated" in site.node.op else ops.random_normal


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


@converts("StatelessRandomGetKeyCounter", "key counter")
def _key_and_counter(seed: Any) -> list[Tensor]:
    return [ops.cast(seed[n : n + 1], dtypes.uint64) for n in range(2)]


plain({"StatelessRandomGetAlg": lambda: ops.constant(1)})


@converts("StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2")
def _stateless(
    shape: Tensor,
    key: Any,
    counter: Any,
    algorithm: Any,
    *,
    site: Site,
    dtype: DType = dtypes.float32,
) -> Tensor:
    return _distribution(site)(shape, dtype=dtype, seed=random.Drawn(key[0], counter[0]))
