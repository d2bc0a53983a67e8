"""Collectives on NCCL. A process has one communicator, which all of its sessions share."""

from __future__ import annotations

import ctypes
import importlib
import math
import os
from collections.abc import Sequence
from typing import Any

from ....graph.ops.collectives import AllGather, AllReduce, Broadcast, Collective
from ....shape import dtypes
from ....shape.spec import Spec
from ...runtime.mpi import poll, world
from .base import LibraryCall

_TYPES = {"uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float32": 7, "float64": 8}
_SUM = 0
_communicators: dict[int, Any] = {}  # at most one, by its GPU


class NcclCall(LibraryCall):
    is_collective = True
    workspace_bytes = 0

    def __init__(self, collective: Collective, x: Spec) -> None:
        self._collective, self._x = collective, x
        self.name, self.extents, self.work = (
            f"NCCL {collective.type}",
            (math.prod(x.sizes),),
            x.nbytes,
        )
        self.results = [(collective.infer(x).sizes, x.dtype)]

    def enqueue(self, stream: int, addresses: Sequence[int], workspace: int) -> None:
        """Between the operand and the result may come the last collective's, which it only waits for."""
        (communicator,), x, buffers = (
            _communicators.values(),
            self._x,
            (addresses[0], addresses[-1]),
        )
        if isinstance(self._collective, AllReduce):
            communicator.allReduce(*buffers, self.extents[0], _TYPES[x.dtype.name], _SUM, stream)
        elif isinstance(self._collective, Broadcast):
            communicator.broadcast(
                *buffers, x.nbytes, _TYPES["uint8"], self._collective.root, stream
            )
        else:
            communicator.allGather(*buffers, x.nbytes, _TYPES["uint8"], stream)


def connect(cupy: Any, number: int) -> None:
    """All ranks call this together, each with its GPU current."""
    if number in _communicators:
        _communicators[number].check_async_error()
        return
    if _communicators:
        raise RuntimeError(
            f"this rank's collectives run on cuda:{min(_communicators)}, not cuda:{number}"
        )
    nccl = importlib.import_module("cupy.cuda.nccl")
    if not nccl.available:
        raise ImportError(
            'collectives on GPUs need NCCL; run `pip install "headrace[nccl13]"`, or `nccl12`'
        )
    os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")  # or it would connect during a capture
    key = world.broadcast(nccl.get_unique_id() if world.rank == 0 else None, 0)
    _communicators[number] = communicator = nccl.NcclCommunicator(world.size, key, world.rank)
    # Destroying it hangs while any graph holds its work, and Python exits in no fixed order.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(communicator))
    # A first call loads code, which a capture would refuse.
    x, y, stream = (
        cupy.zeros(1, "float32"),
        cupy.zeros(world.size, "float32"),
        cupy.cuda.get_current_stream(),
    )
    for kind in (AllReduce, AllGather, Broadcast):
        call = NcclCall(kind(world.rank, world.size), Spec(dtypes.float32, (1,)))
        call.enqueue(stream.ptr, [x.data.ptr, y.data.ptr], 0)
    watch(stream)
    stream.synchronize()


def watch(stream: Any) -> None:
    """Call this before any wait for `stream`. A collective whose link has failed would never end."""
    for communicator in _communicators.values():
        poll(lambda: stream.done, communicator.check_async_error)
