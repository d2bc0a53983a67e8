"""`Segment`: the kernel that stands for a run of claimed nodes, op by op at first, then compiled."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...shape import algebra
from ...shape.errors import CompileError, InvalidArgumentError, OpError
from ...shape.spec import Array, Spec
from ..compiler.jobs import Role
from ..compiler.pipeline import compile_region
from ..compiler.region import Instruction, Region, shape_sources_of
from ..compiler.schedule import Schedule
from ..fallback import warn_once
from .debug_checks import check_compiled
from .delegate import DelegateContext
from .device import Device, Executable, StepFailed
from .exchange import Exchange
from .interpreter import Interpreter, TensorInfo
from .kernel import Kernel, Node, PrimitiveKernel
from .out_of_memory import OutOfMemory
from .partition import Partition
from .variables import Snapshot, Store

if TYPE_CHECKING:
    from .jit import CompilingDelegate

# When to compile is decided by counts and estimates, never by the clock, so runs repeat exactly.
HOT_STREAK = 3  # runs in a row with the same shapes
HOT_RUNS = 32  # runs in all, however many other shapes come between
HOT_ITERATIONS = 64  # inside a loop, where a few repeats do not yet make a run worth waiting for
HEAVY_WORK = 2e10  # arithmetic operations that are worth compiling at once
HEAVY_BYTES = 1 << 30  # and likewise bytes of results
MAX_VARIANTS = 1024
MAX_BYTES = 1 << 60


def shape_sources(nodes: Iterable[Node]) -> set[int]:
    return shape_sources_of([_instruction(node) for node in nodes if node.primitive])


def _instruction(node: Node) -> Instruction:
    assert node.primitive and node.op
    return Instruction(node.primitive, node.inputs, node.outputs, node.op)


@dataclass(eq=False)
class Variant:
    """A segment for one set of input shapes."""

    specs: Sequence[Spec]
    results: Sequence[Spec]
    is_heavy: bool
    runs: int = 0
    executable: Executable | None = None
    checks: Sequence[tuple[int, str]] = ()
    refusal: str | None = None  # why it could not be compiled


class Segment(Kernel):
    owns_results = True
    uses_numpy = False  # its own interpreter sees to that

    def __init__(
        self, delegate: CompilingDelegate, context: DelegateContext, partition: Partition
    ) -> None:
        outer = context.interpreter
        self.nodes = [context.node(index) for index in partition.nodes]
        self._delegate = delegate
        self._partition = partition
        self._instructions = [_instruction(node) for node in self.nodes]
        tensors = [*partition.inputs, *[tensor for node in self.nodes for tensor in node.outputs]]
        self._infos = {tensor: context.tensor(tensor) for tensor in tensors}
        self._inner = _interpreter_of(
            self.nodes, partition.inputs, partition.outputs, self._infos, outer.device
        )
        infos = [context.tensor(index) for index in partition.inputs]
        self._fixed = [n for n, info in enumerate(infos) if info.is_constant or info.is_variable]
        self._varying = sorted(set(range(len(infos))).difference(self._fixed))
        sources = shape_sources_of(self._instructions)
        self._keyed = [
            n
            for n, info in enumerate(infos)
            if partition.inputs[n] in sources and not info.is_constant
        ]
        self._on_host = set(outer.inputs + outer.outputs if outer.faces_host else ())
        self._resident = {partition.inputs[n] for n in self._fixed}
        if outer.device.xp is not delegate.device.xp:
            self._on_host, self._resident = {*partition.inputs, *partition.outputs}, set()
        self._only_moves = all(
            each.primitive.is_view or isinstance(each.primitive, Snapshot | Store)
            for each in self._instructions
        )
        self._unmarked = [
            (position, each.primitive.cell)
            for position, each in enumerate(self._instructions)
            if isinstance(each.primitive, Store)
        ]
        self._variants: OrderedDict[Hashable, Variant] = OrderedDict()
        self._specs: Sequence[Spec] = ()
        self._variant: Variant | None = None  # None: it depends on values that come with each run
        self.last_run: Variant | None = None
        self._streak = 0
        self._least_runs = HOT_ITERATIONS if outer.repeats else 0
        self._is_urgent = max(partition.nodes) >= outer.urgent_from

    def prepare(self, *specs: Spec) -> Sequence[Spec]:
        if self._specs and any(specs[n] is not self._specs[n] for n in self._fixed):
            self.free()  # a constant or a variable has been replaced
        self._specs, self._variant = specs, None
        if any(specs[n].constant is None for n in self._keyed):
            return self._prepare_inner(self._relevant(specs))[0]
        self._variant = self._find(specs)
        return self._variant.results

    def _relevant(self, specs: Sequence[Spec]) -> list[Spec]:
        """Forget the values that variants are not told apart by."""
        kept = list(specs)
        for n in self._varying:
            if n not in self._keyed or kept[n].constant is None:
                kept[n] = kept[n].with_shape(kept[n].shape)
        return kept

    def _prepare_inner(self, specs: Sequence[Spec]) -> tuple[list[Spec], list[Spec]]:
        """The specs of the segment's results, and of all of its tensors."""
        for index, spec in enumerate(specs):
            self._inner.set_input_spec(index, spec)
        self._inner.allocate_tensors()
        prepared = self._inner.prepared_specs()
        return [prepared[index] for index in self._inner.outputs], prepared

    def _find(self, specs: Sequence[Spec]) -> Variant:
        key = (
            *[specs[n].shape for n in self._varying],
            *[specs[n].value.tobytes() for n in self._keyed],
        )
        variant = self._variants.get(key)
        if variant is None:
            specs = self._relevant(specs)
            results, prepared = self._prepare_inner(specs)
            variant = self._variants[key] = Variant(specs, results, self._is_heavy(prepared))
            if len(self._variants) > MAX_VARIANTS:
                self._delegate.unload(self._variants.popitem(last=False)[1])
        self._variants.move_to_end(key)
        return variant

    def _is_heavy(self, specs: Sequence[Spec]) -> bool:
        nbytes = sum([spec.nbytes for spec in specs[len(self._partition.inputs) :]])
        if nbytes < 1 << 20:
            return False
        work = 0
        for node in map(self._inner.node, self._inner.execution_plan):
            operands, results = ([specs[i] for i in side] for side in (node.inputs, node.outputs))
            if node.primitive and all(algebra.is_defined(x.shape) for x in operands + results):
                work += node.primitive.work(operands, results)
        return work >= HEAVY_WORK or nbytes >= HEAVY_BYTES

    def invoke(self, *values: Array) -> Sequence[Array]:
        variant = self._variant or self._find_by_values(values)
        if variant.executable is None and not self._compile_if_hot(variant, values):
            return self._op_by_op(variant, values)
        assert variant.executable
        self.last_run = variant
        self._delegate.touch(variant)
        try:
            is_checked = self._inner.device.check == "compiled"
            results = self._checked(variant, values) if is_checked else variant.executable(values)
        except StepFailed as failure:
            raise self.error(variant, failure, values) from None
        except MemoryError as error:
            raise self._out_of_memory(variant, error) from None
        if self._unmarked:
            self._mark_initialized(len(self._instructions))
        return results

    def _op_by_op(self, variant: Variant, values: Sequence[Array]) -> list[Array]:
        for index, spec in enumerate(variant.specs):
            self._inner.set_input_spec(index, spec)
        return self._inner.run(values)

    def _checked(self, variant: Variant, values: Sequence[Array]) -> list[Array]:
        assert variant.executable
        inputs, outputs = self._partition.inputs, self._partition.outputs
        makers = {y: each.op for each in self._instructions for y in each.outputs}
        stores = {
            inputs.index(x.inputs[0]): x.op
            for x in self._instructions
            if isinstance(x.primitive, Store)
        }
        exact = [n for n, spec in enumerate(variant.specs) if spec.value is not None]
        return check_compiled(
            functools.partial(variant.executable, values),
            functools.partial(self._op_by_op, variant),
            values,
            list(stores),
            exact,
            [*[makers[y] for y in outputs], *stores.values()],
            self._inner.device,
        )

    def _find_by_values(self, values: Sequence[Array]) -> Variant:
        specs = list(self._specs)
        for n in self._keyed:
            specs[n] = Spec.of(self._inner.device.download(values[n]).copy())
        return self._find(specs)

    def _compile_if_hot(self, variant: Variant, values: Sequence[Array]) -> bool:
        variant.runs += 1
        self._streak = self._streak + 1 if variant is self.last_run else 1
        self.last_run = variant
        # The more shapes a segment meets, the likelier a repeat is to be chance.
        recurs = self._streak >= HOT_STREAK or variant.runs >= min(
            2 + len(self._variants), HOT_RUNS
        )
        recurs &= variant.runs >= self._least_runs
        is_worth_it = (recurs or variant.is_heavy or self._is_urgent) and not (
            self._only_moves or variant.refusal
        )
        if not (is_worth_it or self._delegate.always):
            return False
        device = self._delegate.device
        try:
            device.check_compiler()
            if max([0, *[spec.nbytes for spec in variant.results]]) > MAX_BYTES:
                return False  # op by op says so at once
            schedule = self.schedule(variant)
            variant.executable = device.call(device.load, schedule, values)
        except CompileError as error:
            if self._delegate.always:
                raise
            warn_once("compile", f"a step runs op by op, because {error}")
            variant.refusal = str(error)
            return False
        except MemoryError as error:
            raise self._out_of_memory(variant, error) from None
        variant.checks = schedule.checks
        self._delegate.remember(variant, variant.executable.nbytes)
        return True

    def refusal(self, variant: Variant | None) -> str | None:
        """The reason that the segment will not be compiled however hot it gets, if there is one."""
        if self._only_moves and not self._delegate.always:
            return "it only moves data"
        try:
            self._delegate.device.check_compiler()
        except CompileError as error:
            return str(error)
        return variant.refusal if variant else None

    @property
    def variant(self) -> Variant | None:
        return self._variant

    def schedule(self, variant: Variant) -> Schedule:
        inputs, outputs = self._partition.inputs, self._partition.outputs
        specs = dict(zip(inputs, variant.specs, strict=True))
        region = Region(self._instructions, specs, inputs, outputs, self._resident, self._on_host)
        return compile_region(region, self._delegate.device.target)

    def error(self, variant: Variant, failure: StepFailed, values: Sequence[Array]) -> OpError:
        """The error for a failed check. A kernel records only which one it was."""
        position, message = variant.checks[failure.code]
        self._mark_initialized(position)
        nodes = self.nodes[: position + 1]
        if not any(isinstance(node.primitive, Store | Exchange) for node in nodes):
            # Nothing has changed and no other rank is needed, so a replay finds the offending value too.
            replay = _interpreter_of(
                nodes, self._partition.inputs, (), self._infos, self._inner.device
            )
            try:
                replay.run(values)
            except OpError as error:
                return error
        return self._instructions[position].op.error(InvalidArgumentError, message)

    def _out_of_memory(self, variant: Variant, error: MemoryError) -> OutOfMemory:
        schedule, name = self.schedule(variant), self._delegate.device.name
        passed = sum(x.nbytes for x in schedule.buffers if x.role is not Role.RESIDENT)
        problem = f"a compiled step wants {schedule.arena_bytes + passed:,} bytes on {name}"
        return OutOfMemory(f"{problem}: {error}", schedule.array_sizes())

    def _mark_initialized(self, end: int) -> None:
        for position, cell in self._unmarked:
            cell.is_initialized |= position < end
        self._unmarked = [pair for pair in self._unmarked if not pair[1].is_initialized]

    def free(self) -> None:
        while self._variants:
            self._delegate.unload(self._variants.popitem()[1])


def _interpreter_of(
    nodes: Sequence[Node],
    inputs: Sequence[int],
    outputs: Sequence[int],
    infos: Mapping[int, TensorInfo],
    device: Device,
) -> Interpreter:
    """An op-by-op interpreter of just these nodes, with `infos` renumbered from 0."""
    number = {tensor: index for index, tensor in enumerate(infos)}
    inner = Interpreter(device)
    inner.add_tensors(len(infos))
    for index, info in enumerate(infos.values()):
        inner.define_tensor(index, TensorInfo(info.name, info.spec))
    for primitive, reads, writes, op, _ in map(_instruction, nodes):
        inner.add_node(
            [number[t] for t in reads],
            [number[t] for t in writes],
            PrimitiveKernel(primitive, op, device),
            op,
        )
    inner.set_inputs([number[tensor] for tensor in inputs])
    inner.set_outputs([number[tensor] for tensor in outputs])
    return inner
