"""Files, local or behind a URL, with TensorFlow's calls and errors."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from .._src.shape import errors
from .._src.shape.paths import as_path, is_url, matches, on_disk, open_file, spelled_out
from .._src.shape.remote import RemotePath
from .._src.shape.strings import as_bytes

__all__ = [
    "GFile",
    "copy",
    "exists",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]

_ERRORS: dict[type, type[errors.OpError]] = {
    FileNotFoundError: errors.NotFoundError,
    FileExistsError: errors.AlreadyExistsError,
    PermissionError: errors.PermissionDeniedError,
    IsADirectoryError: errors.FailedPreconditionError,
    NotADirectoryError: errors.FailedPreconditionError,
}


@functools.cache
def _also(cause: type[OSError]) -> type[Any]:
    """An error that a script can catch as TensorFlow's or as Python's."""
    kind = _ERRORS.get(cause, errors.UnknownError)

    def __reduce__(error: errors.OpError) -> tuple[Any, ...]:
        return kind, (None, None, error.message)

    return type(kind.__name__, (kind, cause), {"__reduce__": __reduce__})


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind: Any = type(error)
        translated = _also(kind)(None, None, str(error))
        translated.errno, translated.filename = error.errno, error.filename
        raise translated from error


def _remote(path: Any) -> RemotePath | None:
    """Local paths stay text, since `pathlib` reads "" as "." and drops a final slash."""
    return RemotePath(text) if is_url(text := spelled_out(path)) else None


class GFile:
    """An open file. It reads UTF-8 unless `mode` has a "b", and takes bytes or text."""

    def __init__(self, name: Any, mode: str = "r") -> None:
        self.name, self.mode = name, mode
        binary = mode.replace("b", "").replace("t", "") + "b"
        with _translated():
            self._file = open_file(name, binary)

    def _given(self, data: bytes) -> Any:
        return data if "b" in self.mode else data.decode()

    def _line(self, data: bytes) -> Any:
        return data if "b" in self.mode else data.replace(b"\r\n", b"\n").decode()

    def read(self, n: int = -1) -> Any:
        """The next `n` bytes, or the rest."""
        return self._given(self._file.read(n))

    def readline(self, size: int = -1) -> Any:
        return self._line(self._file.readline(size))

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, file_content: Any) -> int:
        data = as_bytes(file_content) if isinstance(file_content, str) else file_content
        with _translated():
            return self._file.write(data)

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    def size(self) -> int:
        """The file's length in bytes."""
        position, end = self._file.tell(), self._file.seek(0, os.SEEK_END)
        self._file.seek(position)
        return end

    def __getattr__(self, name: str) -> Any:
        if name not in (
            "close",
            "closed",
            "flush",
            "readable",
            "seek",
            "seekable",
            "tell",
            "writable",
        ):
            raise AttributeError(f"a GFile has no attribute {name!r}")
        return getattr(self._file, name)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._line(next(self._file))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with _translated():
            self._file.close()


def exists(path: Any) -> bool:
    """Whether there is such a file or folder."""
    return url.exists() if (url := _remote(path)) else os.path.exists(spelled_out(path))


def isdir(path: Any) -> bool:
    """Whether it is a folder."""
    return url.is_dir() if (url := _remote(path)) else os.path.isdir(spelled_out(path))


def join(path: Any, *paths: Any) -> str:
    """The parts as one path."""
    return os.path.join(os.fsdecode(path), *map(os.fsdecode, paths))


def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern, or each of a list of them, in order."""
    given = pattern if isinstance(pattern, list | tuple) else [pattern]
    return [path for one in given for path in matches(one)]


@_translated()
def listdir(path: Any) -> list[str]:
    """The names in a folder."""
    if url := _remote(path):
        return [x.name for x in url.iterdir()]
    return os.listdir(spelled_out(path))


@_translated()
def mkdir(path: Any) -> None:
    """Make a folder, unless it is there."""
    if not isdir(path):
        as_path(path).mkdir()


@_translated()
def makedirs(path: Any) -> None:
    """Make a folder and those above it, unless they are there."""
    as_path(path).mkdir(parents=True, exist_ok=True)


@_translated()
def remove(path: Any) -> None:
    """Delete a file."""
    as_path(path).unlink()


@_translated()
def rmtree(path: Any) -> None:
    """Delete a folder and all that is in it, or a file."""
    if url := _remote(path):
        url.remove_tree()
    else:
        (shutil.rmtree if isdir(path) else os.remove)(spelled_out(path))


def _target(path: Any, overwrite: bool) -> str:
    if not overwrite and exists(path):
        raise FileExistsError(f"'{spelled_out(path)}' exists already; pass overwrite=True")
    return spelled_out(path)


@_translated()
def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Copy a file."""
    target = _target(dst, overwrite)
    if folders := [x for x in (spelled_out(src), target) if isdir(x)]:
        raise IsADirectoryError(f"'{folders[0]}' is a folder")
    with on_disk(as_path(src)) as source:
        if url := _remote(target):
            url.upload(source)
        else:
            shutil.copyfile(source, target)


@_translated()
def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Move a file or a folder."""
    old, new = _remote(src), _remote(target := _target(dst, overwrite))
    if not (old or new):
        os.replace(spelled_out(src), target)
    elif isdir(src):
        if not (old and new and old.files is new.files) or new.exists() or new.is_relative_to(old):
            raise OSError(
                f"the folder '{spelled_out(src)}' can move only to a new name beyond it in its store"
            )
        old.copy_tree(new)
        old.remove_tree()
    elif old != new:
        copy(src, target, overwrite)
        remove(src)


class _Statistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


@_translated()
def stat(path: Any) -> _Statistics:
    """A file's `length`, `mtime_nsec` and `is_directory`."""
    found = url.stat() if (url := _remote(path)) else os.stat(spelled_out(path))
    return _Statistics(found.st_size, found.st_mtime_ns, isdir(path))


def walk(top: Any, topdown: bool = True, onerror: Any = None) -> Iterator[Any]:
    """Each folder from `top` down, with the names of its folders and of its files."""
    if url := _remote(top):
        steps = url.files.walk(url.key, topdown=topdown, on_error=onerror or "omit")
        return ((str(url / key.removeprefix(url.key).lstrip("/")), *names) for key, *names in steps)
    return os.walk(spelled_out(top), topdown, onerror, followlinks=True)
