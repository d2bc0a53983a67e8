"""Binary search in sorted rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.spec import Spec
from ..ir.operand import full
from ..primitive import Case, primitive, same_dtype
from .composite import ON_OPERANDS, Composite, Evaluator
from .indexing import GatherV2
from .pointwise import ADD, AND, LESS, MINIMUM, MUL, NOT, SELECT
from .shapes import iota

_ROWS, _VALUES = [[1, 3, 3, 3, 9], [0, 2, 4, 6, 8]], [[0, 3, 9, 10], [-1, 4, 5, 8]]


@primitive(
    Case(_ROWS, _VALUES),
    Case(_ROWS, _VALUES, right=True),
    Case(np.zeros((2, 0), np.int32), _VALUES),
)
class SearchSorted(Composite):
    """For each value, how many of its row's elements are below it, or with `right`, not above it."""

    right: bool = False

    def infer(self, rows: Spec, values: Spec) -> Spec:
        same_dtype([rows, values], dtypes.NUMBERS)
        height, _ = rows.refined((None, None)).shape or ()
        return Spec(dtypes.int64, algebra.merge(values.shape, (height, None)))

    def reference(self, xp: Any, *arrays: Any) -> Any:
        rows, values = arrays
        numbers = xp.arange(rows.shape[0], dtype=np.int64)
        return super().reference(xp, rows, values, numbers, xp.zeros(values.shape, np.int64))

    def lower(self, *operands: Any) -> Any:
        rows, values = operands
        zeros = full(values.shape, 0, dtypes.int64)
        return self.formula(ON_OPERANDS, rows, values, iota(rows.shape[0]), zeros)

    def formula(self, do: Evaluator, rows: Any, values: Any, numbers: Any, found: Any) -> Any:
        height, width = rows.shape[0], int(rows.shape[1])  # the number of rounds depends on it
        flat, step = rows.reshape((height * width,)), 1
        before = do(ADD, do(MUL, numbers.reshape((height, 1)), width), -1)
        while step <= width:
            step *= 2
        while step := step // 2:
            further = do(ADD, found, step)
            element = do(GatherV2(), flat, do(ADD, before, do(MINIMUM, further, width)))
            passes = do(NOT, do(LESS, values, element)) if self.right else do(LESS, element, values)
            found = do(SELECT, do(AND, passes, do(LESS, further, width + 1)), further, found)
        return found
