"""`Tensor`, and the Python operators that it shares with variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..shape.algebra import Dims
from ..shape.dtypes import DType
from ..shape.spec import Spec
from ..shape.tensor_shape import TensorShape, as_dims
from .defaults import Runner, run_in_session

if TYPE_CHECKING:
    from .graph import Graph
    from .operation import Operation


def _operator(function: str, name: str, reflected: bool = False) -> Callable[..., Tensor]:
    def method(*operands: Any) -> Tensor:
        from . import ops  # the ops are themselves written with these operators

        result: Tensor = getattr(ops, function)(
            *(operands[::-1] if reflected else operands), name=name
        )
        return result

    return method


def _both_ways(function: str, name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _operator(function, name), _operator(function, name, reflected=True)


class Symbolic:
    """A tensor, or something that turns into one where it is used. It compares by identity."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array + tensor` comes here

    def as_tensor(self) -> Tensor:
        """The value to compute with, which may add an op."""
        raise NotImplementedError

    @property
    def element(self) -> Tensor:
        """The tensor that stands for this in a fetch or a feed."""
        raise NotImplementedError

    @property
    def op(self) -> Operation:
        return self.element.op

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def name(self) -> str:
        return self.element.name

    @property
    def spec(self) -> Spec:
        return self.element.spec

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def dims(self) -> Dims:
        """The static shape as a plain tuple, or None if the rank is unknown."""
        return self.spec.shape

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.spec.shape)

    @property
    def device(self) -> str:
        return self.op.device

    def get_shape(self) -> TensorShape:
        return self.shape

    def __repr__(self) -> str:
        return f"<{type(self).__name__} '{self.name}' shape={self.shape} dtype={self.dtype}>"

    def _has_no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"'{self.name}' is symbolic and has no value until a session runs it, "
            "so Python and NumPy cannot test, measure, iterate over or convert it"
        )

    __bool__ = __len__ = __iter__ = __array__ = _has_no_value

    __add__, __radd__ = _both_ways("add", "add")
    __sub__, __rsub__ = _both_ways("subtract", "sub")
    __mul__, __rmul__ = _both_ways("multiply", "mul")
    __truediv__, __rtruediv__ = _both_ways("truediv", "truediv")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv", "floordiv")
    __mod__, __rmod__ = _both_ways("floormod", "mod")
    __pow__, __rpow__ = _both_ways("pow", "pow")
    __matmul__, __rmatmul__ = _both_ways("matmul", "matmul")
    __and__, __rand__ = _both_ways("logical_and", "and")
    __or__, __ror__ = _both_ways("logical_or", "or")
    __xor__, __rxor__ = _both_ways("logical_xor", "xor")
    __lt__ = _operator("less", "Less")
    __le__ = _operator("less_equal", "LessEqual")
    __gt__ = _operator("greater", "Greater")
    __ge__ = _operator("greater_equal", "GreaterEqual")
    __neg__ = _operator("negative", "Neg")
    __abs__ = _operator("abs", "Abs")
    __invert__ = _operator("logical_not", "LogicalNot")
    __getitem__ = _operator("subscript", "strided_slice")


class Compound:
    """Something that is fetched, and perhaps fed, as several tensors."""

    @property
    def components(self) -> list[Tensor]:
        raise NotImplementedError

    def assemble(self, values: Sequence[Any]) -> Any:
        """What a fetch of it gives, from the values of its components."""
        raise NotImplementedError

    def take_apart(self, value: Any) -> Sequence[Any]:
        """The value of each component, from what is fed."""
        raise TypeError(f"{type(self).__name__} cannot be fed")

    def eval(self, feed_dict: Any = None, session: Runner | None = None) -> Any:
        """Fetch this in `session`, or in the default session."""
        return self.assemble(run_in_session(self.components, feed_dict, session))


class Tensor(Symbolic):
    """One output of an operation."""

    __slots__ = ("__dict__", "__weakref__", "_index", "_op")

    def __init__(self, op: Operation, value_index: int) -> None:
        self._op = op
        self._index = value_index

    def as_tensor(self) -> Tensor:
        return self

    @property
    def element(self) -> Tensor:
        return self

    @property
    def op(self) -> Operation:
        return self._op

    @property
    def value_index(self) -> int:
        return self._index

    @property
    def name(self) -> str:
        return f"{self._op.name}:{self._index}"

    @property
    def spec(self) -> Spec:
        spec: Spec = self._op._node["specs"][self._index]
        return spec

    def set_shape(self, shape: Any) -> None:
        """Merge `shape` into the static shape. The claim is checked only against feeds."""
        self.graph._claim_shape(self, as_dims(shape))

    def consumers(self) -> list[Operation]:
        """The ops that read this tensor, once for each input that does."""
        return self.graph._consumers(self)

    def eval(self, feed_dict: Any = None, session: Runner | None = None) -> Any:
        """Compute this tensor in `session`, or in the default session."""
        return run_in_session(self, feed_dict, session)
