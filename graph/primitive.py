"""`Primitive`: the one place where an op's shape rule, reference, gradient and lowering are defined."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from ..shape import dtypes
from ..shape.dtypes import DType
from ..shape.spec import Array, Spec
from .ir.operand import Operand, Requirement

if TYPE_CHECKING:
    from .batching import Batch
    from .tensor import Tensor


class CheckFailed(Exception):
    """Raised by a reference that meets a bad value. The runtime adds which op it was."""


Gradients: TypeAlias = "Sequence[Tensor | None]"


class NoGradient(LookupError):
    """Raised by an op that has no gradient rule. `backpropagate` adds which op it was."""


@dataclasses.dataclass(frozen=True)
class Vjp:
    """The vector-Jacobian product that a gradient rule is asked for."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    dys: Gradients  # of each output, or None if nothing flows to it. At least one is given.
    wanted: Sequence[bool]  # whether each input needs its gradient
    is_masked: bool = False  # whether a zero in `dys` may stand for "not used"

    @property
    def y(self) -> Tensor:
        """The output of an op that has one."""
        (y,) = self.outputs
        return y

    @property
    def dy(self) -> Tensor:
        """The gradient of `y`."""
        (dy,) = self.dys
        assert dy is not None
        return dy

    def filled(self) -> list[Tensor]:
        """`dys`, with zeros where nothing flows."""
        from .ops import zeros_like  # which is itself made of primitives

        pairs = zip(self.outputs, self.dys, strict=True)
        return [zeros_like(y) if dy is None else dy for y, dy in pairs]

    def only_first(self, dx: Tensor | None) -> Gradients:
        """The gradients of an op through whose other inputs nothing flows."""
        return [dx, *[None] * (len(self.inputs) - 1)]


class Primitive:
    """What an op computes. Its dataclass fields are the op's attributes.

    A method returns one result for an op with one output, and a tuple otherwise. Each op names
    its own operands, which a type checker allows only where the base has `*args: Any`; so it is
    `@primitive` that holds its methods to their types.
    """

    # Its key in `OPS`, and so its name in saved models.
    saved_name: str
    # Operands whose values decide the result's shape. They are read on the host, and compiled
    # code is specialised on them.
    static_operands: ClassVar[slice] = slice(0)
    # The results are the operands, so no work is planned for it.
    forwards: ClassVar[bool] = False
    # The reference may return memory that it shares with an operand.
    is_view: ClassVar[bool] = False
    # Results are only copies of elements of the leading operands, so a partly known value
    # passes through entry by entry. This is how many lead; None is all that are not static.
    moved_operands: ClassVar[int | None] = 0
    # Each result element depends only on the operand elements at its own position. Its gradients
    # keep the result's shape, and `backpropagate` undoes any broadcast.
    is_elementwise: ClassVar[bool] = False
    # Only the operand's shape is read, never its elements.
    reads_shape_only: ClassVar[bool] = False
    why_not_lowered: ClassVar[str] = "the shape of its result depends on the data"
    # The operands that mixed precision narrows: those that tensor cores multiply.
    narrowed_operands: ClassVar[Sequence[int]] = ()

    def __init_subclass__(cls) -> None:
        cls.saved_name = cls.__name__

    @property
    def type(self) -> str:
        return self.saved_name

    @property
    def is_stateful(self) -> bool:
        """Whether running it twice differs from running it once. Such ops are never folded."""
        return False

    @property
    def can_lower(self) -> bool:
        return self.__class__.lower is not Primitive.lower

    @property
    def scaled_operands(self) -> Sequence[int]:
        """The operands that are gradients, in which the results are linear. Loss scaling scales them."""
        return ()

    def attrs(self) -> dict[str, Any]:
        if not dataclasses.is_dataclass(self):
            return {}
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """`(*specs)` to the results' specs, as far as they can be known.

        It runs when the op is built, and again on the real shapes before anything else runs, so the
        other methods may assume whatever it checks. It raises ShapeError or TypeError.
        """
        raise NotImplementedError

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        """`(xp, *arrays)` to the results, where `xp` is NumPy or CuPy. It never writes an operand."""
        raise NotImplementedError

    def gradient(self, vjp: Vjp) -> Gradients:
        """One entry for each input: its gradient, or None if nothing flows or it is not wanted."""
        raise NoGradient(f"{self.type} has no gradient")

    def batch(self, batch: Batch) -> Sequence[Tensor] | None:
        """The results for many examples at once, or None to have the op run in a loop over them."""
        return batch.pointwise() if self.is_elementwise else None

    def lower(self, *args: Any, **kwargs: Any) -> Any:
        """`(*operands)` to the results as `Operand`s. It stays in bounds whatever the values are."""
        raise NotImplementedError

    def can_fail(self, operands: Sequence[DType]) -> bool:
        """Whether some values make it fail. If so, `requirements` says which."""
        return False

    def requirements(self, *args: Any, **kwargs: Any) -> Sequence[Requirement]:
        """`(*operands)` to the checks that the reference makes, for compiled code."""
        return ()

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        """Arithmetic operations beyond one or two for each element moved."""
        return 0


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)


def from_host(xp: Any, value: Array) -> Array:
    """A host value as an array of `xp`, bit for bit."""
    if xp is np:
        return np.asarray(value)
    # Not as a scalar, which CuPy would compare with 0 and so lose the sign of -0.0.
    return xp.asarray(np.ascontiguousarray(value), blocking=True).reshape(np.shape(value))


def same_dtype(operands: Sequence[Spec | Operand], allowed: Sequence[DType] | None = None) -> DType:
    """The one dtype that all operands must have."""
    dtype = operands[0].dtype
    for operand in operands:
        if operand.dtype is not dtype:
            raise TypeError(
                f"needs operands of one dtype, but got {dtype} and {operand.dtype}; "
                "dtypes never promote, so cast one of them"
            )
    if allowed is not None and not any(map(operator.is_, allowed, itertools.repeat(dtype))):
        raise TypeError(f"needs one of {', '.join(map(str, allowed))}, but got {dtype}")
    return dtype


class Case:
    """An example of an op, which the generic tests run on every back end.

    An operand is a shape, to be filled with random values from `domain` in each of `dtypes`, or an
    exact array, for which a list of int32 or float32 will do. Other keywords are the op's attributes.
    """

    def __init__(
        self,
        *operands: Any,
        dtypes: Sequence[DType] = dtypes.FLOATS,
        domain: tuple[float, float] = (-3, 3),
        differentiable: slice = slice(None),
        **attrs: Any,
    ) -> None:
        self.differentiable = differentiable  # the results that have a gradient of their own
        self.operands = [_exact(x) if isinstance(x, list) else x for x in operands]
        self.dtypes = dtypes
        self.domain = domain
        self.attrs = attrs


def _exact(values: list[Any]) -> Array:
    array = np.array(values)
    return array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)


class _Rules(Protocol):
    """What a type checker asks of a class under `@primitive`."""

    def infer(self, *args: Any, **kwargs: Any) -> Spec | tuple[Spec, ...]: ...
    def lower(self, *args: Any, **kwargs: Any) -> Operand | tuple[Operand, ...]: ...


# Every op of the graph by its saved name: a class, or a row of the pointwise table.
OPS: dict[str, type[Primitive] | Primitive] = {}
EXAMPLES: list[tuple[Primitive, Case]] = []
_PrimitiveT = TypeVar("_PrimitiveT", bound=type[_Rules])


def register(name: str, op: type[Primitive] | Primitive, cases: Sequence[Case]) -> None:
    if OPS.setdefault(name, op) is not op:
        raise ValueError(f"there is already an op named {name!r}")
    op.saved_name = name
    EXAMPLES.extend((op(**case.attrs) if isinstance(op, type) else op, case) for case in cases)


@dataclass_transform(frozen_default=True)
def primitive(*cases: Case, saved_as: str | None = None) -> Callable[[_PrimitiveT], _PrimitiveT]:
    """Register a class as an op, whose attributes are its annotated fields.

    A class that is renamed gives its former name in `saved_as`.
    """

    def define(cls: _PrimitiveT) -> _PrimitiveT:
        kind: Any = cls
        dataclasses.dataclass(frozen=True, eq=False)(kind)
        register(saved_as or kind.__name__, kind, cases)
        return cls

    return define
