"""`Composite`: a primitive that is a formula over others, kept whole for a back end's sake."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...shape.dtypes import DType, as_dtype
from ..ir.operand import full
from ..primitive import Gradients, Primitive, Vjp, as_tuple, from_host
from .constants import constant, emit
from .elementwise import Cast
from .views import identity


class Evaluator:
    """Applies primitives to one kind of value: arrays, operands or tensors."""

    def __init__(self, apply: Callable[..., Any], scalar: Callable[[float, DType], Any]) -> None:
        self._apply = apply
        self._scalar = scalar

    def __call__(self, primitive: Primitive, *operands: Any) -> Any:
        """A Python number among `operands` takes the dtype of the last value."""
        dtype = as_dtype([x for x in operands if type(x) not in (int, float)][-1].dtype)
        values = [self._scalar(x, dtype) if type(x) in (int, float) else x for x in operands]
        return self._apply(primitive, *values)

    def cast(self, x: Any, dtype: Any) -> Any:
        return x if as_dtype(x.dtype) is as_dtype(dtype) else self(Cast(as_dtype(dtype)), x)


ON_TENSORS = Evaluator(emit, constant)
ON_OPERANDS = Evaluator(
    lambda primitive, *operands: primitive.lower(*operands),
    lambda value, dtype: full((), value, dtype),
)


class Composite(Primitive):
    """Its formula is its reference, its lowering and the source of its gradient."""

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        """`(do, *values)` to the results, where `do` is an `Evaluator`."""
        raise NotImplementedError

    def reference(self, xp: Any, *arrays: Any) -> Any:
        on_arrays = Evaluator(
            lambda primitive, *values: primitive.reference(xp, *values),
            lambda value, dtype: from_host(xp, np.asarray(value, dtype.numpy)),
        )
        return self.formula(on_arrays, *arrays)

    def lower(self, *operands: Any) -> Any:
        return self.formula(ON_OPERANDS, *operands)

    def gradient(self, vjp: Vjp) -> Gradients:
        from ..gradients import backpropagate  # it is itself written with the ops

        copies = [identity(x) for x in vjp.inputs]  # one input may have been made from another
        results = as_tuple(self.formula(ON_TENSORS, *copies))
        seeds = [(y, dy) for y, dy in zip(results, vjp.dys, strict=True) if dy is not None]
        return backpropagate(seeds, copies, copies)
