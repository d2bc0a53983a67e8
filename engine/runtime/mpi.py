"""This process's place in an MPI job, and how the ranks keep in step.

Before they exchange anything, ranks compare a digest of what they are about to do. Leaving and failing
are compared in the same way. So a rank that goes its own way always meets the others, and never leaves
them waiting.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import functools
import hashlib
import itertools
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from os import _exit
from typing import Any, NoReturn

import numpy as np

from ...graph.ops.collectives import AllReduce, Broadcast, Collective
from ...shape.errors import FailedPreconditionError
from ...shape.extras import require
from ...shape.spec import Array
from ..cores import allowed_cores, cpu_quota
from . import launchers

PIECE_BYTES = 1 << 30  # Open MPI counts in an int
_PATIENCE_AFTER_FAILURE = 10  # seconds, for the other ranks to fail too
_EAGER_POLLS = 2000


class Signature:
    """What a rank is about to do."""

    def __init__(self, *lines: str) -> None:
        self.lines = lines

    @functools.cached_property
    def digest(self) -> int:
        return int.from_bytes(
            hashlib.blake2b("\n".join(self.lines).encode(), digest_size=7).digest()
        )


class OutOfStep(FailedPreconditionError):
    """Every rank raises it at the same point."""


class World:
    """Until `join`, and without a launcher, it is a job of one rank."""

    def __init__(self) -> None:
        self.rank = self.local_rank = 0
        self.size = self.core_sharers = self.quota_sharers = 1
        self.has_joined = False
        self.mpi: Any = None
        self.comm: Any = None
        self._pid = os.getpid()
        self._has_left = self._must_finalize = False

    def join(self) -> None:
        if not self.has_joined and launchers.may_have_others():
            self._ask_mpi()
        self.has_joined = True

    def _ask_mpi(self) -> None:
        sign = launchers.sign_of_others()
        try:
            self._start_mpi(f"a job of several ranks{f', as {sign} says this is,' if sign else ''}")
        except (ImportError, RuntimeError):  # the second is mpi4py's, if it finds no library
            if launchers.says_alone():
                return
            raise
        if self.mpi.COMM_WORLD.size > 1:
            self._connect()
        elif sign:
            raise RuntimeError(
                f"{sign} says that several ranks were launched, but mpi4py sees 1; use the launcher "
                "of the MPI that mpi4py loads, or unset the variable to run alone"
            )

    def _start_mpi(self, purpose: str) -> None:
        settings = require("mpi4py", "mpi", purpose).rc
        if "mpi4py.MPI" not in sys.modules:
            # mpi4py would finalize in a forked child too, which hangs there, and cuts the rank off.
            self._must_finalize, settings.finalize = settings.finalize is not False, False
        self.mpi, self._pid = _wait_for_every_rank_to_call_init(purpose), os.getpid()

    def _connect(self) -> None:
        self.comm = self.mpi.COMM_WORLD.Dup()
        self.rank, self.size = self.comm.rank, self.comm.size
        machine = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.local_rank = machine.rank
        cores = allowed_cores()
        self.core_sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
        self.quota_sharers = machine.allgather(cpu_quota()).count(cpu_quota())
        show = sys.excepthook

        def end_job(*exception: Any) -> None:
            show(*exception)
            if not self._is_forked:
                self._abort(f"it raised {exception[0].__name__}")

        def exit_at_once(status: int) -> NoReturn:
            """MPICH would kill the other ranks, and report success."""
            if not status:
                self._leave(_PATIENCE_AFTER_FAILURE)
                if not self._is_forked and not self.mpi.Is_finalized():
                    self.mpi.Finalize()
            _exit(status)

        sys.excepthook, os._exit = end_job, exit_at_once
        atexit.register(self._leave)
        # A script may call MPI.Finalize itself, which begins by deleting these attributes.
        key = self.mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
        self.mpi.COMM_SELF.Set_attr(key, None)

    @property
    def _is_forked(self) -> bool:
        return os.getpid() != self._pid

    def _abort(self, reason: str) -> NoReturn:
        with contextlib.suppress(OSError, ValueError):
            print(f"headrace: rank {self.rank} ends the job, because {reason}", file=sys.stderr)
            sys.stderr.flush()
            sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops output that it has not yet passed on
        self.mpi.COMM_WORLD.Abort(1)
        os._exit(1)

    def _leave(self, patience: float = float("inf")) -> None:
        if not self._is_forked and not self._has_left:
            self._has_left = True
            try:
                self.agree(Signature("the end of the script"), patience)
            except OutOfStep as error:
                self._abort(str(error))
            except TimeoutError:
                self._abort("it has called os._exit(0), and the others have not ended")

    def finalize(self) -> None:
        if self.mpi is None or self.mpi.Is_finalized():
            return
        if not self._is_forked:
            if self._must_finalize:
                self.mpi.Finalize()
        elif sys.modules["mpi4py"].rc.finalize is not False:
            _end_before_mpi4py_finalizes()

    def note_failure(self, error: Exception) -> None:
        """A run that has failed on only some ranks leaves them unlike, so the job cannot go on."""
        if self._is_forked:
            return
        try:
            self.agree(Signature("a failed run"), _PATIENCE_AFTER_FAILURE)
        except (OutOfStep, TimeoutError):
            traceback.print_exception(error)
            self._abort("a run has failed here, and not on every rank")

    def exchange(self, collective: Collective, x: Array, y: Array) -> None:
        if isinstance(collective, AllReduce):
            for ours, total in zip(_pieces(x), _pieces(y), strict=True):
                self.comm.Allreduce(ours, total)
        elif isinstance(collective, Broadcast):
            y[...] = x
            self._spread(y, collective.root)
        elif y.nbytes <= PIECE_BYTES:
            self.comm.Allgather(x.view(np.uint8), y.view(np.uint8))
        else:  # a piece of each row would not be contiguous
            rows = y.reshape(self.size, -1)
            rows[self.rank] = x
            for root, row in enumerate(rows):
                self._spread(row, root)

    def _spread(self, vector: Array, root: int) -> None:
        for piece in _pieces(vector.view(np.uint8)):
            self.comm.Bcast(piece, root)

    def broadcast(self, value: Any, root: int) -> Any:
        return value if self.comm is None else self.comm.bcast(value, root)

    def agree(self, signature: Signature, patience: float = float("inf")) -> None:
        """Wait for all ranks, and raise OutOfStep unless they all mean to do the same."""
        if self.comm is None:
            return
        if self._is_forked:
            raise RuntimeError("a process that was forked from a rank cannot run collectives")
        extremes = np.array([signature.digest, -signature.digest], np.int64)
        request = self.comm.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        deadline = time.monotonic() + patience

        def check_time() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        poll(request.Test, check_time)  # MPI's own wait spins, and is deaf to Ctrl-C
        if extremes[0] != -extremes[1]:
            raise OutOfStep(None, None, _difference(self.comm.allgather(signature.lines)))


def _pieces(vector: Array) -> list[Array]:
    length = max(PIECE_BYTES // vector.itemsize, 1)
    return [vector[start : start + length] for start in range(0, vector.size, length)]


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


def _wait_for_every_rank_to_call_init(purpose: str) -> Any:
    """MPICH would wait for ever for a rank that has already died, and holds the GIL meanwhile."""
    seconds = os.environ.get("HEADRACE_START_SECONDS") or "300"
    if not seconds.isdecimal() or not int(seconds):
        raise ValueError(f"HEADRACE_START_SECONDS must be a positive whole number, not {seconds!r}")
    faulthandler.dump_traceback_later(int(seconds), file=2, exit=True)
    try:
        return require("mpi4py.MPI", "mpi", purpose)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _end_before_mpi4py_finalizes() -> NoReturn:
    """Python does not tell an exit handler the status that `sys.exit` was given."""
    status = int(hasattr(sys, "last_value"))
    with contextlib.suppress(OSError, ValueError):
        print(
            f"headrace: a rank's forked child ends with status {status}, whatever it asked for, since "
            "mpi4py would hang it; call distribute.init() before importing mpi4py.MPI",
            file=sys.stderr,
            flush=True,
        )
        sys.stdout.flush()
    os._exit(status)


def _difference(signatures: Sequence[Sequence[str]]) -> str:
    other = next(rank for rank, signature in enumerate(signatures) if signature != signatures[0])
    pairs = itertools.zip_longest(signatures[0], signatures[other], fillvalue="nothing more")
    first, second = next(pair for pair in pairs if pair[0] != pair[1])
    return f"the ranks differ: rank 0 has {first}, where rank {other} has {second}"


world = World()
atexit.register(world.finalize)  # now, so that it follows the handlers that a script registers
