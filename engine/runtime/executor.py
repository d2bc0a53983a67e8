"""`Runtime`, what one session's plans share, and `Plan`, a program that is ready to run."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from ...graph.forking import give_lock
from ...graph.ops.collectives import Broadcast
from ...graph.primitive import Primitive
from ...shape.dtypes import DType
from ...shape.errors import CompileError
from ...shape.spec import Array
from ..fallback import warn_once
from ..plan.program import Program
from .device import Device
from .exchange import Exchange
from .interpreter import Interpreter
from .jit import CompilingDelegate
from .kernel import PrimitiveKernel
from .mpi import OutOfStep, world
from .variables import Cells


class Runtime:
    lock: threading.RLock

    def __init__(self, device: Device, mode: str, half: DType | None = None) -> None:
        self.device = device
        self.half = half  # what mixed precision narrows products to
        self.cells = Cells(device)
        self.delegate = None if mode == "never" else CompilingDelegate(device, mode == "always")
        give_lock(self, "lock", threading.RLock)  # a signal handler may enter during a run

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
                try:
                    lock.acquire()
                except KeyboardInterrupt:  # the caller will release it, so it must be ours by then
                    if not lock._is_owned():
                        lock.acquire()
                    raise

    @contextmanager
    def together(self, program: Program) -> Iterator[None]:
        """Around a run of a program that has collectives."""
        world.agree([f"a run on {self.device.name.partition(':')[0]}", *program.intent])
        try:
            self.device.connect()
            if (root := program.state_root) is not None:
                self.cells.pass_on_restored(lambda values: world.broadcast(values, root))
            yield
        except OutOfStep:
            raise
        except Exception as error:
            world.note_failure(error)
            raise

    def impatient_delegate(self) -> CompilingDelegate | None:
        """A delegate that compiles at once what this session's would compile in the end."""
        try:
            if self.delegate:
                self.device.check_compiler()
                return CompilingDelegate(self.device)
        except CompileError as error:
            if self.delegate and self.delegate.always:
                raise
            warn_once("compile", f"a step runs op by op, because {error}")
        return None

    def load(self, program: Program, interpreter: Interpreter) -> None:
        """Build `program` in an empty interpreter."""
        interpreter.faces_host, interpreter.repeats = program.faces_host, program.repeats
        interpreter.add_tensors(len(program.tensors))
        for index, info in enumerate(program.tensors):
            value = program.cells[index].array if info.is_variable else info.spec.value
            interpreter.define_tensor(
                index, info, None if value is None else self.device.upload(value)
            )
        for number, (action, inputs, outputs, op) in enumerate(program.instructions):
            if isinstance(action, Exchange) and not isinstance(action.collective, Broadcast):
                interpreter.urgent_from = min(interpreter.urgent_from, number)
            if isinstance(action, Primitive):
                interpreter.add_node(inputs, outputs, PrimitiveKernel(action, op, self.device), op)
            else:
                interpreter.add_node(inputs, outputs, action.make_kernel(self), op)
        interpreter.set_inputs(program.inputs)
        interpreter.set_outputs(program.outputs)


class Plan:
    """Runs a program on an interpreter with the device's delegate applied."""

    def __init__(self, program: Program, runtime: Runtime) -> None:
        self._program = program
        self._runtime = runtime
        self.has_collectives = bool(program.intent)
        self._unchecked = program.needs_initialized
        # There is more than one only if a callback lets a second run start during the first.
        self._idle: list[Interpreter] = []

    def interpreter(self) -> Interpreter:
        if not self._idle:
            interpreter = Interpreter(self._runtime.device)
            self._runtime.load(self._program, interpreter)
            if self._runtime.delegate:
                interpreter.modify_graph_with_delegate(self._runtime.delegate, True)
            self._idle.append(interpreter)
        return self._idle[-1]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Call this with the runtime's lock held and its device current."""
        if self._unchecked:
            for cell in self._unchecked:
                cell.check_initialized()
            self._unchecked = []
        if not self._idle:
            self.interpreter()
        interpreter = self._idle.pop()
        try:
            if not self.has_collectives:
                return interpreter.run(inputs)
            with self._runtime.together(self._program):
                return interpreter.run(inputs)
        finally:
            self._idle.append(interpreter)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
