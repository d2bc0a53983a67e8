"""Ops that users define with their own CUDA source."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...shape import algebra
from ...shape.dtypes import DType, as_dtype
from ...shape.spec import Array, Spec
from ...shape.symbolic import is_symbolic, present
from ...shape.tensor_shape import as_dims
from ..primitive import CheckFailed, Gradients, Primitive, Vjp, from_host, primitive
from ..scopes import graph_of
from .constants import convert_to_tensor

__all__ = ["custom_op"]


def _thread_for_each_element(*shapes: tuple[int, ...]) -> tuple[int, int, Sequence[Any]]:
    count = math.prod(shapes[-1])
    return -(-count // 256), 256, [np.int64(count)]


def _dims(shape: Any) -> algebra.Dims:
    """What a shape rule has given, in which sizes may be symbolic."""
    if not (isinstance(shape, list | tuple) and any(map(is_symbolic, shape))):
        return as_dims(shape)
    checked: Any = as_dims([present(size) for size in shape])
    return tuple(a if is_symbolic(a) else b for a, b in zip(shape, checked, strict=True))


@primitive()
class CustomOp(Primitive):
    """It has no lowering, so it runs its NumPy version wherever its kernel is not compiled in."""

    kernel: str
    source: str
    numpy: Callable[..., Any]
    shape: Callable[..., Any]
    gradient_rule: Callable[..., Any] | None
    launch: Callable[..., tuple[int, int, Sequence[Any]]]
    input_dtypes: tuple[DType, ...]
    output_dtypes: tuple[DType, ...]

    @property
    def type(self) -> str:
        return self.kernel

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        if [x.dtype for x in operands] != list(self.input_dtypes):
            found = [x.dtype for x in operands]
            raise TypeError(f"needs operands of {list(self.input_dtypes)}, but got {found}")
        shapes = [x.shape for x in operands]
        results: Any = [None] * len(self.output_dtypes)
        if all(map(algebra.is_defined, shapes)):
            results = self._listed(self.shape(*shapes))
            if not all(algebra.is_defined(_dims(shape)) for shape in results):
                raise ValueError(f"its shape rule must give whole shapes, but gave {results}")
        elif None not in shapes:
            with contextlib.suppress(TypeError):  # the rule does arithmetic on an unknown size
                results = self._listed(self.shape(*shapes))
        return tuple(map(Spec, self.output_dtypes, map(_dims, results)))

    def _listed(self, results: Any) -> list[Any]:
        if len(self.output_dtypes) == 1:
            return [results]
        if not isinstance(results, list | tuple) or len(results) != len(self.output_dtypes):
            raise ValueError(f"has {len(self.output_dtypes)} outputs, but was given {results!r}")
        return list(results)

    def reference(self, xp: Any, *arrays: Array) -> tuple[Array, ...]:
        copies = [np.array(x) if xp is np else x.get() for x in arrays]
        specs = self.infer(*[Spec(as_dtype(x.dtype), x.shape) for x in copies])
        try:
            results = [np.array(y, order="C") for y in self._listed(self.numpy(*copies))]
        except MemoryError:
            raise
        except Exception as error:
            raise CheckFailed(f"its NumPy version raised {error!r}") from error
        for y, spec in zip(results, specs, strict=True):
            if y.shape != spec.shape or y.dtype != spec.dtype.numpy:
                found = f"{y.dtype}{algebra.show(y.shape)}"
                raise CheckFailed(f"its NumPy version returned {found}, where {spec} is due")
        return tuple(from_host(xp, y) for y in results)

    def gradient(self, vjp: Vjp) -> Gradients:
        if self.gradient_rule is None:
            return super().gradient(vjp)
        inputs = vjp.inputs
        if len(vjp.outputs) == 1:
            found = self.gradient_rule(vjp.dy, vjp.y, *inputs)
        else:
            found = self.gradient_rule(tuple(vjp.dys), vjp.outputs, *inputs)
        found = list(found) if isinstance(found, list | tuple) else [found]
        if len(found) != len(inputs):
            raise ValueError(f"the gradient of {self.kernel} must give {len(inputs)} results")
        for dx, x in zip(found, inputs, strict=True):
            if dx is not None and not (dx.dtype is x.dtype and algebra.compatible(dx.dims, x.dims)):
                raise ValueError(f"the gradient of {self.kernel} gave {dx.spec} for {x.spec}")
        return found


def custom_op(
    name: str,
    source: str,
    numpy: Callable[..., Any],
    shape: Callable[..., Any],
    gradient: Callable[..., Any] | None = None,
    *,
    input_dtypes: Sequence[Any] = ("float32",),
    output_dtypes: Sequence[Any] = ("float32",),
    launch: Callable[..., tuple[int, int, Sequence[Any]]] = _thread_for_each_element,
) -> Callable[..., Any]:
    """Define an op by the CUDA kernel `name` in `source`. Returns a function that adds it to a graph.

    `numpy(*arrays)` computes the same, and `shape(*shapes)` gives the result's shape; for several
    outputs each returns a tuple. `gradient(dy, y, *inputs)` builds the gradient of each input.
    The kernel takes a pointer to each input and then each output, all in row-major order, and then
    the scalars from `launch(*input_shapes, *output_shapes)`, which returns `(blocks, threads,
    scalars)`. By default there is a thread for each element of the last output, and the one scalar is
    their number, as a `long long`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"a custom op's name is that of its kernel, but got {name!r}")
    if not isinstance(source, str) or not re.search(rf"\b{name}\b", source):
        raise ValueError(f"the source of a custom op must be text that defines the kernel {name}")
    if not all(map(callable, (numpy, shape, launch, gradient or numpy))):
        raise TypeError("`numpy`, `shape`, `gradient` and `launch` must be functions")
    ins, outs = (tuple(map(as_dtype, given)) for given in (input_dtypes, output_dtypes))
    if not outs:
        raise ValueError("a custom op needs at least one output")
    op = CustomOp(name, source, numpy, shape, gradient, launch, ins, outs)

    def add(*operands: Any, name: str | None = None) -> Any:
        if len(operands) != len(ins):
            raise TypeError(f"{op.kernel} takes {len(ins)} operands, but got {len(operands)}")
        with graph_of(operands).as_default() as graph:
            outputs = graph.add_op(op, list(map(convert_to_tensor, operands, ins)), name).outputs
        return outputs[0] if len(outs) == 1 else tuple(outputs)

    return add
