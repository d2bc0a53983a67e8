"""Scaled dot-product attention, kept whole so that a GPU need not store its scores."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch
from ..ir import expr
from ..ir.index import Index
from ..ir.operand import Operand, compute
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import name_scope
from ..tensor import Tensor
from .composite import ON_TENSORS, Composite, Evaluator
from .constants import emit
from .pointwise import ADD, DIV, EQUAL, EXP, LESS_EQUAL, MUL, SELECT, SUB
from .products import MatMul
from .reductions import Max, Sum


@primitive(Case((2, 4, 5), (), dtypes=dtypes.ALL), Case((5, 3), (), diagonal=-1))
class LowerTriangle(Primitive):
    """The second operand, a scalar, replaces what is above a diagonal of the last two axes."""

    diagonal: int = 0

    def infer(self, x: Spec, fill: Spec) -> Spec:
        if x.rank in (0, 1) or fill.rank:
            raise ShapeError("needs an operand of rank 2 or more, and a scalar")
        return Spec(same_dtype([x, fill]), x.shape)

    def reference(self, xp: Any, x: Array, fill: Array) -> Array:
        rows, columns = (xp.arange(size) for size in x.shape[-2:])
        return SELECT.reference(xp, columns <= rows[:, None] + self.diagonal, x, fill)

    def gradient(self, vjp: Vjp) -> Gradients:
        dy = vjp.dy
        kept = emit(self, dy, ops.zeros([], dy.dtype))
        return [kept, ops.reduce_sum(dy - kept) if vjp.wanted[1] else None]

    def batch(self, batch: Batch) -> list[Tensor] | None:
        return None if batch.varies[1] else batch.apply(*batch.inputs)

    def lower(self, x: Operand, fill: Operand) -> Operand:
        def value(index: list[Index]) -> expr.Expr:
            row, column = expr.position(index[-2] + self.diagonal), expr.position(index[-1])
            return SELECT.scalar(LESS_EQUAL.scalar(column, row), x[index], fill.flat(Index()))

        return compute(x.shape, x.dtype, value)


@dataclass(frozen=True, eq=False)
class _Attending(Composite):
    """The first operands are the queries, keys and values, and a bias that is added to the scores."""

    scale: float = 1.0
    is_causal: bool = False

    def _dims(self, q: Spec, k: Spec, v: Spec, bias: Spec) -> tuple[Dims, Dims]:
        """The shapes of the result, and of what is kept for each query."""
        same_dtype([bias], [dtypes.accumulator(same_dtype([q, k, v], dtypes.FLOATS))])
        if {q.rank, k.rank, v.rank} & {0, 1}:
            raise ShapeError("needs queries, keys and values of rank 2 or more")
        if q.shape is None or k.shape is None or v.shape is None:
            return None, None
        try:
            batch = functools.reduce(algebra.merge, [x[:-2] for x in (q.shape, k.shape, v.shape)])  # type: ignore[arg-type]
            algebra.merge(q.shape[-1:], k.shape[-1:])
            algebra.merge(k.shape[-2:-1], v.shape[-2:-1])
        except ShapeError:
            raise ShapeError(
                "needs queries [..., L, D], keys [..., S, D] and values [..., S, E]"
            ) from None
        scores = (*batch, q.shape[-2], k.shape[-2])
        if not algebra.compatible(algebra.broadcast(scores, bias.shape), scores):
            raise ShapeError(f"needs a mask that broadcasts to {algebra.show(scores)}")
        return (*scores[:-1], v.shape[-1]), (*scores[:-1], 1)

    def batch(self, batch: Batch) -> list[Tensor]:
        inputs = map(batch.full, range(len(batch.inputs)))
        bias = batch.padded(3, batch.rank())
        return batch.apply(*[bias if n == 3 else x for n, x in enumerate(inputs)])

    def _scores(self, do: Evaluator, q: Any, k: Any, bias: Any) -> Any:
        product = do(MatMul(transpose_b=True), do.cast(q, bias.dtype), do.cast(k, bias.dtype))
        scores = do(ADD, do(MUL, product, self.scale), bias)
        return do(LowerTriangle(), scores, -math.inf) if self.is_causal else scores

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 4 * math.prod(operands[0].sizes) * operands[1].sizes[-2]


_WIDE = [dtypes.float32, dtypes.float64]
_case = functools.partial(Case, dtypes=_WIDE, differentiable=slice(1))
_HIDING = [[0, -np.inf, 2], [-np.inf] * 3, [-1e9] * 3, [0, 0, -np.inf]]


@primitive(
    _case((2, 5, 4), (2, 7, 4), (2, 7, 3), (5, 7), scale=0.5),
    _case((2, 1, 70, 5), (2, 1, 67, 5), (2, 1, 67, 18), (), scale=0.3, is_causal=True),
    Case((4, 2), (3, 2), (3, 2), _HIDING, dtypes=[dtypes.float32, *dtypes.HALVES]),
    _case((3, 2), (0, 2), (0, 4), ()),
)
class Attention(_Attending):
    """Also gives each query's highest score, and the sum of its weights, which the gradient needs.

    They are kept apart because their usual sum, in logarithms, is lost beside a mask of -1e9.
    """

    narrowed_operands = (0, 1, 2)

    def infer(self, q: Spec, k: Spec, v: Spec, bias: Spec) -> tuple[Spec, Spec, Spec]:
        result, kept = self._dims(q, k, v, bias)
        return q.with_shape(result), bias.with_shape(kept), bias.with_shape(kept)

    def formula(self, do: Evaluator, q: Any, k: Any, v: Any, bias: Any) -> tuple[Any, Any, Any]:
        scores = self._scores(do, q, k, bias)
        top = do(Max((-1,), True), scores)
        top = do(SELECT, do(EQUAL, top, -math.inf), 0, top)
        powers = do(EXP, do(SUB, scores, top))
        total = do(Sum((-1,), True), powers)
        total = do(SELECT, do(EQUAL, total, 0), 1, total)
        y = do(MatMul(), do(DIV, powers, total), do.cast(v, bias.dtype))
        return do.cast(y, v.dtype), top, total

    def gradient(self, vjp: Vjp) -> Gradients:
        """No result that is used depends on the highest score, so that counts as a constant."""
        (dy, _, dtotal), (y, top, total) = vjp.dys, vjp.outputs
        dy = ops.zeros_like(y) if dy is None else dy
        pull = [] if dtotal is None else [dtotal * total]
        operands = [*vjp.inputs, y, ops.stop_gradient(top), total, dy, *pull]
        backward = AttentionGrad(self.scale, self.is_causal)
        found = ops.graph_of(operands).add_op(backward, operands).outputs
        if not any(vjp.wanted[3:]):
            return [*found, *[None] * len(vjp.inputs[3:])]
        return [*found, ops.sum_like(backward.by_scores(ON_TENSORS, *operands)[1], vjp.inputs[3])]


def _backward_case(batch: int, queries: int, keys: int, **attrs: Any) -> Case:
    q, k, v = ((batch, *shape) for shape in ((queries, 3), (keys, 3), (keys, 4)))
    y, kept = (batch, queries, 4), (batch, queries, 1)
    return Case(q, k, v, (keys,), y, kept, kept, y, kept, dtypes=_WIDE, domain=(0.5, 0.7), **attrs)


@primitive(_backward_case(2, 5, 7, scale=0.5), _backward_case(1, 67, 70, is_causal=True))
class AttentionGrad(_Attending):
    """The gradients of the queries, keys and values.

    After `Attention`'s operands come its results, the gradient of the first, and if it has one,
    that of the logarithm of the last.
    """

    narrowed_operands = (0, 1, 2, 4, 7)

    @property
    def scaled_operands(self) -> Sequence[int]:
        return (7, 8)

    def infer(self, q: Spec, k: Spec, v: Spec, bias: Spec, *rest: Spec) -> tuple[Spec, ...]:
        result, kept = self._dims(q, k, v, bias)
        for spec, dims in zip(rest, (result, kept, kept, result, kept), strict=False):
            algebra.merge(spec.shape, dims)
        return tuple(x.with_shape(x.shape) for x in (q, k, v))

    @staticmethod
    def baseline(do: Evaluator, y: Any, dy: Any, *pull: Any) -> Any:
        """What is taken from the gradient of each of a query's weights."""
        wide = dtypes.accumulator(dtypes.as_dtype(y.dtype))
        total = do(Sum((-1,), True), do(MUL, do.cast(y, wide), do.cast(dy, wide)))
        return do(SUB, total, *pull) if pull else total

    def by_scores(self, do: Evaluator, *operands: Any) -> tuple[Any, Any]:
        """The weights, and the gradient of the scores."""
        q, k, v, bias, y, top, total, dy, *pull = operands
        weights = do(DIV, do(EXP, do(SUB, self._scores(do, q, k, bias), top)), total)
        by_weights = do(
            MatMul(transpose_b=True, grad_a=True), do.cast(dy, bias.dtype), do.cast(v, bias.dtype)
        )
        return weights, do(MUL, weights, do(SUB, by_weights, self.baseline(do, y, dy, *pull)))

    def formula(self, do: Evaluator, *operands: Any) -> tuple[Any, ...]:
        q, k, dy = operands[0], operands[1], operands[7]
        weights, slopes = self.by_scores(do, *operands)
        slopes = do(MUL, slopes, self.scale)
        products = [(False, slopes, k), (True, slopes, q), (True, weights, dy)]
        return tuple(
            do.cast(do(MatMul(flips), left, do.cast(right, left.dtype)), q.dtype)
            for flips, left, right in products
        )


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values, as a view with the queries' batch and heads if they have fewer."""
    if x.dims is None or q.dims is None or not 2 <= len(x.dims) <= len(q.dims) > 2:
        return x
    pairs = list(zip(x.dims[-3::-1], q.dims[-3::-1], strict=False))
    own, heads = pairs[0] if pairs else (1, None)
    if own and heads and 1 < own < heads and heads % own == 0:
        sizes = ops.shape(x)
        spread = ops.concat([sizes[:-2], [heads // own], sizes[-2:]], 0)
        x = ops.broadcast_to(ops.expand_dims(x, -3), spread)
        x = ops.reshape(x, ops.concat([sizes[:-3], [heads], sizes[-2:]], 0))
    if len(x.dims or ()) < len(q.dims) or any(mine == 1 != theirs for mine, theirs in pairs):
        x = ops.broadcast_to(x, ops.concat([ops.shape(q)[:-2], ops.shape(x)[-2:]], 0))
    return x


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    is_causal: bool = False,
    scale: float | None = None,
    name: str | None = None,
) -> Tensor:
    """softmax(scale * query @ key.T + mask) @ value, for [..., L, D], [..., S, D] and [..., S, E].

    `mask` broadcasts to [..., L, S]. It is added to the scores, or if it is bool, hides the keys where
    it is false. With `is_causal`, query i sees keys 0 to i. A query that sees no key gives zeros.
    `scale` defaults to 1 / sqrt(D).

    The leading axes of `key` and `value` broadcast to those of `query`. The last of them, the heads,
    may also be a divisor of the query's: each then serves a run of neighbouring heads.
    """
    with name_scope(name, "attention", [query, key, value, mask]) as name:
        q, k, v = ops.tensors(query, key, value)
        if scale is None:
            depth = next((x.dims[-1] for x in (q, k) if x.dims and x.dims[-1] is not None), None)
            if depth is None:
                raise ShapeError(f"attention needs `scale`, or a known last size, but got {q.spec}")
            scale = max(depth, 1) ** -0.5
        wide = dtypes.accumulator(q.dtype)
        bias = ops.zeros([], wide) if mask is None else ops.convert_to_tensor(mask)
        if bias.dtype.is_bool:
            bias = ops.where_v2(bias, ops.zeros([], wide), -math.inf)
        elif not bias.dtype.is_floating:
            raise TypeError(f"an attention mask is bool or a float to add, not {bias.dtype}")
        k, v = _for_each_head(k, q), _for_each_head(v, q)
        attention = Attention(float(scale), bool(is_causal))
        return ops.graph_of([q]).add_op(attention, [q, k, v, ops.cast(bias, wide)], name).outputs[0]
