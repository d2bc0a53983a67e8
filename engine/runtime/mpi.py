"""This process's place in an MPI job, and how the ranks keep in step.

Before they exchange anything, ranks compare a digest of what they are about to do. Leaving and failing
are compared in the same way. So a rank that goes its own way always meets the others, and never leaves
them waiting.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import hashlib
import itertools
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ...graph.ops.collectives import AllReduce, Broadcast, Collective
from ...shape.errors import FailedPreconditionError
from ...shape.extras import require
from ...shape.spec import Array

# What MPICH and Intel MPI, Open MPI, and Slurm's srun call the number of ranks.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_PATIENCE_AFTER_FAILURE = 10  # seconds, for the other ranks to fail too
_EAGER_POLLS = 2000
Signature = Sequence[str]


class OutOfStep(FailedPreconditionError):
    """Every rank raises it at the same point."""


class World:
    """Until `join`, and without a launcher, it is a job of one rank."""

    def __init__(self) -> None:
        self.rank = self.local_rank = 0
        self.size = self.core_sharers = 1
        self.has_joined = False
        self.mpi: Any = None
        self.comm: Any = None
        self._pid = os.getpid()

    def join(self) -> None:
        sizes = [int(x) for name in _SIZE_VARIABLES if (x := os.environ.get(name, "")).isdecimal()]
        is_launched = sizes[0] > 1 if sizes else "PMIX_RANK" in os.environ
        if is_launched and not self.has_joined:
            self.mpi = _wait_for_every_rank_to_call_init()
            if sizes and self.mpi.COMM_WORLD.size != sizes[0]:
                raise RuntimeError(
                    f"{sizes[0]} ranks were launched, but mpi4py sees {self.mpi.COMM_WORLD.size}; "
                    "use the launcher of the MPI that mpi4py loads"
                )
            self._connect()
        self.has_joined = True

    def _connect(self) -> None:
        self.comm, self._pid = self.mpi.COMM_WORLD.Dup(), os.getpid()
        self.rank, self.size = self.comm.rank, self.comm.size
        machine = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.local_rank = machine.rank
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.core_sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
        show = sys.excepthook

        def end_job(*exception: Any) -> None:
            show(*exception)
            if os.getpid() == self._pid:
                self._abort(f"it raised {exception[0].__name__}")

        sys.excepthook = end_job
        atexit.register(self._leave)

    def _abort(self, reason: str) -> NoReturn:
        with contextlib.suppress(OSError, ValueError):
            print(f"headrace: rank {self.rank} ends the job, because {reason}", file=sys.stderr)
            sys.stderr.flush()
            sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops output that it has not yet passed on
        self.mpi.COMM_WORLD.Abort(1)
        os._exit(1)

    def _leave(self) -> None:
        if os.getpid() == self._pid and not self.mpi.Is_finalized():
            try:
                self.agree(["the end of the script"])
            except OutOfStep as error:
                self._abort(str(error))

    def note_failure(self, error: Exception) -> None:
        """A run that has failed on only some ranks leaves them unlike, so the job cannot go on."""
        try:
            self.agree(["a failed run"], _PATIENCE_AFTER_FAILURE)
        except (OutOfStep, TimeoutError):
            traceback.print_exception(error)
            self._abort("a run has failed here, and not on every rank")

    def exchange(self, collective: Collective, x: Array, y: Array) -> None:
        if isinstance(collective, AllReduce):
            self.comm.Allreduce(x, y)
        elif isinstance(collective, Broadcast):
            y[...] = x
            self.comm.Bcast(y.view(np.uint8), collective.root)
        else:
            self.comm.Allgather(x.view(np.uint8), y.view(np.uint8))

    def broadcast(self, value: Any, root: int) -> Any:
        return value if self.comm is None else self.comm.bcast(value, root)

    def agree(self, signature: Signature, patience: float = float("inf")) -> None:
        """Wait for all ranks, and raise OutOfStep unless they all mean to do the same."""
        if self.comm is None:
            return
        if os.getpid() != self._pid:
            raise RuntimeError("a process that was forked from a rank cannot run collectives")
        digest = int.from_bytes(
            hashlib.blake2b("\n".join(signature).encode(), digest_size=7).digest()
        )
        extremes = np.array([digest, -digest], np.int64)
        request = self.comm.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        deadline = time.monotonic() + patience

        def check_time() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        poll(request.Test, check_time)  # MPI's own wait spins, and is deaf to Ctrl-C
        if extremes[0] != -extremes[1]:
            raise OutOfStep(None, None, _difference(self.comm.allgather(list(signature))))


def poll(is_done: Callable[[], bool], check: Callable[[], None]) -> None:
    """Wait, unless `check` raises meanwhile."""
    for polls in itertools.count():
        if is_done():
            return
        check()
        if polls > _EAGER_POLLS:
            time.sleep(1e-4)
        else:
            os.sched_yield()


def _wait_for_every_rank_to_call_init() -> Any:
    """MPICH would wait for ever for a rank that has already died, and holds the GIL meanwhile."""
    seconds = os.environ.get("HEADRACE_START_SECONDS") or "300"
    if not seconds.isdecimal() or not int(seconds):
        raise ValueError(f"HEADRACE_START_SECONDS must be a positive whole number, not {seconds!r}")
    faulthandler.dump_traceback_later(int(seconds), file=2, exit=True)
    try:
        return require("mpi4py.MPI", "mpi", "a job of several ranks")
    finally:
        faulthandler.cancel_dump_traceback_later()


def _difference(signatures: Sequence[Signature]) -> str:
    other = next(rank for rank, signature in enumerate(signatures) if signature != signatures[0])
    pairs = itertools.zip_longest(signatures[0], signatures[other], fillvalue="nothing more")
    first, second = next(pair for pair in pairs if pair[0] != pair[1])
    return f"the ranks differ: rank 0 has {first}, where rank {other} has {second}"


world = World()
