"""Files behind a URL, which fsspec serves."""

from __future__ import annotations

import fnmatch
import glob
import io
import posixpath
import tempfile
import weakref
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from .errors import UnimplementedError
from .extras import require

_BLOCK = 1 << 20  # bytes for each request


class Status(NamedTuple):
    st_size: int
    st_mtime: float
    st_mtime_ns: int


class RemotePath:
    """What headrace uses of `pathlib.Path`. It has no `__fspath__`, so `open` and `os` refuse it."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        self.scheme, self._rest = scheme.lower(), PurePosixPath(posixpath.normpath(rest))
        self.name, self.stem, self.suffix = self._rest.name, self._rest.stem, self._rest.suffix
        try:
            if "::" in rest and "://" in rest:
                raise ValueError("one URL inside another is not supported")
            fsspec = require("fsspec", "remote", "a URL")
            self.files, self.key = fsspec.core.url_to_fs(str(self))
        except (ImportError, ValueError) as error:
            raise UnimplementedError(None, None, f"cannot use '{url}': {error}") from None
        self.files.invalidate_cache()  # another process may have written since

    def __str__(self) -> str:
        return f"{self.scheme}://{self._rest if self._rest.parts else ''}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and (self.files, self.key) == (other.files, other.key)

    def __hash__(self) -> int:
        return hash(self.key)

    def _at(self, rest: PurePosixPath) -> RemotePath:
        return RemotePath(f"{self.scheme}://{rest}")

    def __truediv__(self, name: str) -> RemotePath:
        return self._at(self._rest / name)

    @property
    def parent(self) -> RemotePath:
        return self._at(self._rest.parent)

    def with_name(self, name: str) -> RemotePath:
        return self._at(self._rest.with_name(name))

    def resolve(self) -> RemotePath:
        return self

    def is_relative_to(self, other: Any) -> bool:
        return PurePosixPath(self.key).is_relative_to(other.key)

    def exists(self) -> bool:
        return bool(self.files.exists(self.key))

    def is_file(self) -> bool:
        return bool(self.files.isfile(self.key))

    def is_dir(self) -> bool:
        return bool(self.files.isdir(self.key))

    def stat(self) -> Status:
        found = self.files.info(self.key)
        # Each store has its own name for the time, and a folder may have none.
        time = found.get("mtime") or found.get("LastModified") or found.get("created") or 0
        seconds = time.timestamp() if isinstance(time, datetime) else float(time)
        return Status(found["size"], seconds, int(seconds * 1e9))

    def iterdir(self) -> Iterator[RemotePath]:
        keys = [key.rstrip("/") for key in self.files.ls(self.key, detail=False)]
        return (self / posixpath.basename(key) for key in keys if key != self.key)

    def glob(self, pattern: str) -> Iterator[RemotePath]:
        return (
            x for x in (self.iterdir() if self.is_dir() else ()) if fnmatch.fnmatch(x.name, pattern)
        )

    def matches(self) -> list[str]:
        """The URLs that fit this one as a pattern."""
        root = str(self).removesuffix(self.key.lstrip("/"))
        return [root + key.lstrip("/") for key in self.files.glob(self.key)]

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A store makes the folders above it too."""
        self.files.makedirs(self.key, exist_ok=exist_ok)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self.files.rm_file(self.key)

    def remove_tree(self) -> None:
        if not glob.has_magic(self.key):  # fsspec's `rm` would take the name for a pattern
            self.files.rm(self.key, recursive=True)
        elif self.is_dir():
            for inner in self.iterdir():
                inner.remove_tree()
            if self.exists():  # in most stores a folder goes with its last file
                self.files.rmdir(self.key)
        else:
            self.unlink()

    def copy_tree(self, target: RemotePath) -> None:
        """Within one store."""
        if self.is_dir():
            target.mkdir(exist_ok=True)
            for inner in self.iterdir():
                inner.copy_tree(target / inner.name)
        else:
            self.files.cp_file(self.key, target.key)

    def open(self, mode: str) -> IO[bytes]:
        return io.BufferedReader(_Ranges(self), _BLOCK) if mode == "rb" else _Staged(self, mode)

    def read_bytes(self) -> bytes:
        return bytes(self.files.cat_file(self.key))

    def write_bytes(self, data: bytes) -> None:
        self.files.pipe_file(self.key, data)

    def download(self, target: Path) -> None:
        self.files.get_file(self.key, str(target))

    def upload(self, source: Path) -> None:
        self.files.put_file(str(source), self.key)


class _Ranges(io.RawIOBase):
    """A reader with a position of its own, which the open files of some stores share."""

    def __init__(self, path: RemotePath) -> None:
        self._path, self._size, self._position = path, path.stat().st_size, 0
        if not self._size and path.is_dir():
            raise IsADirectoryError(f"'{path}' is a folder")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(f"cannot seek before the start of '{self._path}'")
        self._position = position
        return position

    def _take(self, count: int) -> bytes:
        start, end = self._position, min(self._position + count, self._size)
        data = (
            self._path.files.cat_file(self._path.key, start=start, end=end) if start < end else b""
        )
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _close(reference: weakref.ref[_Staged]) -> None:
    if file := reference():
        file.close()


class _Staged(io.BufferedRandom):
    """A local copy that each flush uploads, since a store can neither append nor show part of a file."""

    def __init__(self, path: RemotePath, mode: str) -> None:
        if "x" in mode and path.exists():
            raise FileExistsError(f"'{path}' exists already")
        self._folder = tempfile.TemporaryDirectory(prefix="headrace-")
        self._path, self._copy = path, Path(self._folder.name, "copy")
        if "r" in mode or ("a" in mode and path.exists()):
            path.download(self._copy)
        super().__init__(io.FileIO(self._copy, mode.replace("+", "") + "+"))
        # At exit this runs before the copy is deleted, so a file that is never closed is not lost.
        weakref.finalize(self, _close, weakref.ref(self))
        self.flush()  # so that a store which refuses it says so now

    def flush(self) -> None:
        super().flush()
        self._path.upload(self._copy)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._folder.cleanup()
