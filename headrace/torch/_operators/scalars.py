"""Arithmetic on sizes, and a program's assertions. A size is a Python number where it is known."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ..._importing.sizes import scalar, sizes
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts


def _is_float(x: Any) -> bool:
    return x.dtype.is_floating if isinstance(x, Tensor) else isinstance(x, float)


def _register(name: str, on_numbers: Callable[..., Any], on_tensors: Callable[..., Any]) -> None:
    @converts(name)
    def convert(call: Call, *operands: Any) -> Any:
        if all(isinstance(x, int | float) for x in operands):
            result = on_numbers(*operands)
            if isinstance(result, int) and abs(result) >= 2**63:
                raise OverflowError("a size is past 64 bits")
            return result
        is_float = name.endswith(("truediv", "sqrt")) or any(map(_is_float, operands))
        dtype = dtypes.float64 if is_float else dtypes.int64
        return on_tensors(*[as_type(x, dtype) for x in operands])


def _power(base: Any, exponent: Any) -> Any:
    math.pow(base, exponent)  # which overflows at once, where integers would grow without end
    return base**exponent


def _truncated(x: Tensor) -> Tensor:
    return as_type(x, dtypes.int64)


for _name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "lt", "le", "gt", "ge"):
    _register(f"_operator.{_name}", getattr(operator, _name), getattr(operator, _name))
_register("_operator.eq", operator.eq, ops.equal)
_register("_operator.ne", operator.ne, ops.not_equal)
_register("_operator.pow", _power, ops.pow)
_register("_operator.pos", operator.pos, ops.identity)
_register("_operator.and_", operator.and_, lambda a, b: ops.not_equal(a * b, 0))
_register("_operator.or_", operator.or_, lambda a, b: ops.not_equal(a + b, 0))
_register("math.trunc", math.trunc, _truncated)
_register("torch.sym_int", math.trunc, _truncated)
_register("torch.sym_float", float, lambda x: as_type(x, dtypes.float64))
_register("torch.sym_not", operator.not_, lambda x: ops.equal(x, 0))
_register("torch.sym_max", max, ops.maximum)
_register("torch.sym_min", min, ops.minimum)
_register("torch._sym_sqrt", math.sqrt, ops.sqrt)
_register("torch.sym_ite", lambda c, a, b: a if c else b, lambda c, a, b: ops.where_v2(c > 0, a, b))


@converts("sym_size.int")
def _size(call: Call, x: Tensor, dim: int) -> Any:
    return sizes(x)[dim]


@converts("sym_numel")
def _count(call: Call, x: Tensor) -> Any:
    return math.prod(sizes(x))


@converts("item _local_scalar_dense")
def _item(call: Call, x: Tensor) -> Tensor:
    return ops.stop_gradient(scalar(x if x.dtype != dtypes.int32 else as_type(x, dtypes.int64)))


@converts("_assert_scalar _assert_async")
def _assert(call: Call, condition: Any, message: str = "an assertion failed") -> None:
    if condition is not True:
        call.check(ops.Assert(scalar(as_type(condition, dtypes.bool_)), [message]))


@converts("_assert_tensor_metadata sym_constrain_range_for_size")
def _hint(call: Call, *arguments: Any, **keywords: Any) -> None:
    """These repeat what the program says of its values elsewhere."""
