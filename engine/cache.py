"""The disk cache of compiled kernels, keyed by content. Each binary lies beside its source."""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from .fallback import warn_once

MAX_BYTES = 1 << 30
_QUIET_SECONDS, _PROGRESS_SECONDS = 2.0, 1.0
_BATCH_CHARACTERS = 6000  # less source than this is not worth another compiler process
_ENTRY = re.compile(
    r"[0-9a-f]{32}\.\w+|\.headrace-\w+"
)  # the second is left by a writer that was killed


def digest(*parts: str | bytes) -> str:
    encoded = [part.encode() if isinstance(part, str) else part for part in parts]
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()[:32]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "headrace"
    return Path(
        os.path.abspath(os.path.expanduser(os.environ.get("HEADRACE_CACHE_DIR") or default))
    )


def is_private(folder: Path) -> bool:
    """What is in the cache gets run, so nobody but this user and root may be able to put it there."""
    try:
        status = folder.stat()
    except OSError:
        return True  # it will be made private, or else writing to it will fail
    if os.name != "posix":
        return True
    is_own_group = status.st_gid == status.st_uid  # as many systems give each user
    others = stat.S_IWOTH | (0 if is_own_group else stat.S_IWGRP)
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & others


@functools.cache
def _private_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="headrace-")


def build(
    source: str, toolchain: str, suffixes: tuple[str, str], compile: Callable[[str], bytes]
) -> Path:
    """The path of the binary for `source`. `toolchain` is all else that decides its contents."""
    names = [digest(toolchain, source) + suffix for suffix in suffixes]
    folder = directory()
    if not is_private(folder):
        warn_once("cache", f"other users can write to {folder}, so kernels are not cached there")
        folder = Path(_private_directory().name)
    if _is_whole(folder / names[0], folder / names[1]):
        return folder / names[1]
    binary = compile(source)
    # The source's first line vouches for the binary, so a truncated one is never loaded.
    files = {names[1]: binary, names[0]: f"// {digest(binary)}\n{source}".encode()}
    try:
        _publish(folder, files)
    except OSError as error:
        warn_once(
            "cache", f"cannot cache kernels in {folder} ({error}); they last for this process"
        )
        folder = Path(_private_directory().name)
        _publish(folder, files)
    return folder / names[1]


def _is_whole(source: Path, binary: Path) -> bool:
    try:
        with source.open("rb") as file:
            if file.readline() != f"// {digest(binary.read_bytes())}\n".encode():
                return False
    except OSError:
        return False
    with contextlib.suppress(OSError):
        os.utime(binary)  # eviction goes by last use
        os.utime(source)
    return True


_unchecked_bytes: dict[Path, int] = {}


def _publish(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    written = _unchecked_bytes.get(folder, MAX_BYTES) + sum(map(len, files.values()))
    if written > MAX_BYTES // 16:
        _evict(folder)
        written = 0
    _unchecked_bytes[folder] = written
    for name, content in files.items():
        handle, temporary = tempfile.mkstemp(dir=folder, prefix=".headrace-")
        try:
            with open(handle, "wb") as file:
                file.write(content)
            os.replace(temporary, folder / name)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _evict(folder: Path) -> None:
    entries = []
    for path in folder.iterdir():
        if _ENTRY.fullmatch(path.name):  # the folder may hold files that are not ours
            with contextlib.suppress(OSError):
                entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def batches(sources: Collection[str]) -> list[list[str]]:
    """Share out the sources of functions among as many compiler runs as will keep the cores busy."""
    total = sum(map(len, sources))
    count = max(
        min(usable_cores(), total // _BATCH_CHARACTERS), total // (20 * _BATCH_CHARACTERS), 1
    )
    ordered = sorted(sources, key=len, reverse=True)
    return [ordered[start::count] for start in range(min(count, len(ordered)))]


def build_all(sources: Sequence[str], build_one: Callable[[str], Path]) -> list[Path]:
    """A long wait is shown on a terminal, in one line that is then erased."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        builds, waited, line = [pool.submit(build_one, x) for x in sources], 0.0, ""
        try:
            while left := wait(builds, _PROGRESS_SECONDS).not_done:
                waited += _PROGRESS_SECONDS
                if waited >= _QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
                    done = f"{len(builds) - len(left)} of {len(builds)} files"
                    line = f"headrace: compiling kernels, {done} after {waited:.0f} s"
                    print(f"\r{line}", end="", file=sys.stderr, flush=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            if line:
                print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
        return [build.result() for build in builds]
