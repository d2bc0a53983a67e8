"""`Interpreter`: numbered tensors and nodes, run in plan order. Every session runs on it."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...graph.operation import Operation
from ...shape import algebra, dtypes
from ...shape.spec import Array, Spec
from .delegate import ApplicationError, Delegate, DelegateContext, DelegateError, InterpreterError
from .device import Device
from .kernel import Kernel, Node, PrimitiveKernel
from .partition import Partition


class State(enum.Enum):
    UNINVOKABLE = enum.auto()
    INVOKABLE = enum.auto()
    INVOKABLE_AND_IMMUTABLE = enum.auto()


_UNINVOKABLE = (
    State.UNINVOKABLE
)  # looking a member up on its enum is slow for the path of every run


@dataclass(frozen=True)
class TensorInfo:
    """A tensor as it was declared. A constant's spec holds its value."""

    name: str
    spec: Spec
    is_variable: bool = False

    @property
    def is_constant(self) -> bool:
        return self.spec.value is not None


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
    """Prepares nodes for the current shapes, runs them, and lets delegates replace them.

    A value is held by reference and dropped after its last use.
    """

    preserves_all_tensors = False
    num_threads: int | None = None
    faces_host = False  # its inputs come from the host, and its outputs go there
    repeats = False  # it runs inside a loop
    # Nodes from this one on compile at once: after a collective, all ranks must round alike.
    urgent_from: float = float("inf")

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
        self._delegate_of: dict[int, Delegate] = {}  # by node
        self._undelegated: tuple[int, list[int]] | None = None  # the node count and the plan
        self._steps: list[Step] | None = None
        self._prepared = 0
        self._owned: list[tuple[int, bool]] = []  # each output, and whether it needs no copy
        self._transient: list[int] = []  # the tensors that `run` lets go of when it returns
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
        self._nodes.append(Node(kernel, tuple(inputs), tuple(outputs), op))
        self._plan.append(len(self._nodes) - 1)
        if self._undelegated:
            self._undelegated[1].append(len(self._nodes) - 1)
        return len(self._nodes) - 1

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
                self._index_plan()
            self._prepare_from(0)
            self._state = State.INVOKABLE

    def _index_plan(self) -> None:
        steps = [Step(index, self._nodes[index]) for index in self._plan]
        producers = {tensor: step for step in steps for tensor in step.node.outputs}
        last = {t: step for step in steps for t in (*step.node.inputs, *step.node.outputs)}
        for tensor in producers.keys() - self._outputs:
            last[tensor].last_uses.append(tensor)
        self._transient = [*self._inputs, *producers.keys() & self._outputs]
        self._owned = []
        for tensor in self._outputs:  # popped, since only one holder can own a repeated output
            producer = producers.pop(tensor, None)
            self._owned.append((tensor, producer is not None and producer.node.kernel.owns_results))
        self._uses_numpy = any(step.node.kernel.uses_numpy for step in steps)
        self._steps = steps  # last, so that after Ctrl-C it is all done again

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
        if self._state is _UNINVOKABLE:
            raise InterpreterError(self._inconsistency or "call allocate_tensors() before invoke()")
        if self._uses_numpy:
            with np.errstate(all="ignore"):
                self._run_steps()
        else:
            self._run_steps()

    def _run_steps(self) -> None:
        for position, step in enumerate(self._steps or ()):
            if position >= self._prepared:
                self._prepare_from(position)
            self._execute(step)
            for index in step.dynamic:
                spec, shape = self._specs[index], self._values[index].shape
                if shape != spec.shape or spec.value is not None:
                    self._specs[index], self._prepared = spec.with_shape(shape), position + 1
            if step.last_uses:
                self._release(step)

    def _execute(self, step: Step) -> None:
        values, node = self._values, step.node
        results = node.kernel.invoke(*step.gather(values))
        for position, index in enumerate(node.outputs):
            values[index] = results[position]

    def _release(self, step: Step) -> None:
        for index in step.last_uses:
            self._values[index] = None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Resize, allocate and invoke as needed. The results belong to the caller."""
        values, specs = self._values, self._specs
        try:
            for position, index in enumerate(self._inputs):
                value = values[index] = inputs[position]
                if value.shape != specs[index].shape:
                    self.set_input_spec(index, specs[index].with_shape(value.shape))
            if self._state is _UNINVOKABLE:
                self.allocate_tensors()
            self.invoke()
            results = []
            for index, is_owned in self._owned:
                results.append(values[index] if is_owned else values[index].copy())
        except BaseException:
            for step in self._steps or ():
                self._release(step)
            raise
        finally:
            for index in self._transient:
                values[index] = None
        return results

    # Delegates

    def modify_graph_with_delegate(
        self, delegate: Delegate, allow_dynamic_tensors: bool = False
    ) -> None:
        """Let `delegate` replace nodes.

        Without `allow_dynamic_tensors` every shape must be known, and from then on nothing can
        change. If the delegate fails, all delegates are removed and `DelegateError` is raised.
        """
        if not isinstance(delegate, Delegate):
            raise TypeError(f"expected a Delegate, but got {delegate!r}")
        freezes = not allow_dynamic_tensors or self._state is State.INVOKABLE_AND_IMMUTABLE
        if freezes:
            self.allocate_tensors()
            if self._dynamic_node():
                raise ApplicationError(
                    f"'{self._dynamic_node()}' has an output whose shape is known only when it runs; "
                    "pass allow_dynamic_tensors=True if the delegate can handle that"
                )
        allocates = self._state is not State.UNINVOKABLE
        self._undelegated = self._undelegated or (len(self._nodes), list(self._plan))
        context = DelegateContext(self, delegate)
        try:
            try:
                delegate.prepare(context)
            finally:
                context.close()
            if allocates:
                self._reallocate()
            if freezes and self._dynamic_node():
                raise InterpreterError(f"'{self._dynamic_node()}' has a dynamic output")
        except Exception as error:
            self.remove_delegates()
            self._recover()
            name = type(delegate).__name__
            raise DelegateError(f"{name} failed, so all delegates were removed: {error}") from error
        if freezes:
            self._state = State.INVOKABLE_AND_IMMUTABLE

    def _reallocate(self) -> None:
        """After a change of delegates, which is no reason to disturb any tensor's contents."""
        self._state = State.UNINVOKABLE
        Interpreter.allocate_tensors(self)

    def _recover(self) -> None:
        if all(algebra.is_defined(self._specs[index].shape) for index in self._inputs):
            self.allocate_tensors()

    def _dynamic_node(self) -> str | None:
        return next((step.node.name for step in self._steps or () if step.dynamic), None)

    def _add_delegate_node(self, delegate: Delegate, kernel: Kernel, partition: Partition) -> int:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"a delegate must replace nodes with a Kernel, but gave {kernel!r}")
        kernel.has_effects |= any(self._nodes[i].kernel.has_effects for i in partition.nodes)
        self._nodes.append(Node(kernel, partition.inputs, partition.outputs))
        self._delegate_of[len(self._nodes) - 1] = delegate
        return len(self._nodes) - 1

    def _replace_plan(self, plan: Sequence[int]) -> None:
        self._plan, self._steps = list(plan), None

    def remove_delegates(self) -> None:
        """Free every delegate's kernels and go back to the original plan, which can be edited."""
        if self._undelegated is None:
            return
        was_allocated = self._state is not State.UNINVOKABLE
        for index in self._delegate_of:
            self._nodes[index].kernel.free()
            self._nodes[index] = Node(
                Kernel(), (), ()
            )  # it keeps its number if later nodes were added
        count, plan = self._undelegated
        del self._nodes[max([count, *[index + 1 for index in plan]]) :]
        self._delegate_of, self._undelegated, self._state = {}, None, State.UNINVOKABLE
        self._replace_plan(plan)
        if was_allocated:
            self._reallocate()

    def close(self) -> None:
        """Free every kernel. The interpreter cannot be used again."""
        nodes, self._nodes = self._nodes, []
        for node in nodes:
            node.kernel.free()
        self._replace_plan([])
        self._state, self._inconsistency = State.UNINVOKABLE, "it has been closed"
