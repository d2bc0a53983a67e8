"""Compiling functions on all cores, in the background. Each is compiled once, whichever step wants it."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import IO, Any, NamedTuple

from . import cache
from .cores import usable_cores

_QUIET_SECONDS, _PROGRESS_SECONDS = 2.0, 1.0
_BATCH_CHARACTERS = 4000  # less source than this is not worth another compiler process
_MOST_CHARACTERS = 120_000
# It ends its process group when its input closes, which happens however this process dies.
_GUARD = ("/bin/sh", "-c", "read line; kill -s TERM 0")


class Compiler(NamedTuple):
    identity: str  # all but the source that decides what a binary holds
    suffixes: tuple[str, str]  # of sources and of binaries
    head: str  # what goes before a batch of functions
    compile: Callable[[str], bytes]


class _Workers:
    """Daemon threads, unlike an executor's, so that a script can end without waiting for them."""

    def __init__(self) -> None:
        self.jobs: dict[tuple[Path, str, str], Future[Path]] = {}  # unfinished, by what they build
        self.guards: set[subprocess.Popen[bytes]] = set()  # each leads a compiler's group
        self.spawning = threading.RLock()  # a fork meanwhile would hold the new process's pipe open
        self._cores = threading.Semaphore(usable_cores())
        self._is_used = False

    def submit(
        self, keys: Sequence[tuple[Path, str, str]], job: Callable[[], Path]
    ) -> Future[Path]:
        future: Future[Path] = Future()
        if not self._is_used and (util := sys.modules.get("multiprocessing.util")):
            util.Finalize(None, self.stop, exitpriority=0)  # its workers run no exit handlers
        self._is_used = True

        def work() -> None:
            with self._cores:
                try:
                    if future.set_running_or_notify_cancel():
                        future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)
                finally:
                    for key in keys:
                        self.jobs.pop(key, None)

        threading.Thread(target=work, name="headrace-compiler", daemon=True).start()
        self.jobs.update(dict.fromkeys(keys, future))
        return future

    def stop(self) -> None:
        running = {future for future in list(self.jobs.values()) if not future.cancel()}
        while wait(running, 0.002).not_done:
            for guard in list(self.guards):
                with contextlib.suppress(OSError):
                    os.killpg(guard.pid, signal.SIGTERM)


_workers = _Workers()


def _start_afresh() -> None:
    global _workers
    for guard in list(_workers.guards):
        assert guard.stdin
        guard.stdin.close()  # or a forked child would keep its parent's compilers alive
    _workers = _Workers()


@atexit.register
def _stop() -> None:
    _workers.stop()
    _start_afresh()  # a later exit handler may run steps


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _workers.spawning.acquire(),
        after_in_parent=lambda: _workers.spawning.release(),
        after_in_child=_start_afresh,
    )


def run(command: Sequence[str], output: IO[bytes]) -> int:
    """Run a compiler in a group of its own, out of reach of a Ctrl-C that the script may handle."""
    status = _run_guarded(command, output)
    # One can still reach it in the instant before it leaves our group.
    return _run_guarded(command, output) if status == -signal.SIGINT else status


def _run_guarded(command: Sequence[str], output: IO[bytes]) -> int:
    workers = _workers
    start: Any = functools.partial(subprocess.Popen, stdout=output, stderr=output)
    with contextlib.ExitStack() as cleanup:
        with workers.spawning:
            guard = start(_GUARD, bufsize=0, stdin=subprocess.PIPE, process_group=0)
            cleanup.callback(workers.guards.discard, guard)
            cleanup.enter_context(guard)  # so an interrupted wait ends the compiler too
            workers.guards.add(guard)
            process = start(command, stdin=subprocess.DEVNULL, process_group=guard.pid)
        status: int = process.wait()
        guard.kill()
        return status


def _batches(functions: Collection[str]) -> list[list[str]]:
    """As many compiler runs as will keep the cores busy."""
    total = sum(map(len, functions))
    count = min(usable_cores(), total // _BATCH_CHARACTERS)
    count = min(max(count, total // _MOST_CHARACTERS, 1), len(functions))
    ordered = sorted(functions, key=len, reverse=True)
    return [ordered[start::count] for start in range(count)]


class Build:
    """It starts on whatever the cache lacks. `functions` may share a binary, and `libraries` may not."""

    def __init__(
        self, compiler: Compiler, functions: Collection[str], libraries: Collection[str] = ()
    ) -> None:
        self._compiler, self._functions, self._libraries = compiler, functions, libraries
        self._start()

    def _start(self) -> None:
        self._workers, compiler, folder = _workers, self._compiler, cache.trusted_directory()
        self._found: dict[str, Path | Future[Path]] = {}
        index = cache.Index(folder, compiler.identity, compiler.suffixes)
        for source in (*self._libraries, *self._functions):
            job = _workers.jobs.get((folder, compiler.identity, source))
            if found := job if job and not job.done() else index.find(source):
                self._found[source] = found

        def submit(sources: list[str], unit: str) -> None:
            keys = [(folder, compiler.identity, source) for source in sources]
            job = _workers.submit(keys, lambda: index.add(sources, unit, compiler.compile(unit)))
            self._found.update(dict.fromkeys(sources, job))

        for source in self._libraries:
            if source not in self._found:
                submit([source], source)
        for batch in _batches([x for x in self._functions if x not in self._found]):
            submit(batch, "\n".join([compiler.head, *batch]))

    @property
    def failure(self) -> BaseException | None:
        """What `wait` will raise, if that is known by now."""
        jobs = {x for x in self._found.values() if isinstance(x, Future)}
        if self._workers is not _workers:
            return None
        errors = [x.exception() for x in jobs if x.done() and not x.cancelled()]
        return next(filter(None, errors), None)

    def wait(self) -> dict[str, Path]:
        """The binary that holds each source."""
        if self._workers is not _workers:  # those are another process's
            self._start()
        paths = self._finish()
        if not all(map(Path.exists, set(paths.values()))):  # the cache was emptied meanwhile
            self._start()
            paths = self._finish()
        return paths

    def _finish(self) -> dict[str, Path]:
        """A long wait is shown on a terminal, in one line that is then erased."""
        jobs, waited, line = {x for x in self._found.values() if isinstance(x, Future)}, 0.0, ""
        try:
            while left := wait(jobs, _PROGRESS_SECONDS).not_done:
                waited += _PROGRESS_SECONDS
                if waited >= _QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
                    done = f"{len(jobs) - len(left)} of {len(jobs)} files"
                    line = f"headrace: compiling kernels, {done} after {waited:.0f} s"
                    print(f"\r{line}", end="", file=sys.stderr, flush=True)
        finally:
            if line:
                print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
        return {x: y.result() if isinstance(y, Future) else y for x, y in self._found.items()}
