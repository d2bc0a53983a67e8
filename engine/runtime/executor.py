"""`Executor`, what one session's plans share, and `Plan`, a program that is ready to run."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections import OrderedDict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from ...graph.evaluation import handles_objects
from ...graph.forking import give_lock
from ...graph.operation import Operation
from ...graph.ops.collectives import Broadcast
from ...graph.ops.effects import PyFunc
from ...graph.ops.host import HostOp
from ...graph.tensor import Tensor
from ...shape.spec import Array, Spec
from ..options import PRECISIONS, Options
from ..plan import cells
from ..plan.control_flow import ControlFlow, Loop
from ..plan.exchange import Exchange
from ..plan.frames import Setting
from ..plan.listing import program_lines
from ..plan.planner import TapeForm, plan_run
from ..plan.program import Instruction, Program
from .callback import CallbackKernel, HostOpKernel
from .control_flow import ControlFlowKernel
from .device import Device
from .dump import Dump
from .interpreter import Interpreter, Invoke
from .jit import CompilingDelegate
from .kernel import ExchangeKernel, Kernel, Node, PrimitiveKernel, StringKernel
from .mpi import OutOfStep, Signature, world
from .resources import Resources, closed_error
from .runner import Runner
from .shortcut import Shortcut, lone_segment
from .tally import OP_BY_OP, Tally
from .tiering import HOT_ITERATIONS, HOT_ITERATIONS_MEANWHILE, Hints, Variant
from .variables import IsInitialized, ReadResizable, StoreKernel, Variables, WriteResizable


class Executor:
    lock: threading.RLock

    def __init__(
        self, device: Device, options: Options, resources: Resources | None = None
    ) -> None:
        """One that runs an input pipeline's functions is given its session's `resources`."""
        self.device, self.options = device, options
        self.resources = resources or self._own_resources()
        self.variables = Variables(device)
        self.loaded: OrderedDict[Variant, int] = OrderedDict()
        give_lock(self, "lock", threading.RLock)  # a signal handler may enter during a run

    def _own_resources(self) -> Resources:
        me, device = weakref.ref(self), self.device

        def read_variable(op: Operation) -> Array:
            if (executor := me()) is None:
                raise closed_error()
            with executor.lock:
                storage = executor.variables[cells.variable_cell(op)]
                storage.check_initialized()
                return np.array(device.call(device.download, storage.array))

        resources = Resources(self.options, read_variable, device.stage)
        weakref.finalize(self, resources.close)  # at exit too, before threads lose their memory
        return resources

    @property
    def is_in_use_here(self) -> bool:
        """Whether this thread holds the lock."""
        return bool(cast(Any, self.lock)._is_owned())

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Let other runs go ahead, such as one that a callback starts."""
        lock: Any = self.lock  # a callback that forks leaves the child another
        is_held = self.is_in_use_here  # an interpreter that has no session takes no lock
        if is_held:
            lock.release()
        try:
            yield
        finally:
            if is_held:
                if lock is not self.lock and not lock._is_owned():
                    lock._at_fork_reinit()  # the thread that took it meanwhile is gone
                try:
                    lock.acquire()
                except KeyboardInterrupt:  # the caller will release it, so it must be ours by then
                    if not lock._is_owned():
                        lock.acquire()
                    raise

    @contextmanager
    def collective_scope(self, program: Program, signature: Signature) -> Iterator[None]:
        """Around a run of a program that has collectives."""
        world.agree(signature)
        try:
            self.device.connect()
            if (root := program.state_root) is not None:
                self.variables.pass_on_restored(lambda values: world.broadcast(values, root))
            yield
        except OutOfStep:
            raise
        except Exception as error:
            world.note_failure(error)
            raise

    def plan(
        self,
        feeds: Sequence[Tensor],
        fetches: Sequence[Tensor | Operation],
        done: Container[Operation] = (),
        on_device: bool = False,
        values: Sequence[Array] | None = None,
        tapes: Mapping[Tensor, TapeForm] = {},
        tally: Tally | None = None,
    ) -> Plan:
        setting = Setting(
            PRECISIONS[self.options.precision], world.rank, world.size, lane=self.options.lane
        )
        program = plan_run(feeds, fetches, setting, done, values, tapes)
        if self.options.dump:
            Dump(self.options.dump, "plan").write("program.txt", program_lines(program))
        return Plan(
            program,
            self,
            Hints(inputs_on_host=True, outputs_on_host=not on_device, tally=tally or Tally()),
        )

    def kernel_for(self, instruction: Instruction, program: Program) -> Kernel:
        primitive, inputs, outputs, op, _ = instruction
        arguments = primitive, op, self.device, self.options.check == "numerics"
        match primitive:
            case cells.Store():
                return StoreKernel(self.variables[primitive.cell], *arguments)
            case cells.IsInitialized():
                return IsInitialized(self.variables[primitive.cell], self.device)
            case cells.ReadResizable():
                return ReadResizable(self.variables[primitive.cell])
            case cells.WriteResizable():
                return WriteResizable(self.variables[primitive.cell])
            case Exchange():
                return ExchangeKernel(*arguments)
            case HostOp():
                return HostOpKernel(self.resources, op, primitive, self.device, self.unlocked)
            case PyFunc():
                return CallbackKernel(op, primitive, self.device, self.unlocked)
            case ControlFlow():
                plans = [Plan(body, self, Hints()) for body in primitive.bodies]
                return ControlFlowKernel(
                    primitive, op, plans, [self.variables[x] for x in primitive.cells], self.device
                )
        if handles_objects(map(program.spec, [*inputs, *outputs])):
            results = [program.spec(y).dtype for y in outputs]
            return StringKernel(results, primitive, op, self.device)
        return PrimitiveKernel(*arguments)

    def load(self, program: Program, interpreter: Interpreter) -> None:
        """Build `program` in an empty interpreter. That takes no device memory until `bind`."""
        interpreter.add_tensors(len(program.tensors))
        for index, info in enumerate(program.tensors):
            interpreter.define_tensor(index, info)
        for instruction in program.instructions:
            kernel = self.kernel_for(instruction, program)
            interpreter.add_node(instruction.inputs, instruction.outputs, kernel, instruction.op)
        interpreter.set_inputs(program.inputs)
        interpreter.set_outputs(program.outputs)

    def bind(self, program: Program, interpreter: Interpreter) -> None:
        # A constant that only the host reads, such as a whole data set, takes no room on the device.
        read: tuple[set[int], set[int]] = set(program.outputs), set()
        for primitive, inputs, *_ in program.instructions:
            read[isinstance(primitive, PyFunc)].update(inputs)
        on_host = read[True] - read[False]
        for index, info in enumerate(program.tensors):
            if info.is_variable:
                interpreter.define_tensor(index, info, self.variables.array(program.cells[index]))
            elif info.is_constant:
                value = info.spec.value
                value = value if index in on_host else self.device.upload(value)
                interpreter.define_tensor(index, info, value)


class Plan:
    """Runs a program on an interpreter with the device's delegate applied.

    Use it with the executor's lock held and its device current.
    """

    def __init__(self, program: Program, executor: Executor, hints: Hints) -> None:
        self.program, self._executor = program, executor
        exchanges = [
            number
            for number, (primitive, *_) in enumerate(program.instructions)
            if isinstance(primitive, Exchange) and not isinstance(primitive.collective, Broadcast)
        ]
        self.hints = dataclasses.replace(hints, eager_from=min(exchanges, default=float("inf")))
        kind = executor.device.name.partition(":")[0]
        self._signature = Signature(f"a run on {kind}", *program.collectives)
        self._refusals: dict[int, str] = {}
        self._stepped = 0
        self._last_variant: Variant | None = None
        self._unbound: Runner | None = None  # one that has only been explained
        # There is more than one only if a callback lets a second run start during the first.
        self._idle: list[Runner] = []

    def _runner(self) -> Runner:
        """One that is not in use."""
        executor = self._executor
        if not self._idle and not self._unbound:
            runner = Runner(executor.device)
            executor.load(self.program, runner)
            self._refusals = dict.fromkeys(runner.execution_plan, "compiling is turned off")
            if executor.options.compile != "never":
                jit = CompilingDelegate(
                    executor.device, executor.options, self.hints, executor.loaded
                )
                self._refusals = jit.refusals(runner)
                for number in runner.execution_plan:
                    if isinstance(kernel := runner.node(number).kernel, ControlFlowKernel):
                        self._pace(kernel, number in self._refusals)
                runner.modify_graph_with_delegate(jit, allow_dynamic_tensors=True)
            self._stepped = len(self.hints.stepped)
            self._unbound = runner
        return self._unbound or self._idle[-1]

    def _pace(self, kernel: ControlFlowKernel, is_refused: bool) -> None:
        """Say how soon its bodies are worth compiling by themselves."""
        least = HOT_ITERATIONS if isinstance(kernel.primitive, Loop) else 0
        least = max(least if is_refused else HOT_ITERATIONS_MEANWHILE, self.hints.least_runs)
        for body in cast(Sequence[Plan], kernel.bodies):
            body.hints = dataclasses.replace(body.hints, least_runs=least, tally=self.hints.tally)

    def is_stale(self) -> bool:
        """Whether a segment has turned out not to compile. If so, the next runner is cut around that."""
        if is_stale := len(self.hints.stepped) > self._stepped:
            self.close()
        return is_stale

    def bind(self) -> None:
        """Have a runner ready, with its variables and constants on the device."""
        if not self._idle:
            runner = self._runner()
            self._executor.bind(self.program, runner)
            for cell in self.program.needs_initialized:
                self._executor.variables[cell].check_initialized()
            self._idle, self._unbound = [runner], None

    def run(self, inputs: Sequence[Array], invoke: Invoke | None = None) -> list[Array]:
        if not self._idle:
            self.bind()
        runner = self._idle.pop()
        if self._refusals:
            self.hints.tally.tier |= OP_BY_OP
        try:
            if not self.program.collectives:
                return runner.run(inputs, invoke)
            with self._executor.collective_scope(self.program, self._signature):
                return runner.run(inputs, invoke)
        finally:
            self._idle.append(runner)
            if self.hints.stepped:
                self.is_stale()

    def run_ahead(self, stacks: Sequence[Array], results: Sequence[Array], steps: range) -> bool:
        """Run all of `steps` in one go, if that can be done. Ranks must meet before each step."""
        runner = self._runner()
        if self.program.collectives or not (segment := lone_segment(runner)):
            return False
        node = runner.node(runner.execution_plan[0])
        fed = dict(zip(runner.inputs, stacks, strict=True))
        fetched = dict(zip(runner.outputs, results, strict=True))
        inputs = [fed[x] if x in fed else runner.value(x) for x in node.inputs]
        return segment.run_ahead(inputs, [fetched[y] for y in node.outputs], steps)

    def shortcut(self) -> Shortcut | None:
        """For runs like the last, if that was one step on code of its own, and the one before too."""
        if self._refusals or self.program.collectives or len(self._idle) != 1:
            return None
        segment = lone_segment(self._idle[0])
        variant = segment.settled_variant if segment else None
        is_repeat, self._last_variant = variant is self._last_variant, variant
        if not (segment and variant and is_repeat):
            return None
        return Shortcut(self.program, self._idle, segment, variant)

    @contextmanager
    def prepared(self, specs: Sequence[Spec]) -> Iterator[list[tuple[Node, str]]]:
        """The nodes, prepared for such inputs, each with why it is not in a segment."""
        runner = self._runner()
        try:
            for index, spec in zip(runner.inputs, specs, strict=True):
                runner.set_input_spec(index, spec)
            runner.allocate_tensors()
            yield [(runner.node(n), self._refusals.get(n, "")) for n in runner.execution_plan]
        finally:
            for index, spec in zip(runner.inputs, specs, strict=True):
                runner.set_input_spec(index, spec.with_shape(None))  # its value will not hold

    def close(self) -> None:
        for runner in filter(None, [self._unbound, *self._idle]):
            runner.close()
        self._unbound, self._idle = None, []
