"""What converters share.

A converter takes the call, and then the op's arguments as ATen's schema has them, with its defaults.
A call that does not fit is refused. Results are cast to the dtypes that the program declares. Any but
the first may be a function, which is called only if it is wanted. `add` also serves `add_`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._src.graph import ops
from ..._src.graph.operation import Operation
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.dtypes import DType
from .._program import Meta, Node

Converter = Callable[..., Any]
# Takes a base, the function that gives a view of it, and the view's new value; gives the base's.
PutBack = Callable[[Tensor, Callable[[Tensor], Tensor], Tensor], Tensor]
CONVERTERS: dict[str, Converter] = {}  # by op, or by "op.overload"
VIEWS: dict[str, PutBack] = {}  # the ops whose results may share their first operand's memory
_ConverterT = TypeVar("_ConverterT", bound=Converter)


class Call(NamedTuple):
    result: Meta | None  # the first
    source: Meta | None  # the first operand
    outputs: int
    write: Callable[[int, Tensor], None]  # to the argument at a position
    check: Callable[[Operation], None]

    @property
    def dtype(self) -> DType:
        if self.result is None or self.result.dtype is None:
            raise ValueError("its result is not described")
        return self.result.dtype


def converts(names: str, view: PutBack | None = None) -> Callable[[_ConverterT], _ConverterT]:
    def register(converter: _ConverterT) -> _ConverterT:
        for name in names.split():
            CONVERTERS[name] = converter
            if view:
                VIEWS[name.partition(".")[0]] = view
                CONVERTERS[f"{name}_copy"] = converter
        return converter

    return register


def is_in_place(node: Node) -> bool:
    if node.op in ("__iand__", "__ior__", "__ixor__"):
        return True
    return bool(node.overload) and node.op.endswith("_") and not node.op.endswith("__")


def converter_of(node: Node) -> Converter | None:
    ops_to_try = [node.op, node.op[:-1]] if is_in_place(node) else [node.op]
    keys = [key for op in ops_to_try for key in (f"{op}.{node.overload}", op)]
    return next((CONVERTERS[key] for key in keys if key in CONVERTERS), None)


def as_type(x: Any, dtype: DType) -> Tensor:
    """A tensor or a number."""
    if isinstance(x, Tensor):
        return x if x.dtype == dtype else ops.cast(x, dtype)
    if not isinstance(x, bool | int | float | np.generic):
        raise TypeError(f"expected a tensor or a number, but got {x!r:.40}")
    with np.errstate(all="ignore"):
        return ops.constant(np.array(x).astype(dtype.as_numpy_dtype))


def _category(dtype: DType) -> int:
    return 2 if dtype.is_floating else 0 if dtype.is_bool else 1


def _joined(a: DType, b: DType) -> DType:
    if a == b or _category(a) != _category(b):
        return max(a, b, key=_category)
    if a.is_floating:
        return dtypes.float32 if a.size == b.size else max(a, b, key=lambda dtype: dtype.size)
    return dtypes.as_dtype(np.promote_types(a.as_numpy_dtype, b.as_numpy_dtype))


def promoted(*operands: Any) -> DType:
    """Tensors with axes decide, unless one with none, or else a number, is of a higher kind."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    of_numbers = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float32}
    groups = (
        [x.dtype for x in tensors if x.dims != ()],
        [x.dtype for x in tensors if x.dims == ()],
        [of_numbers[type(x)] for x in operands if type(x) in of_numbers],
    )
    return max((functools.reduce(_joined, group) for group in groups if group), key=_category)
