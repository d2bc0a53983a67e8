"""A process that is spoken to in lines, is never waited for past a deadline, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

_LOG_BYTES = 4000


class Child:
    def __init__(self, command: Sequence[str], settings: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._process: Any = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **settings},
            text=True,
            errors="replace",
            process_group=0,
        )
        # When its input closes, which happens even if we are killed, this kills the whole group.
        self._guard = None
        if os.name == "posix":
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", "read line; kill -s KILL 0"],
                stdin=subprocess.PIPE,
                process_group=self._process.pid,
            )
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._log.close()

    def _read(self) -> None:
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("")

    def send(self, line: str) -> None:
        with contextlib.suppress(OSError):  # `receive` tells of its end
            print(line, file=self._process.stdin, flush=True)

    def receive(self, deadline: float) -> str:
        """The next line, or "" once the process has ended. Raises TimeoutError at the deadline."""
        while True:
            with contextlib.suppress(queue.Empty):
                if line := self._lines.get(timeout=min(max(deadline - time.monotonic(), 0), 0.2)):
                    return line
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)  # for its own status
                self.stop()
                return ""
            if time.monotonic() >= deadline:
                self.stop()
                raise TimeoutError
            if self._process.poll() is not None:
                self.stop()  # what it forked may be holding the pipe open

    def stop(self) -> None:
        if self._guard and self._guard.returncode is None:
            self._guard.communicate()
        self._process.kill()
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a stuck driver can outlast a kill
            self._process.wait(1)

    @property
    def status(self) -> int | None:
        status: int | None = self._process.returncode
        return status

    def log(self) -> str:
        """The end of what the process, which has stopped, wrote to standard error."""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        return self._log.read().decode(errors="replace").strip()

    def cause_of_death(self) -> str:
        status = self.status or 0
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        return ": ".join([f"its process ended ({how})", *self.log().splitlines()[-1:]])
