"""Replacing a file so that a crash at any moment leaves the old one or the new one, whole."""

from __future__ import annotations

import contextlib
import glob
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .._src.shape.paths import AnyPath

ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """Yields a path to write. If the block succeeds, that is synced and takes the place of `path`.

    It lies in a folder of its own, since a writer such as safetensors makes further files beside it.
    """
    if not isinstance(path, Path):  # an object store shows an upload only once it is whole
        with tempfile.TemporaryDirectory(prefix="headrace-") as staging:
            yield (staged := Path(staging, path.name))
            path.upload(staged)
        return
    for stale in path.parent.glob(f".{glob.escape(path.name)}.*.part"):
        with contextlib.suppress(OSError):
            if stale.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                shutil.rmtree(stale)
    folder = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    folder.mkdir()
    try:
        (temporary := folder / path.name).touch()
        mode = (path if path.is_file() else temporary).stat().st_mode
        yield temporary
        _sync(temporary, os.O_RDWR)
        with contextlib.suppress(OSError):  # some file systems have no modes
            temporary.chmod(mode)
        os.replace(temporary, path)
        if os.name == "posix":
            _sync(path.parent, os.O_RDONLY)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
