"""The disk cache of compiled kernels, keyed by content.

Each binary lies beside its source, and each function in it has a `.ref` file that names it.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from ..shape.paths import local_path
from .fallback import warn_once

MAX_BYTES = 1 << 30
_BLOCK_BYTES = 4096  # the least that a file takes
# The second is left by a writer that was killed.
_ENTRY = re.compile(r"[0-9a-f]{32}\.\w+|\.headrace-\w+")


def digest(*parts: str | bytes) -> str:
    encoded = [part.encode() if isinstance(part, str) else part for part in parts]
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()[:32]


def directory() -> Path:
    has_home = os.path.expanduser("~") != "~"  # a container's user may have none
    base = os.environ.get("XDG_CACHE_HOME") or (
        "~/.cache" if has_home else _private_directory().name
    )
    wanted = os.environ.get("HEADRACE_CACHE_DIR") or os.path.join(base, "headrace")
    return Path(os.path.abspath(local_path(wanted, "the kernel cache (HEADRACE_CACHE_DIR)")))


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


def trusted_directory() -> Path:
    folder = directory()
    if is_private(folder):
        return folder
    warn_once("cache", f"other users can write to {folder}, so kernels are not cached there")
    return Path(_private_directory().name)


class Index:
    """One toolchain's binaries in a folder, by the sources that they hold."""

    def __init__(self, folder: Path, toolchain: str, suffixes: tuple[str, str]) -> None:
        self._folder, self._toolchain, self._suffixes = folder, digest(toolchain), suffixes
        self._checked: dict[str, Path | None] = {}

    def _reference(self, source: str) -> str:
        return digest(self._toolchain, source) + ".ref"

    def find(self, source: str) -> Path | None:
        reference = self._folder / self._reference(source)
        try:
            stem = reference.read_text("ascii", "replace")
        except OSError:
            return None
        if not re.fullmatch("[0-9a-f]{32}", stem):
            return None
        if stem not in self._checked:
            text, binary = (self._folder / (stem + suffix) for suffix in self._suffixes)
            self._checked[stem] = binary if _is_whole(text, binary) else None
        with contextlib.suppress(OSError):
            os.utime(reference)
        return self._checked[stem]

    def add(self, sources: Collection[str], unit: str, binary: bytes) -> Path:
        """Store what `unit`, which holds the sources, was compiled to."""
        stem, folder = digest(self._toolchain, unit), self._folder
        text, name = (stem + suffix for suffix in self._suffixes)
        # The source's first line vouches for the binary, so a truncated one is never loaded.
        files = {name: binary, text: f"// {digest(binary)}\n{unit}".encode()}
        try:
            _publish(folder, files | dict.fromkeys(map(self._reference, sources), stem.encode()))
        except OSError as error:
            warn_once(
                "cache", f"cannot cache kernels in {folder} ({error}); they last for this process"
            )
            folder = Path(_private_directory().name)
            _publish(folder, files)
        return folder / name


def build(
    source: str, toolchain: str, suffixes: tuple[str, str], compile: Callable[[str], bytes]
) -> Path:
    """The path of the binary for `source`. `toolchain` is all else that decides its contents."""
    index = Index(trusted_directory(), toolchain, suffixes)
    return index.find(source) or index.add([source], source, compile(source))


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
    written = _unchecked_bytes.get(folder, MAX_BYTES) + sum(
        max(len(content), _BLOCK_BYTES) for content in files.values()
    )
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
        total += max(status.st_size, _BLOCK_BYTES)
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
