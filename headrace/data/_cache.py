"""The elements of one whole pass, kept for the later ones."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._src.shape.paths import local_path
from ._streams import Opener, Stream


class _Spilled:
    """A list in a file that has no name, and so goes with this object."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._sizes: list[int] = []

    def append(self, element: Any) -> None:
        self._sizes.append(self._file.write(pickle.dumps(element)))

    def __iter__(self) -> Iterator[Any]:
        self._file.flush()
        start = 0
        for size in self._sizes:
            yield pickle.loads(os.pread(self._file.fileno(), size, start))
            start += size

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


class Cache:
    def __init__(self, source: Opener, filename: bytes) -> None:
        self._source, self._filename = source, filename
        self._whole: list[Any] | _Spilled | None = None

    def __call__(self) -> Stream:
        if self._whole is not None:
            yield from self._whole
            return
        path = local_path(self._filename, "a dataset's cache")
        folder = path if self._filename.endswith(b"/") else path.parent
        seen: list[Any] | _Spilled | None = _Spilled(folder) if self._filename else []
        for element in self._source():
            seen = seen if type(element) is tuple else None  # the next pass may go better
            if seen is not None:
                seen.append(element)
            yield element
        self._whole = seen
