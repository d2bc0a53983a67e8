"""Running products and their kin. In each round an element takes in the one twice as far back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.spec import Spec
from .. import ops
from ..batching import Batch
from ..primitive import Case, Gradients, NoGradient, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .composite import Composite, Evaluator
from .constants import emit
from .joining import ConcatV2
from .pointwise import ABS, ADD, EQUAL, EXP, GUARD, LOG1P, MAXIMUM, MINIMUM, MUL, NEG, SELECT, SUB
from .sequences import along
from .slicing import StridedSlice


def shifted(x: Tensor, axis: int, first: Any) -> Tensor:
    """`x` one place later along an axis, with the value `first` in front."""
    front = ops.fill(ops.shape(x[along(axis, slice(1))]), ops.constant(first, x.dtype))
    result = ops.concat([front, x[along(axis, slice(-1))]], axis)
    result.set_shape(x.dims)
    return result


@dataclass(frozen=True, eq=False)
class _Scan(Composite):
    axis: int = 0

    def infer(self, *xs: Spec) -> Spec:
        shape = algebra.merge(xs[0].shape, xs[-1].shape)
        if shape is not None:
            algebra.resolve_axis(self.axis, len(shape))
        return Spec(same_dtype(xs, dtypes.NUMBERS), shape)

    def combine(self, *args: Any) -> list[Any]:
        """`(do, *earlier, *later)` to what the two runs give when they are joined."""
        raise NotImplementedError

    def formula(self, do: Evaluator, *xs: Any) -> Any:
        dtype, axis = dtypes.as_dtype(xs[0].dtype), self.axis % len(xs[0].shape)
        runs, step = [do.cast(x, dtypes.accumulator(dtype)) for x in xs], 1

        def cut(start: int | None, stop: int | None) -> list[Any]:
            part = StridedSlice((*[(None, None, None)] * axis, (start, stop, None)))
            return [do(part, x) for x in runs]

        while step < xs[0].shape[axis]:
            joined = self.combine(do, *cut(None, -step), *cut(step, None))
            runs = [do(ConcatV2(axis), *pair) for pair in zip(cut(None, step), joined, strict=True)]
            step *= 2
        return do.cast(runs[-1] if step > 1 else do(MUL, runs[-1], 1), dtype)  # never a view

    def _guarded(self, vjp: Vjp, x: Tensor) -> Tensor:
        """`x`, kept finite at the places that reach only masked results."""
        if not vjp.is_masked or not x.dtype.is_floating:
            return x
        return GUARD(ops.cumsum(abs(ops.stop_gradient(vjp.dy)), self.axis, reverse=True), x)

    def _through(self, vjp: Vjp, factors: Tensor) -> Tensor:
        """r[i] = dy[i] + factors[i + 1] * r[i + 1]."""
        back = along(self.axis, slice(None, None, -1))
        later = shifted(self._guarded(vjp, factors)[back], self.axis, 0)
        return emit(Recurrence(self.axis), later, vjp.dy[back])[back]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)


@primitive(Case((2, 5), (2, 5), axis=-1, domain=(-1, 1)), Case((1,), (1,)))
class Recurrence(_Scan):
    """h[i] = a[i] * h[i - 1] + b[i], from h[0] = b[0]. The gradients of the others are made of it."""

    def combine(self, do: Evaluator, a: Any, b: Any, next_a: Any, next_b: Any) -> list[Any]:
        return [do(MUL, a, next_a), do(ADD, do(MUL, next_a, b), next_b)]

    def gradient(self, vjp: Vjp) -> Gradients:
        by_b = self._through(vjp, vjp.inputs[0])
        return [self._guarded(vjp, by_b * shifted(vjp.y, self.axis, 0)), by_b]


@primitive(
    Case((2, 6, 2), axis=1, dtypes=dtypes.NUMBERS, domain=(-2, 2)),
    Case(np.array([2, 0, 3, 0, 5], np.float64)),
)
class Cumprod(_Scan):
    def combine(self, do: Evaluator, x: Any, y: Any) -> list[Any]:
        return [do(MUL, x, y)]

    def gradient(self, vjp: Vjp) -> Gradients:
        # Nothing is divided, so it is right at zeros too.
        slope = shifted(vjp.y, self.axis, 1) * self._through(vjp, vjp.inputs[0])
        return [self._guarded(vjp, slope)]


@primitive(Case((2, 7), axis=-1), Case([-np.inf, -np.inf, 900, 1, np.inf, np.inf]))
class CumulativeLogsumexp(_Scan):
    def combine(self, do: Evaluator, x: Any, y: Any) -> list[Any]:
        gap = do(SELECT, do(EQUAL, x, y), 0, do(ABS, do(SUB, x, y)))
        return [do(ADD, do(MAXIMUM, x, y), do(LOG1P, do(EXP, do(NEG, gap))))]

    def gradient(self, vjp: Vjp) -> Gradients:
        def share(part: Tensor) -> Tensor:
            return ops.where_v2(ops.equal(part, -np.inf), 0, ops.exp(part - vjp.y))

        kept = share(shifted(vjp.y, self.axis, -np.inf))
        return [self._guarded(vjp, share(vjp.inputs[0]) * self._through(vjp, kept))]


@primitive(Case((2, 7), axis=-1, dtypes=[dtypes.int32]))
class Cummin(_Scan):
    def combine(self, do: Evaluator, x: Any, y: Any) -> list[Any]:
        return [do(MINIMUM, x, y)]

    def gradient(self, vjp: Vjp) -> Gradients:
        raise NoGradient("Cummin has no gradient")
