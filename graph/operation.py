"""`Operation`, one node of a graph, and the edits that it allows."""

from __future__ import annotations

import builtins
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ..shape import algebra, dtypes
from ..shape.errors import InvalidArgumentError, OpError, OutOfRangeError
from ..shape.spec import Spec, frozen_array
from . import evaluation
from .defaults import Runner, run_in_session
from .primitive import Primitive
from .site import Site
from .tensor import Tensor

if TYPE_CHECKING:
    from .graph import Graph

_ErrorT = TypeVar("_ErrorT", bound=OpError)


class NodeDef(NamedTuple):
    """A description of an op that refers to others by name. Control inputs start with `^`."""

    name: str
    op: str
    input: tuple[str, ...]
    device: str
    attr: Mapping[str, Any]


class Operation:
    """A node of a graph. Its edges live in the graph's DiGraph; the lists here index them."""

    _gradient_rule: Any = None  # a function of the op and its gradients, in the primitive's place

    def __init__(
        self, graph: Graph, name: str, primitive: Primitive, inputs: Sequence[Tensor], site: Site
    ) -> None:
        self._graph = graph
        self._name = name
        self._primitive = primitive
        self._inputs = tuple(inputs)
        self._site = site
        self._id = -1
        self._device = ""
        self._outputs: tuple[Tensor, ...] = ()
        self._node: dict[str, Any] = {}  # its attributes in the DiGraph
        self._waits_for: dict[Operation, None] = {}
        self._awaited_by: dict[Operation, None] = {}
        self._extra_attrs: dict[str, Any] = {}

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def name(self) -> str:
        return self._name

    @property
    def id(self) -> int:
        """How many ops the graph held before this one."""
        return self._id

    @property
    def primitive(self) -> Primitive:
        return self._primitive

    @property
    def type(self) -> str:
        return self._primitive.type

    @property
    def site(self) -> Site:
        """The line of user code that built this op."""
        return self._site

    @property
    def device(self) -> str:
        """A hint that is recorded and no more: the session's device runs every op."""
        return self._device

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._inputs

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for tensor in self._outputs if tensor.dtype is not dtypes.tape]

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs, and any tape that the op keeps for its gradient."""
        return self._outputs

    @property
    def control_inputs(self) -> list[Operation]:
        """The ops that this one waits for, in the order in which they were added."""
        return list(self._waits_for)

    @property
    def control_outputs(self) -> list[Operation]:
        """The ops that wait for this one, in the order in which they were added."""
        return list(self._awaited_by)

    @property
    def node_def(self) -> NodeDef:
        inputs = [t.name.removesuffix(":0") for t in self._inputs]
        inputs += [f"^{op.name}" for op in self._waits_for]
        attrs = MappingProxyType(self._primitive.attrs() | self._extra_attrs)
        return NodeDef(self._name, self.type, tuple(inputs), self._device, attrs)

    def get_attr(self, name: str) -> Any:
        attrs = self._primitive.attrs() | self._extra_attrs
        if name not in attrs:
            raise ValueError(f"{self} has no attribute '{name}'")
        return freeze(attrs[name])

    def run(self, feed_dict: Any = None, session: Runner | None = None) -> None:
        """Run this op in `session`, or in the default session."""
        run_in_session(self, feed_dict, session)

    def infer(self, operands: Sequence[Spec]) -> tuple[Spec, ...]:
        """Apply the shape rule. A refusal says which op, which shapes and which line."""
        try:
            return evaluation.infer(self._primitive, operands)
        except (ValueError, TypeError) as error:
            raise type(error)(self.describe(str(error), operands)) from None

    def describe(self, problem: str, operands: Sequence[Spec] = ()) -> str:
        lines = [f"{self}: {problem}"]
        lines += [f"  '{t.name}'  {spec}" for t, spec in zip(self._inputs, operands, strict=False)]
        return "\n".join([*lines, f"  built at {self._site}"])

    def error(self, kind: builtins.type[_ErrorT], problem: str, *operands: Spec) -> _ErrorT:
        """A run-time error that blames this op."""
        return kind(self.node_def, self, self.describe(problem, operands))

    def __str__(self) -> str:
        return f"{self.type} '{self._name}'"

    def __repr__(self) -> str:
        return f"<Operation '{self._name}' type={self.type}>"

    # Each edit below makes every session that has seen this op refuse to run.

    def add_control_input(self, op: Operation) -> None:
        """Make this op wait for `op`."""
        self.add_control_inputs([op])

    def add_control_inputs(self, ops: Iterable[Operation]) -> None:
        """Make this op wait for all of `ops`."""
        ops = list(ops)
        for op in ops:
            if not isinstance(op, Operation):
                raise TypeError(f"a control input must be an Operation, but got {op!r}")
            if op.graph is not self._graph:
                raise ValueError(f"{op} belongs to another graph than {self}")
        if ops:
            names = ", ".join(f"'{op.name}'" for op in ops)
            with self._graph._editing(self, f"adding control input {names}", new_sources=ops):
                for op in ops:
                    self._graph._link_control(op, self)

    def remove_all_control_inputs(self) -> None:
        with self._graph._editing(self, "removing its control inputs"):
            for op in self.control_inputs:
                self._graph._unlink_control(op, self)

    def update_input(self, index: int, tensor: Tensor) -> None:
        """Read `tensor` as input `index`. Call `graph.infer_shapes()` to update output shapes."""
        if not isinstance(tensor, Tensor):
            raise TypeError(f"an input must be a Tensor, but got {tensor!r}")
        if tensor.graph is not self._graph:
            raise ValueError(f"'{tensor.name}' belongs to another graph than {self}")
        if not 0 <= index < len(self._inputs):
            raise self.error(OutOfRangeError, f"has no input {index}")
        old = self._inputs[index]
        if tensor.dtype is not old.dtype or not algebra.compatible(tensor.dims, old.dims):
            problem = f"input {index} is {old.spec}, but '{tensor.name}' is {tensor.spec}"
            raise self.error(InvalidArgumentError, problem)
        edit = f"redirecting input {index} to '{tensor.name}'"
        with self._graph._editing(self, edit, new_sources=[tensor.op]):
            self._graph._unlink_data(old, self, index)
            self._graph._link_data(tensor, self, index)
            self._inputs = (*self._inputs[:index], tensor, *self._inputs[index + 1 :])

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute. One that the op does not declare is stored and has no effect."""
        value = freeze(value)
        declared = name in self._primitive.attrs()
        primitive = self._with_attr(name, value) if declared else self._primitive
        with self._graph._editing(self, f"setting attribute '{name}'"):
            self._primitive = primitive
            if not declared:
                self._extra_attrs[name] = value

    def clear_attr(self, name: str) -> None:
        """Remove an attribute, or put a declared one back to its default."""
        primitive = self._primitive
        if name in primitive.attrs():
            if not hasattr(type(primitive), name):
                raise ValueError(f"{self} cannot do without its attribute '{name}'")
            primitive = self._with_attr(name, getattr(type(primitive), name))
        with self._graph._editing(self, f"clearing attribute '{name}'"):
            self._primitive = primitive
            self._extra_attrs.pop(name, None)

    def set_device(self, device: str | None) -> None:
        with self._graph._editing(self, f"setting its device to '{device or ''}'"):
            self._device = str(device or "")

    def _with_attr(self, name: str, value: Any) -> Primitive:
        """The primitive with one attribute changed, which must leave the outputs' dtypes alone."""
        primitive: Primitive = dataclasses.replace(self._primitive, **{name: value})  # type: ignore[type-var]
        # Shapes may clash until a later edit, so only dtypes are passed; a run checks the rest.
        results = evaluation.infer(primitive, [t.spec.with_shape(None) for t in self._inputs])
        if [spec.dtype for spec in results] != [t.dtype for t in self._outputs]:
            raise ValueError(f"that value of '{name}' would change the output types of {self}")
        return primitive

    _control_outputs = control_outputs
    _add_control_input = add_control_input
    _add_control_inputs = add_control_inputs
    _remove_all_control_inputs = remove_all_control_inputs
    _update_input = update_input
    _set_attr = set_attr
    _clear_attr = clear_attr
    _set_device = set_device


def freeze(value: Any) -> Any:
    """A value that nobody can change afterwards."""
    if isinstance(value, np.ndarray):
        return frozen_array(value)
    if type(value) in (list, tuple):
        return tuple(freeze(item) for item in value)
    if isinstance(value, dict):
        return MappingProxyType({key: freeze(item) for key, item in value.items()})
    return frozenset(value) if isinstance(value, set) else value
