"""The simulated device: its memory, its queues of work, and the check for races between them."""

import bisect
import ctypes
import itertools
import os
import random
import threading
import weakref
from collections import Counter, deque
from typing import NamedTuple

import numpy as np

READ, WRITE, ATOMIC = 0, 1, 2
GUARD_BYTES = 256


class Fault(BaseException):
    """Undefined behaviour on a real GPU. It is no `Exception`, so that no fallback can hide it."""


def _poison(owner, address):
    """Tell AddressSanitizer of a guard zone, for as long as its allocation lives."""
    runtime, zone = ctypes.CDLL(None), (ctypes.c_void_p(address), ctypes.c_size_t(GUARD_BYTES // 2))
    runtime["__asan_poison_memory_region"](*zone)
    weakref.finalize(owner, runtime["__asan_unpoison_memory_region"], *zone)


class Allocation:
    """Device memory. `bytes` is its backing store, which only the simulator may look at."""

    def __init__(self, nbytes, is_pinned=False):
        self.is_pinned, counted = is_pinned, 0 if is_pinned else nbytes
        if machine.used_bytes + counted > machine.capacity:
            raise MemoryError(f"Out of memory allocating {nbytes:,} bytes")
        machine.used_bytes += counted
        weakref.finalize(self, machine.release, counted)
        # 0x7fff is a NaN in every float type.
        block = np.full(nbytes // 2 + 2 * GUARD_BYTES, 0x7FFF, np.uint16).view(np.uint8)
        start = GUARD_BYTES + -block.ctypes.data % 256
        self.bytes = block[start : start + nbytes]
        self.start = self.bytes.ctypes.data
        if os.environ.get("GPUSIM_SANITIZE"):
            _poison(self, self.start - GUARD_BYTES // 2)
            _poison(self, self.start + nbytes)
        self.end = self.start + nbytes
        self.shadow = None
        self.history = {}  # by queue: (sequence number, name, access) of work not known to be over
        machine.counts["allocations"] += 1


class Access(NamedTuple):
    allocation: Allocation
    kind: int
    spans: np.ndarray  # sorted rows of (begin, end)

    @staticmethod
    def of(allocation, kind, begin, end):
        return Access(allocation, kind, np.array([[begin, end]]) - allocation.start)

    def conflicts_with(self, other):
        if self.allocation is not other.allocation or self.kind == other.kind != WRITE:
            return False
        first = np.searchsorted(other.spans[:, 1], self.spans[:, 0], side="right")
        last = np.searchsorted(other.spans[:, 0], self.spans[:, 1], side="left")
        return bool((first < last).any())


class Task(NamedTuple):
    name: str
    run: object  # returns its accesses
    clock: dict  # by queue: the last task that has finished when this one has, itself included


class Queue:
    def __init__(self):
        self.number = next(machine.queue_numbers)
        self.pending = deque()
        self.clock = {}


def merged(a, b):
    return {key: max(a.get(key, 0), b.get(key, 0)) for key in a.keys() | b.keys()}


class Machine:
    def __init__(self):
        self.lock = threading.RLock()
        self.random = random.Random(int(os.environ.get("GPUSIM_SEED", "0")))
        self.counts = Counter()
        self.used_bytes, self.capacity = 0, 16 << 30
        self.last_graph = None
        self.queue_numbers = itertools.count()
        self._busy = {}  # the queues that have work pending, by number
        self._host = {}  # the work that the host has waited for and that is not yet forgotten
        self._addresses = []
        self._known = {}

    def release(self, nbytes):
        self.used_bytes -= nbytes

    def view(self, address, dtype, shape, strides, kind):
        """The elements that a library is told are at an address, and its access to them."""
        allocation, itemsize = self.find(address), np.dtype(dtype).itemsize
        steps = [stride * itemsize for stride in strides]
        try:
            view = np.ndarray(shape, dtype, allocation.bytes, address - allocation.start, steps)
        except ValueError:
            raise Fault("a library's operand runs past the end of its allocation") from None
        return view, Access.of(allocation, kind, *np.lib.array_utils.byte_bounds(view))

    def publish(self, allocation):
        """Let an address within this allocation be looked up for as long as it lives."""
        with self.lock:
            known = self._known.get(allocation.start)
            if known is None:
                bisect.insort(self._addresses, allocation.start)
            if known is None or known() is not allocation:
                self._known[allocation.start] = weakref.ref(allocation)

    def keeping_memory(self, run):
        """CuPy's pool reuses freed memory only behind its stream's work, so work can outlive an array."""
        alive = [known() for known in self._known.values()]
        return lambda: (run(), alive)[0]

    def find(self, address):
        position = bisect.bisect(self._addresses, address)
        while position:
            position -= 1
            allocation = self._known[self._addresses[position]]()
            if allocation is None:
                del self._known[self._addresses.pop(position)]
            elif address < allocation.end:
                return allocation
            else:
                break
        raise Fault(f"{address:#x} is not in any live device allocation")

    def enqueue(self, queue, name, run):
        with self.lock:
            waits = {key: n for key, n in queue.clock.items() if n > self._host.get(key, 0)}
            queue.clock = {**waits, queue.number: queue.clock.get(queue.number, 0) + 1}
            queue.pending.append(Task(name, run, queue.clock))
            self._busy[queue.number] = queue

    def _is_done(self, number, sequence):
        queue = self._busy.get(number)
        return queue is None or queue.pending[0].clock[number] > sequence

    def run_until(self, clock):
        """Run whatever events allow, in random order, until the work in `clock` is done."""
        with self.lock:
            while not all(self._is_done(*pair) for pair in clock.items()):
                ready = [
                    queue
                    for number, queue in self._busy.items()
                    if all(
                        self._is_done(*p) for p in queue.pending[0].clock.items() if p[0] != number
                    )
                ]
                queue = self.random.choice(ready)
                task = queue.pending.popleft()
                if not queue.pending:
                    del self._busy[queue.number]
                self._check(queue.number, task, task.run())

    def _check(self, number, task, accesses):
        for access in accesses:
            history = access.allocation.history
            for other, entries in list(history.items()):
                if entries[-1][0] <= self._host.get(other, 0):
                    del history[other]
                elif other != number:
                    ordered = max(task.clock.get(other, 0), self._host.get(other, 0))
                    for sequence, name, kind, spans in entries:
                        if sequence > ordered and access.conflicts_with(
                            Access(access.allocation, kind, spans)
                        ):
                            raise Fault(f"race between {name} and {task.name} on different streams")
        for allocation, kind, spans in accesses:
            allocation.history.setdefault(number, []).append(
                (task.clock[number], task.name, kind, spans)
            )

    def synchronize(self, clock):
        with self.lock:
            self.run_until(clock)
            for number, sequence in clock.items():
                self._host[number] = max(self._host.get(number, 0), sequence)

    def finish(self):
        """Run all pending work, so that its faults show."""
        for queue in list(self._busy.values()):
            self.synchronize(queue.clock)


machine = Machine()
