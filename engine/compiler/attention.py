"""Forms of attention that only the compiler makes, for a GPU's tiled kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...graph.ir.operand import Operand, Shape
from ...graph.ops.composite import Composite, Evaluator
from ...graph.ops.elementwise import Pointwise
from ...graph.ops.pointwise import DIV, EXP, MUL, SUB
from ...graph.ops.products import MatMul
from ...graph.ops.reductions import Max, Sum
from ...graph.primitive import Primitive
from ...shape.spec import Spec

MAX_FEATURES = 256  # a thread's sums must fit in its registers


class Step(NamedTuple):
    """A pointwise op on a matrix of scores, which is operand number `position` of `arity`."""

    op: Pointwise
    position: int = 0
    arity: int = 2


def take_steps(do: Callable[..., Any], steps: Iterable[Step], x: Any, others: Iterable[Any]) -> Any:
    """`others` are the steps' other operands, in order. An iterator is left after the last of them."""
    others = iter(others)
    for op, position, arity in steps:
        x = do(op, *[x if n == position else next(others) for n in range(arity)])
    return x


@dataclass(frozen=True, eq=False)
class PlainAttention(Composite):
    """softmax(steps(q @ k.T)) @ v. The steps' other operands come last, and the results are `Attention`'s.

    Unlike that op it means just what those ops do, so a query that sees no key gives NaN.
    """

    steps: tuple[Step, ...]

    def infer(self, q: Spec, k: Spec, v: Spec, *others: Spec) -> tuple[Spec, ...]:
        return tuple(Spec(q.dtype, (*q.sizes[:-1], width)) for width in (v.sizes[-1], 1, 1))

    def weights(self, do: Evaluator, q: Any, k: Any, others: Iterable[Any]) -> tuple[Any, Any, Any]:
        scores = take_steps(do, self.steps, do(MatMul(transpose_b=True), q, k), others)
        top = do(Max((-1,), True), scores)
        powers = do(EXP, do(SUB, scores, top))
        total = do(Sum((-1,), True), powers)
        return do(DIV, powers, total), top, total

    def formula(self, do: Evaluator, q: Any, k: Any, v: Any, *others: Any) -> tuple[Any, ...]:
        weights, top, total = self.weights(do, q, k, others)
        return do(MatMul(), weights, v), top, total


@dataclass(frozen=True, eq=False)
class PlainAttentionGrad(Composite):
    """The gradients of q, k and v, where `steps` take that of the scores to that of q @ k.T.

    After q, k and v come the results of `forward`, the gradient of the first, and the other operands of
    the forward steps and then of these.
    """

    forward: PlainAttention
    steps: tuple[Step, ...]

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        return tuple(x.with_shape(x.shape) for x in operands[:3])

    @staticmethod
    def baseline(do: Evaluator, y: Any, dy: Any) -> Any:
        """The weighted sum of the weights' gradients. An infinite `dy` makes every slope NaN."""
        return do(Sum((-1,), True), do(SUB, do(MUL, y, dy), do(SUB, dy, dy)))

    def formula(self, do: Evaluator, *operands: Any) -> tuple[Any, ...]:
        (q, k, v, y, _, _, dy), others = operands[:7], iter(operands[7:])
        weights = self.forward.weights(do, q, k, others)[0]
        slopes = do(SUB, do(MatMul(transpose_b=True), dy, v), self.baseline(do, y, dy))
        slopes = take_steps(do, self.steps, do(MUL, slopes, weights), others)
        return do(MatMul(), slopes, k), do(MatMul(True), slopes, q), do(MatMul(True), weights, dy)


class Groups(NamedTuple):
    """In a batch of matrices, `size` that are `apart` from each other make a group."""

    size: int = 1
    apart: int = 1

    def summed(self, shape: Shape) -> Shape:
        """The shape of the groups' sums."""
        return math.prod(shape[:-2]) // self.size, *shape[-2:]


@dataclass(frozen=True, eq=False)
class GroupedGrad(Primitive):
    """Attention's gradients, with those of the keys and the values summed over groups of heads."""

    backward: Primitive
    groups: Groups

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        dq, *rest = self.backward.infer(*operands)
        return dq, *[x.with_shape(self.groups.summed(x.sizes)) for x in rest]

    def lower(self, *operands: Operand) -> tuple[Operand, ...]:
        def summed(x: Operand) -> Operand:
            count, rows, columns = shape = self.groups.summed(x.shape)
            size, apart = self.groups
            members = x.reshape((count // apart, size, apart * rows * columns))
            return Sum((1,)).lower(members).reshape(shape)

        dq, dk, dv = self.backward.lower(*operands)
        return dq, summed(dk), summed(dv)
