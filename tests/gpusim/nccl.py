"""A stand-in for NCCL. Each collective is a task on its stream, and moves its bytes by MPI when it runs."""

import importlib
from types import SimpleNamespace

import numpy as np

from . import streams
from .machine import READ, WRITE, Access, Allocation, Fault, machine

_DTYPES = dict(enumerate(["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]))
_ALONE = SimpleNamespace(size=1, rank=0, allgather=lambda x: [x])


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return b"simulated"


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        self._comm, self._has_run = _ALONE, set()
        if ndev > 1:
            self._comm = importlib.import_module("mpi4py.MPI").COMM_WORLD.Dup()
        # Every collective writes this, so two that are unordered are a race.
        self._turn = Access.of(turn := Allocation(1), WRITE, turn.start, turn.end)
        if (ndev, commId, rank) != (self._comm.size, get_unique_id(), self._comm.rank):
            raise NcclError("invalid argument")

    def _submit(self, name, buffers, count, datatype, stream, move, copies=1):
        stream = streams.stream_of(stream)
        if stream.capture and name not in self._has_run:
            stream.capture.refuse()  # a first call loads code
        self._has_run.add(name)

        def run():
            if len(set(self._comm.allgather((name, count, datatype)))) > 1:
                raise Fault(f"the ranks differ at NCCL's {name}")
            x, reads = machine.view(buffers[0], _DTYPES[datatype], (count,), (1,), READ)
            y, writes = machine.view(buffers[1], _DTYPES[datatype], (count * copies,), (1,), WRITE)
            y[...] = move(self._comm.allgather(x))
            return [reads, writes, self._turn]

        machine.counts["collectives"] += 1
        stream.submit(f"NCCL {name}", machine.keeping_memory(run))
        # A real GPU would get on with it while the host waits for another rank.
        if not stream.capture:
            machine.run_until(stream.queue.clock)

    def check_async_error(self):
        pass

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == 0, "only sums are simulated"
        self._submit("allReduce", (sendbuf, recvbuf), count, datatype, stream, sum)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self._submit(
            "allGather",
            (sendbuf, recvbuf),
            count,
            datatype,
            stream,
            np.concatenate,
            self._comm.size,
        )

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        self._submit(
            "broadcast", (sendbuff, recvbuff), count, datatype, stream, lambda xs: xs[root]
        )


API = {"available": True, **{x.__name__: x for x in (NcclCommunicator, NcclError, get_unique_id)}}
