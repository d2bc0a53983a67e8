"""Where values enter a graph: constants, placeholders, and the conversion of Python values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims
from ...shape.dtypes import DType, as_dtype
from ...shape.errors import ShapeError
from ...shape.foreign import as_numpy
from ...shape.spec import Array, Spec, frozen_array
from ...shape.strings import as_strings, holds_text, is_text
from ...shape.tensor_shape import TensorShape, as_dims
from .. import nest, ops
from ..batching import Batch
from ..graph import Graph
from ..primitive import Gradients, Primitive, Vjp, primitive
from ..scopes import graph_of
from ..tensor import Symbolic, Tensor

__all__ = [
    "constant", "convert_to_tensor", "get_static_value", "placeholder", "placeholder_with_default",
]  # fmt: skip


@primitive()
class Const(Primitive):
    value: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", frozen_array(_to_array(self.value, None)))

    def infer(self) -> Spec:
        return Spec.of(self.value)


@primitive()
class Placeholder(Primitive):
    dtype: DType
    shape: Dims = None

    def infer(self) -> Spec:
        return Spec(as_dtype(self.dtype), as_dims(self.shape))


@primitive()
class PlaceholderWithDefault(Primitive):
    """Having no lowering, it hides its default's value from shape inference."""

    shape: Dims = None
    forwards = True

    def infer(self, default: Spec) -> Spec:
        algebra.merge(default.shape, self.shape)
        return default.with_shape(self.shape)

    def gradient(self, vjp: Vjp) -> Gradients:
        return [vjp.dy]

    def batch(self, batch: Batch) -> list[Tensor]:
        return list(batch.inputs)


def emit(primitive: Primitive, *inputs: Tensor, name: str | None = None) -> Tensor:
    """Add an op with one output."""
    return graph_of(inputs).add_op(primitive, inputs, name).results[0]


def _to_array(value: Any, dtype: DType | None) -> Array:
    """Python numbers become 32 bits wide where they fit, and NumPy values keep their type."""
    if isinstance(value, TensorShape):
        value.assert_is_fully_defined()
        value = value.as_list() or np.zeros(0, np.int32)
    if dtype is dtypes.string or (dtype is None and _is_text(value)):
        return as_strings(value)
    array = np.asarray(value := as_numpy(value))
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        wanted = f"{dtype} tensor" if dtype else "tensor"
        raise TypeError(
            f"cannot make a {wanted} of {value!r:.200}: it must hold only numbers or bools"
        )
    if array.dtype.kind == "c" and dtype and not dtype.is_complex:
        raise TypeError(f"expected {dtype}, but got the complex {value!r:.200}")
    typed = hasattr(value, "dtype")
    if dtype is None and (found := [x for x in nest.flatten(value) if hasattr(x, "dtype")]):
        kinds = {as_numpy(x).dtype for x in found}
        inexact = {x for x in kinds if x.kind in "fc"}  # which integers beside them do not widen
        kind = as_dtype(np.result_type(*(inexact or kinds)))
        if typed or array.dtype.kind not in "fc" or kind.is_differentiable:
            return _to_array(array if typed else value, kind)
    if dtype is None:
        narrow = {"f": dtypes.float32, "i": dtypes.int32}.get(array.dtype.kind)
        dtype = narrow if narrow and _fits(array, narrow) else as_dtype(array.dtype)
    elif array.size and not (typed or dtype.is_complex):
        if (array.dtype.kind in "fV" and not dtype.is_floating) or (
            dtype.is_bool and array.max() > 1
        ):
            raise TypeError(f"expected {dtype}, but got {value!r}")
        if not _fits(array, dtype):
            raise TypeError(f"{value!r} does not fit in {dtype}")
    with np.errstate(over="ignore"):
        return array.astype(dtype.numpy, copy=False)


def _is_text(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return holds_text(value) if isinstance(value, np.ndarray) else is_text(value)


def _fits(array: Array, dtype: DType) -> bool:
    return not dtype.is_integer or dtype.min <= int(array.min()) <= int(array.max()) <= dtype.max


def zero_of(dtype: DType) -> Array:
    return as_strings(b"") if dtype is dtypes.string else np.zeros((), dtype.numpy)


def constant(
    value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const"
) -> Tensor:
    """A tensor that holds a copy of `value`. With `shape`, the last element fills the rest."""
    if any(isinstance(leaf, Symbolic) for leaf in nest.flatten(value)):
        raise TypeError("a constant needs values, not tensors; use convert_to_tensor or stack")
    array = _to_array(value, None if dtype is None else as_dtype(dtype))
    if shape is not None:
        sizes: Any = Spec.of(_to_array(shape, dtypes.int64)).as_shape()
        missing = math.prod(sizes) - array.size
        if array.size == 1 or not array.size:
            only = array.reshape(()) if array.size else zero_of(as_dtype(array.dtype))
            return emit(Const(np.broadcast_to(only, sizes)), name=name)
        if missing < 0:
            raise ShapeError(f"{array.size} values cannot fill shape {algebra.show(sizes)}")
        array = np.pad(array.reshape(-1), (0, missing), "edge").reshape(sizes)
    return emit(Const(array), name=name)


def convert_to_tensor(value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Turn a number, an array, a variable or a list of such things into a tensor."""
    return _convert(value, None if dtype is None else as_dtype(dtype), graph_of([value]), name)


def _convert(value: Any, dtype: DType | None, graph: Graph, name: str | None = None) -> Tensor:
    if isinstance(value, Symbolic):
        if dtype is not None and value.dtype is not dtype:
            raise TypeError(f"expected {dtype}, but '{value.name}' is {value.dtype}")
        return value.as_tensor()
    if isinstance(value, list | tuple) and _first_symbolic(value) is not None:
        return _convert(ops.stack(value, name=name or "packed"), dtype, graph)
    array = _to_array(value, dtype)
    if (
        dtype
        and (dtype.is_integer or dtype.is_bool)
        and hasattr(value, "dtype")
        and np.any(array != value)
    ):
        raise TypeError(f"expected {dtype}, but got {value.dtype} values that it cannot hold")
    return graph.add_op(Const(array), (), name).results[0]


def _first_symbolic(values: Any) -> Symbolic | None:
    return next((leaf for leaf in nest.flatten(values) if isinstance(leaf, Symbolic)), None)


def tensors(*values: Any) -> list[Tensor]:
    """Convert the operands of one op. Plain values take the dtype of the first tensor."""
    first = _first_symbolic(values)
    graph, dtype = graph_of(values), None if first is None else first.dtype
    converted = []
    for value in values:
        symbolic = isinstance(value, Symbolic)
        converted.append(value.as_tensor() if symbolic else _convert(value, dtype, graph))
        dtype = dtype or converted[0].dtype
    return converted


def integers(value: Any, *beside: Any) -> Tensor:
    """Convert sizes or indices, in the graph of the operands `beside` them."""
    graph = graph_of([*beside, value])
    if isinstance(value, list | tuple) and not nest.flatten(value):
        return _convert(value, dtypes.int32, graph)
    return _convert(value, None, graph)


def get_static_value(tensor: Any) -> Array:
    """The value of `tensor` if it is known without running, else None.

    The caller may now rely on that value, so the tensor can no longer be fed.
    """
    if not isinstance(tensor, Symbolic):
        return tensor
    value = tensor.spec.constant
    if value is None:
        return None
    tensor.graph.prevent_feeding(tensor.element)
    return value.copy()[()]


class NotStatic(ValueError):
    """An argument that must be known when its op is built is not."""


def static_ints(value: Any, what: str) -> tuple[int, ...]:
    """Read an argument such as `axis`, which must be known when the op is built."""
    known = [get_static_value(leaf) for leaf in nest.flatten(value)]
    if any(leaf is None for leaf in known):
        raise NotStatic(f"{what} must be known when the graph is built, but got {value!r}")
    array = np.asarray(known)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{what} must be made of integers, but got {value!r}")
    return tuple(array.reshape(-1).tolist())


def static_int(value: Any, what: str) -> int:
    found = static_ints(value, what)
    if len(found) != 1:
        raise ValueError(f"{what} must be one integer, but got {value!r}")
    return found[0]


def either(name: str, value: Any, old_name: str, old_value: Any) -> Any:
    """The argument that was given, of one with two spellings."""
    if value is not None and old_value is not None:
        raise ValueError(f"`{name}` and `{old_name}` are the same argument; pass only one")
    return old_value if value is None else value


def placeholder(
    dtype: Any, shape: Sequence[int | None] | Any = None, name: str | None = None
) -> Tensor:
    """A tensor that must be fed. `None` is an unknown size, or as `shape` an unknown rank."""
    return emit(Placeholder(as_dtype(dtype), as_dims(shape)), name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """A tensor that is `input` unless it is fed."""
    return emit(PlaceholderWithDefault(as_dims(shape)), convert_to_tensor(input), name=name)
