"""A schedule as the flat list of tasks that runtime.h walks, with jumps for its branches and loops.

Each argument of a task is a slot of the step's table, which holds addresses and numbers alike.
"""

from __future__ import annotations

import enum
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...graph.ir.expr import Source
from ...shape.symbolic import evaluate, is_zero, typical
from ..compiler.schedule import Chain, Launch, Nested, Part, Schedule, Slice
from .functions import Argument, CKernel, Function, useful_threads

_Move = tuple[int, int, int, int, int]


class Order(enum.IntEnum):
    POINT = 0  # in fives: a slot becomes an address, plus an offset, plus a turn times a stride
    START = 1  # turn, turns left, direction, the count's address or 0, and else the count
    NEXT = 2  # end, status or 0, condition or 0, turn, turns left, direction, most turns
    CHOOSE = 3  # end, status or 0, predicate, second body
    JUMP = 4  # target
    CHAIN = 5  # end, turns, its table's start and length, repeats, direction, arrays, their slots
    TOGETHER = 6  # end; the kernels up to there do not depend on one another


class Task(NamedTuple):
    does: CKernel | Order
    slots: Sequence[int]
    amount: int = 0  # the slots that an order points, the work that it covers, or a chain's threads

    def numbers(self, threads: int, sizes: Sequence[int]) -> tuple[int, int, int]:
        """Its `units`, `parts` and `work` in runtime.h, at these values of the symbols."""
        if isinstance(self.does, CKernel):
            units, work = evaluate(self.does.units, sizes), evaluate(self.does.work, sizes)
            return units, min(useful_threads(threads, work), units), work
        if self.does is Order.TOGETHER:
            work = evaluate(self.amount, sizes)
            return self.does, useful_threads(threads, work), work
        return self.does, self.amount, 0

    @property
    def is_shared(self) -> bool:
        """Whether its parts are for threads."""
        return isinstance(self.does, CKernel) or self.does in (Order.CHAIN, Order.TOGETHER)


class Tasks:
    """The table starts with the arrays of `slot_of`, and goes on with `extras`."""

    def __init__(self, schedule: Schedule, kernels: Sequence[CKernel], threads: int) -> None:
        self.slot_of = {x: slot for slot, x in enumerate([*schedule.offsets, *schedule.buffers])}
        self.extras: list[int | Function] = []
        self.tasks: list[Task] = []
        self._kernels: Iterator[CKernel] = iter(kernels)
        self._constants: dict[str, int] = {}  # the slots that nothing writes
        self._threads, self._origin = threads, 0  # where the present table starts in the step's
        self._zero = self._slot(0)
        self._add(schedule.launches, self.slot_of)

    def _slot(self, value: int | Function = 0) -> int:
        self.extras.append(value)
        return len(self.slot_of) + len(self.extras) - 1 - self._origin

    def _argument(self, argument: Argument, slot_of: Mapping[Source, int]) -> int:
        if isinstance(argument, Source):
            return slot_of[argument]
        key = argument.name if isinstance(argument, Function) else str(argument)
        if key not in self._constants:
            self._constants[key] = self._slot(argument)
        return self._constants[key]

    def _land(self, target: int) -> None:
        """Make the jumps to `target` come here."""
        self.extras[target - len(self.slot_of)] = len(self.tasks)

    def _add(self, launches: Sequence[Launch], slot_of: Mapping[Source, int]) -> None:
        for _, group in itertools.groupby(launches, lambda launch: launch.clock):
            launch, *others = group
            if routine := launch.nested:
                self._add_nested(routine, [(slot_of[x], at) for x, at in launch.nested_arguments])
            elif chain := launch.chain:
                self._add_chain(chain, [slot_of[x] for x in launch.arrays], launch.arrays)
            else:
                self._add_kernels(list(itertools.islice(self._kernels, 1 + len(others))), slot_of)

    def _add_kernels(self, kernels: Sequence[CKernel], slot_of: Mapping[Source, int]) -> None:
        if len(kernels) > 1:
            end = self._slot(len(self.tasks) + 1 + len(kernels))
            self.tasks.append(Task(Order.TOGETHER, [end], sum(x.work for x in kernels)))
        for kernel in kernels:
            self.tasks.append(Task(kernel, [self._argument(x, slot_of) for x in kernel.arguments]))

    def _add_chain(self, chain: Chain, slots: Sequence[int], arrays: Sequence[Source]) -> None:
        """Each thread has a table, which starts with the turn, the row, the thread's arena and `arrays`."""
        head = [self._slot() for _ in range(4)]
        times, reverse = chain.repeats or (1, False)
        rest = [self._slot(x) for x in (times, -1 if reverse else 1, len(slots))]
        order = Task(Order.CHAIN, [*head, *rest, *slots])
        self.tasks.append(order._replace(amount=min(self._threads, chain.turns)))
        constants, self._constants = self._constants, {}
        self._origin = start = len(self.slot_of) + len(self.extras)
        turn, row, arena = self._slot(), self._slot(), self._slot()
        slot_of = {x: self._slot() for x in arrays}
        moves: list[_Move] = []

        def moved(base: int, offset: int, count: int, stride: int) -> int:
            offset, stride = (self._argument(number, {}) for number in (offset, stride))
            moves.append((self._slot(), base, offset, count, stride))
            return moves[-1][0]

        for x in filter(chain.row_stride, arrays):
            slot_of[x] = moved(slot_of[x], 0, row, x.nbytes)
        for x in dict.fromkeys(x for nest in chain.nests for x in nest.arrays):
            if isinstance(x, Slice):
                slot_of[x] = moved(slot_of[x.whole], 0, turn, x.stride * x.dtype.size)
            elif x not in slot_of:
                slot_of[x] = moved(arena, chain.body.offsets[x], turn, 0)
        self._point(moves)
        self._add(chain.body.launches, slot_of)
        self._origin, self._constants = 0, constants
        length = len(self.slot_of) + len(self.extras) - start
        for slot, value in zip(head, (len(self.tasks), chain.turns, start, length), strict=True):
            self.extras[slot - len(self.slot_of)] = value

    def _point(self, moves: Sequence[_Move]) -> None:
        if moves:
            self.tasks.append(
                Task(Order.POINT, [slot for move in moves for slot in move], len(moves))
            )

    def _add_nested(self, routine: Nested, arguments: Sequence[tuple[int, int]]) -> None:
        zero, turn, left, end = self._zero, self._slot(), self._slot(), self._slot()
        fixed: list[_Move] = []
        rows: list[_Move] = []

        def pointer(argument: int | None, offset: int = 0, stride: int = 0) -> int:
            if argument is None:
                return zero
            base, start = arguments[argument]
            if is_zero(start + offset) and is_zero(stride):
                return base
            move = self._slot(), base, self._slot(start + offset), turn, self._slot(stride)
            (fixed if is_zero(stride) else rows).append(move)
            return move[0]

        def slots(part: Part) -> dict[Source, int]:
            return {x: pointer(*place) for x, place in part.places.items()}

        enter, *bodies = [(part.schedule.launches, slots(part)) for part in routine.parts]
        control, status = pointer(routine.control), pointer(routine.status)
        self._point(fixed)
        self._add(*enter)
        if not routine.is_loop:
            second = self._slot()
            self.tasks.append(Task(Order.CHOOSE, [end, status, control, second]))
            self._add(*bodies[0])
            self.tasks.append(Task(Order.JUMP, [end]))
            self._land(second)
            self._add(*bodies[1])
        elif bodies:
            count, flag = (control, zero) if routine.is_counted else (zero, control)
            direction, top = self._slot(-1 if routine.reverse else 1), self._slot()
            known = zero if routine.count is None else self._slot(routine.count)
            most = self._slot(sys.maxsize if routine.most_turns is None else routine.most_turns)
            self.tasks.append(Task(Order.START, [turn, left, direction, count, known]))
            self._land(top)
            self.tasks.append(Task(Order.NEXT, [end, status, flag, turn, left, direction, most]))
            self._point(rows)
            self._add(*bodies[0])
            work = sum(typical(launch.nests[0].work) for launch in bodies[0][0])
            self.tasks.append(Task(Order.JUMP, [top], 100 + work))
        self._land(end)
