"""`Interpreter`: numbered tensors and nodes, run in plan order. Every session runs on it."""

from __future__ import annotations

import contextlib
import enum
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...graph.operation import Operation
from ...shape import algebra, dtypes
from ...shape.spec import Array, Spec
from ..plan.program import TensorInfo
from .device import Device
from .kernel import Kernel, Node, PrimitiveKernel

Invoke = Callable[[Node, Sequence[Array]], Sequence[Array]]  # stands in for `node.kernel.invoke`


class InterpreterError(RuntimeError):
    """An interpreter could not do what it was asked to."""


class State(enum.Enum):
    UNINVOKABLE = enum.auto()
    INVOKABLE = enum.auto()
    INVOKABLE_AND_IMMUTABLE = enum.auto()


class Step:
    """A node at its place in the plan."""

    __slots__ = ("dynamic", "gather", "index", "last_uses", "node", "prepared_for")

    def __init__(self, index: int, node: Node) -> None:
        self.index = index
        self.node = node
        self.gather = gatherer(node.inputs)
        self.last_uses: list[int] = []
        self.prepared_for: Sequence[Spec] | None = None
        self.dynamic: Sequence[int] = ()  # outputs that are sized when the node runs


def gatherer(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A fast function that picks these items from a list."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1 or None) if indices else slice(0))


class Interpreter:
    """Prepares nodes for the current shapes, and runs them.

    A value is held by reference and dropped after its last use.
    """

    preserves_all_tensors = False
    num_threads: int | None = None

    def __init__(self, device: Device) -> None:
        self.device = device
        self._state = State.UNINVOKABLE
        self._tensors: list[TensorInfo] = []
        # These two end in an extra None, which is what tensor -1, an omitted operand, reads.
        self._specs: list[Any] = [None]
        self._values: list[Array] = [None]
        self._nodes: list[Node] = []
        self._plan: list[int] = []
        self._inputs: tuple[int, ...] = ()
        self._outputs: tuple[int, ...] = ()
        self._inconsistency: str | None = None
        self._steps: list[Step] | None = None
        self._prepared = 0
        self._uses_numpy = False

    @property
    def state(self) -> State:
        return self._state

    @property
    def execution_plan(self) -> list[int]:
        """The numbers of the nodes, in the order in which they run."""
        return list(self._plan)

    @property
    def inputs(self) -> list[int]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[int]:
        return list(self._outputs)

    @property
    def num_tensors(self) -> int:
        return len(self._tensors)

    @property
    def num_nodes(self) -> int:
        return len(self._nodes)

    def node(self, index: int) -> Node:
        if not 0 <= index < len(self._nodes):
            raise ValueError(f"there is no node {index}: the interpreter has {len(self._nodes)}")
        return self._nodes[index]

    def tensor_info(self, index: int) -> TensorInfo:
        if not 0 <= index < len(self._tensors):
            raise ValueError(
                f"there is no tensor {index}: the interpreter has {len(self._tensors)}"
            )
        return self._tensors[index]

    def value(self, index: int) -> Array:
        """What a constant or a variable holds."""
        return self._values[index]

    def prepared_specs(self) -> list[Spec]:
        """Every tensor's spec for the current inputs. Shapes are unknown past a dynamic node."""
        specs, stopped = self._specs[:-1], False
        for step in self._steps or ():
            for index in step.node.outputs if stopped else step.dynamic:
                specs[index] = specs[index].with_shape(None)
            stopped = stopped or bool(step.dynamic)
        return specs

    # Building

    def _check_mutable(self, call: str) -> None:
        if self._state is State.INVOKABLE_AND_IMMUTABLE:
            raise InterpreterError(
                f"{call} is refused: a static delegate has made the interpreter immutable; "
                "call remove_delegates() first"
            )

    def _edit(self, call: str, indices: Iterable[int] = ()) -> None:
        self._check_mutable(call)
        self._state, self._steps = State.UNINVOKABLE, None
        for index in indices:
            if not -1 <= index < len(self._tensors):
                self._inconsistent(f"{call} was given tensor {index}, which does not exist")

    def _inconsistent(self, problem: str) -> None:
        self._inconsistency = self._inconsistency or problem
        raise ValueError(problem)

    def add_tensors(self, count: int) -> int:
        """Add float32 scalars, to be defined later. Returns the number of the first."""
        self._edit("add_tensors")
        first, blank = len(self._tensors), TensorInfo("", Spec(dtypes.float32, ()))
        self._tensors += [blank] * count
        self._specs[-1:] = [blank.spec] * count + [None]
        self._values += [None] * count
        return first

    def define_tensor(self, index: int, info: TensorInfo, value: Array = None) -> None:
        """Declare a tensor. A constant or a variable comes with its array on the device."""
        self._edit("define_tensor")
        self._tensors[index], self._specs[index], self._values[index] = info, info.spec, value

    def add_node(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        kernel: Kernel,
        op: Operation | None = None,
    ) -> int:
        """Add a node at the end of the plan, and return its number."""
        self._edit("add_node", [*inputs, *outputs])
        if not isinstance(kernel, Kernel):
            raise TypeError(f"a node needs a Kernel, but got {kernel!r}")
        if -1 in outputs:
            self._inconsistent("a node cannot omit an output")
        if isinstance(kernel, PrimitiveKernel) and not set(inputs).isdisjoint(outputs):
            self._inconsistent("a built-in node cannot write to its own input")
        self._append(Node(kernel, tuple(inputs), tuple(outputs), op))
        return self._plan[-1]

    def _append(self, node: Node) -> None:
        self._plan.append(len(self._nodes))
        self._nodes.append(node)

    def set_inputs(self, indices: Sequence[int]) -> None:
        self._edit("set_inputs", indices)
        self._inputs = tuple(indices)

    def set_outputs(self, indices: Sequence[int]) -> None:
        self._edit("set_outputs", indices)
        self._outputs = tuple(indices)

    def set_execution_plan(self, plan: Sequence[int]) -> None:
        self._check_mutable("set_execution_plan")
        for index in plan:
            self.node(index)
        self._edit("set_execution_plan")
        self._replace_plan(plan)

    def set_input_spec(self, index: int, spec: Spec) -> None:
        """Give an input a new shape, and perhaps a value that will hold until the next call."""
        if not spec.same_as(self._specs[index]):
            self._check_mutable("resize_tensor_input")
            self._specs[index], self._state = spec, State.UNINVOKABLE

    # Preparing and running

    def allocate_tensors(self) -> None:
        """Prepare the nodes for the current shapes, as far as the first dynamic one."""
        if self._inconsistency:
            raise InterpreterError(f"the model is inconsistent: {self._inconsistency}")
        if self._state is State.UNINVOKABLE:
            if self._steps is None:
                self._steps = (
                    self._index_plan()
                )  # at once, so that after Ctrl-C it is all done again
            self._prepare_from(0)
            self._state = State.INVOKABLE

    def _index_plan(self) -> list[Step]:
        steps = [Step(index, self._nodes[index]) for index in self._plan]
        producers = {tensor: step for step in steps for tensor in step.node.outputs}
        last = {t: step for step in steps for t in (*step.node.inputs, *step.node.outputs)}
        for tensor in producers.keys() - self._outputs:
            last[tensor].last_uses.append(tensor)
        self._uses_numpy = any(step.node.kernel.uses_numpy for step in steps)
        return steps

    def _prepare_from(self, start: int) -> None:
        assert self._steps is not None
        self._prepared = start
        for position in range(start, len(self._steps)):
            step = self._steps[position]
            operands = step.gather(self._specs)
            if operands != step.prepared_for:  # by identity, as unchanged specs are kept
                step.prepared_for = None
                self._prepare(step, operands)
                step.prepared_for = operands
            self._prepared = position + 1
            if step.dynamic:
                break

    def _prepare(self, step: Step, operands: Sequence[Spec]) -> None:
        outputs = step.node.outputs
        results = step.node.kernel.prepare(*operands)
        if results is None:
            results = [self._tensors[index].spec for index in outputs]
        step.dynamic = []
        for index, spec in zip(outputs, results, strict=True):
            if not algebra.is_defined(spec.shape):
                step.dynamic.append(index)
            elif not spec.same_as(self._specs[index]):
                self._specs[index] = spec

    def invoke(self) -> None:
        """Run the plan once."""
        if self._state is State.UNINVOKABLE:
            raise InterpreterError(self._inconsistency or "call allocate_tensors() before invoke()")
        with np.errstate(all="ignore") if self._uses_numpy else contextlib.nullcontext():
            self._run_steps()

    def _run_steps(self, invoke: Invoke | None = None) -> None:
        for position, step in enumerate(self._steps or ()):
            if position >= self._prepared:
                self._prepare_from(position)
            self._execute(step, invoke)
            for index in step.dynamic:
                spec, shape = self._specs[index], self._values[index].shape
                if shape != spec.shape or spec.value is not None:
                    self._specs[index], self._prepared = spec.with_shape(shape), position + 1
            if step.last_uses:
                self._release(step)

    def _execute(self, step: Step, invoke: Invoke | None) -> None:
        values, node = self._values, step.node
        operands = step.gather(values)
        results = invoke(node, operands) if invoke else node.kernel.invoke(*operands)
        for position, index in enumerate(node.outputs):
            values[index] = results[position]

    def _release(self, step: Step) -> None:
        for index in step.last_uses:
            self._values[index] = None

    def _replace_plan(self, plan: Sequence[int]) -> None:
        self._plan, self._steps = list(plan), None

    def close(self) -> None:
        """Free every kernel. The interpreter cannot be used again."""
        nodes, self._nodes = self._nodes, []
        for node in nodes:
            node.kernel.free()
        self._replace_plan([])
        self._state, self._inconsistency = State.UNINVOKABLE, "it has been closed"
