"""`keras.regularizers`. Their L2 is the whole sum of squares, where that of contrib is half."""

from __future__ import annotations

from typing import Any

import headrace as hr

from .naming import find

__all__ = ["L1", "L1L2", "L2", "Regularizer", "get", "l1", "l1_l2", "l2"]


class Regularizer:
    def __call__(self, x: Any) -> Any:
        raise NotImplementedError


class L1L2(Regularizer):
    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = l1, l2

    def __call__(self, x: Any) -> Any:
        total = hr.zeros([], x.dtype.base_dtype)
        for factor, size in ((self.l1, hr.abs), (self.l2, hr.square)):
            if factor:
                total += factor * hr.reduce_sum(size(x))
        return total


def l1(l1: float = 0.01, *, l: float | None = None) -> L1L2:  # noqa: E741
    return L1L2(l1=l1 if l is None else l)


def l2(l2: float = 0.01, *, l: float | None = None) -> L1L2:  # noqa: E741
    return L1L2(l2=l2 if l is None else l)


def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    return L1L2(l1, l2)


L1, L2 = l1, l2


def get(identifier: Any) -> Any:
    found = find("regularizer", globals(), __all__, identifier)
    return found() if isinstance(identifier, str) else found
