"""Stand-ins for CuPy's streams, events, graphs and runtime calls."""

import ctypes
import itertools
import threading
import weakref
from typing import NamedTuple

from .machine import READ, WRITE, Access, Allocation, Fault, Queue, machine, merged


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class _Local(threading.local):
    def __init__(self):
        self.streams = []
        self.capture = None  # one that forbids this thread to allocate


_local = _Local()
_streams = weakref.WeakValueDictionary()
_pinned = weakref.WeakValueDictionary()
_handles = itertools.count(1)


class Node(NamedTuple):
    name: str
    run: object
    stream: int
    ancestors: int  # a bit for each earlier node


class _Capture:
    def __init__(self, origin):
        self.origin = origin
        self.streams = [origin]
        self.nodes = []
        self.is_invalid = False

    def refuse(self):
        self.is_invalid = True
        raise CUDARuntimeError(900)


def current_stream():
    return _local.streams[-1] if _local.streams else _null_stream


def stream_of(handle):
    return _streams[handle]


def check_may_allocate():
    if _local.capture:
        _local.capture.refuse()


class Stream:
    """Every stream is taken to be non-blocking: nothing orders it with the null stream."""

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else next(_handles)
        self.queue = Queue()
        self.capture = None
        self._reached = 0  # in a capture: the nodes that new work here follows
        _streams[self.ptr] = self

    def __enter__(self):
        _local.streams.append(self)
        return self

    def __exit__(self, *args):
        _local.streams.pop()

    def submit(self, name, run):
        if self.capture is None:
            machine.enqueue(self.queue, name, run)
        elif self.capture.is_invalid:
            raise CUDARuntimeError(901)
        else:
            self.capture.nodes.append(Node(name, run, self.ptr, self._reached))
            self._reached |= 1 << (len(self.capture.nodes) - 1)

    def synchronize(self):
        if self.capture:
            self.capture.refuse()
        machine.synchronize(self.queue.clock)

    @property
    def done(self):
        """Work that is pending runs only once it has been asked about."""
        was_done = not self.queue.pending
        machine.run_until(self.queue.clock)
        return was_done

    def record(self, event=None):
        event = event or Event()
        event.capture, event.reached, event.clock = self.capture, self._reached, self.queue.clock
        return event

    def wait_event(self, event):
        if event.capture is None and self.capture is None:
            self.queue.clock = merged(self.queue.clock, event.clock)
            return
        if (
            event.capture is None
            or not event.capture.streams
            or self.capture not in (None, event.capture)
        ):
            (self.capture or event.capture).refuse()
        if self.capture is None:
            self.capture, self._reached = event.capture, 0
            self.capture.streams.append(self)
        self._reached |= event.reached

    def begin_capture(self, mode=None):
        if not self.ptr or self.capture:
            raise CUDARuntimeError(900)
        self.capture, self._reached = _Capture(self), 0
        if mode in (0, 1):
            _local.capture = self.capture

    def end_capture(self):
        capture = self.capture
        if capture is None or capture.origin is not self:
            raise CUDARuntimeError(903)
        _local.capture = None
        while capture.streams:
            capture.streams.pop().capture = None
        if capture.is_invalid:
            raise CUDARuntimeError(901)
        if self._reached != (1 << len(capture.nodes)) - 1:
            raise CUDARuntimeError(904)
        return Graph(capture.nodes)


_null_stream = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.capture, self.reached, self.clock = None, 0, {}

    def synchronize(self):
        machine.synchronize(self.clock)


class Graph:
    """Like a real one, it keeps no array alive, and only its edges order its nodes."""

    def __init__(self, nodes):
        self.nodes = nodes

    def launch(self, stream=None):
        machine.counts["graph launches"] += 1
        machine.last_graph = self.nodes
        stream = stream or current_stream()
        stream.submit("a graph", machine.keeping_memory(self._replay))
        if any(node.name.startswith("NCCL") for node in self.nodes):  # another rank may be waiting
            machine.run_until(stream.queue.clock)

    def _replay(self):
        waiting, done, accesses = dict(enumerate(self.nodes)), 0, {}
        while waiting:
            number = machine.random.choice(
                [n for n, x in waiting.items() if not x.ancestors & ~done]
            )
            node = waiting.pop(number)
            mine = node.run()
            for other, theirs in accesses.items():
                if not node.ancestors >> other & 1 and any(
                    a.conflicts_with(b) for a in mine for b in theirs
                ):
                    raise Fault(f"race between {self.nodes[other].name} and {node.name} in a graph")
            accesses[number] = mine
            done |= 1 << number
        return [access for group in accesses.values() for access in group]


class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        if device:
            raise CUDARuntimeError(101)

    @property
    def attributes(self):
        clocks = {"ClockRate": 1_980_000, "MemoryClockRate": 2_619_000}
        return {"MultiProcessorCount": 132, "GlobalMemoryBusWidth": 5120, **clocks}

    def __enter__(self):
        return self

    def __exit__(self, *args):
        pass


def get_elapsed_time(start_event, end_event):
    if start_event.capture or not (start_event.clock and end_event.clock):
        raise CUDARuntimeError(400)
    return 0.0  # simulated runs say nothing about speed


class PinnedMemory:
    def __init__(self, size):
        check_may_allocate()
        allocation = Allocation(size, is_pinned=True)  # which kernels can reach too
        machine.publish(allocation)
        allocation.bytes[...] = 0x7F
        self.block = (ctypes.c_uint8 * size).from_address(allocation.start)
        self.block.allocation = _pinned[allocation.start] = allocation


def PinnedMemoryPointer(mem, offset):
    assert offset == 0, "only whole blocks are simulated"
    return mem.block


def memcpyAsync(dst, src, size, kind, stream):
    def side(address, on_device, access):
        if on_device:
            allocation = machine.find(address)
            if allocation.is_pinned:
                raise Fault("a copy takes host memory for the device's")
            if address + size > allocation.end:
                raise Fault("a copy runs past the end of its allocation")
            return [Access.of(allocation, access, address, address + size)]
        if not any(x.start <= address <= x.end - size for x in list(_pinned.values())):
            raise Fault("an asynchronous copy needs live, pinned host memory")
        return []

    def run():
        accesses = side(src, kind in (2, 3), READ) + side(dst, kind in (1, 3), WRITE)
        ctypes.memmove(dst, src, size)
        return accesses

    machine.counts["copies"] += 1
    _streams[stream].submit("a copy", run)


def getDeviceCount():
    return 1


def getDeviceProperties(device):
    return {"name": b"simulated GPU"}


def driverGetVersion():
    return 13000


RUNTIME = {
    "streamCaptureModeThreadLocal": 1,
    **{
        member.__name__: member
        for member in (
            CUDARuntimeError,
            memcpyAsync,
            getDeviceCount,
            getDeviceProperties,
            driverGetVersion,
        )
    },
}
