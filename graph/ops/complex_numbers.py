"""A complex tensor's two parts. Only these ops see both, and the planner keeps the parts apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import graph_of, name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, emit, tensors

__all__ = ["angle", "complex", "conj", "imag", "real"]

_WIDE = [dtypes.float32, dtypes.float64]
_EXAMPLE = np.array([[1 - 2j, np.inf], [-0.0, 3j]])


@primitive(Case((2, 3), (2, 3), dtypes=_WIDE))
class Complex(Primitive):
    why_not_lowered = "it puts a complex array together"

    def infer(self, re: Spec, im: Spec) -> Spec:
        dtype = dtypes.COMPLEX[_WIDE.index(same_dtype([re, im], _WIDE))]
        return Spec(dtype, algebra.merge(re.shape, im.shape))

    def reference(self, xp: Any, re: Array, im: Array) -> Array:
        z = xp.empty(re.shape, np.result_type(re.dtype, np.complex64))
        z.real[...], z.imag[...] = re, im
        return z

    def gradient(self, vjp: Vjp) -> Gradients:
        return parts(vjp.dy)

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()


@primitive(Case(_EXAMPLE), Case(_EXAMPLE[0].astype(np.complex64)))
class ComplexParts(Primitive):
    why_not_lowered = "it takes a complex array apart"

    def infer(self, z: Spec) -> tuple[Spec, Spec]:
        return (Spec(same_dtype([z], dtypes.COMPLEX).real_dtype, z.shape),) * 2

    def reference(self, xp: Any, z: Array) -> tuple[Array, Array]:
        return z.real.copy(), z.imag.copy()

    def gradient(self, vjp: Vjp) -> Gradients:
        """A gradient's parts are the derivatives by each part, which is TensorFlow's convention."""
        return [emit(Complex(), *vjp.filled())]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()


def parts(z: Tensor) -> list[Tensor]:
    if not z.dtype.is_complex:
        return [z, ops.zeros_like(z)]
    return graph_of([z]).add_op(ComplexParts(), [z]).outputs


def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """The complex numbers with these parts, which are float32 or float64, and broadcast."""
    with name_scope(name, "Complex", [real, imag]) as name:
        re, im = tensors(real, imag)
        if re.dims != im.dims or not algebra.is_defined(re.dims):
            shape = ops.shape(ops.equal(re, im))
            re, im = ops.broadcast_to(re, shape), ops.broadcast_to(im, shape)
        return emit(Complex(), re, im, name=name)


def real(input: Any, name: str | None = None) -> Tensor:
    """The real part."""
    with name_scope(name, "Real", [input]) as name:
        z = convert_to_tensor(input)
        return ops.identity(parts(z)[0], name) if z.dtype.is_complex else z


def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part, which is 0 for a real number."""
    with name_scope(name, "Imag", [input]) as name:
        return ops.identity(parts(convert_to_tensor(input))[1], name)


def angle(input: Any, name: str | None = None) -> Tensor:
    """The argument, from -pi to pi. At 0 its gradient is 0."""
    with name_scope(name, "Angle", [input]) as name:
        re, im = parts(convert_to_tensor(input))
        is_zero = ops.equal(re, 0) & ops.equal(im, 0)
        edge = ops.stop_gradient(ops.atan2(im, re))
        return ops.where_v2(is_zero, edge, ops.atan2(im, re), name)


def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate. A real tensor is returned as it is."""
    z = convert_to_tensor(x)
    if not z.dtype.is_complex:
        return z
    with name_scope(name, "Conj", [z]) as name:
        re, im = parts(z)
        return emit(Complex(), re, -im, name=name)


def not_complex(value: Any, what: str) -> Tensor:
    """For a function that would cast away an imaginary part, or square it as if it were real."""
    x = convert_to_tensor(value)
    if x.dtype.is_complex:
        raise TypeError(f"{what} needs real numbers, but '{x.name}' is {x.dtype}")
    return x


def squared_magnitude(x: Tensor) -> Tensor:
    return ops.add_n(list(map(ops.square, parts(x)))) if x.dtype.is_complex else ops.square(x)
