"""Stores anew the files that `make test` reads: `python -m tests.oracle.files TENSORFLOW_PYTHON`."""

import sys
import tarfile
import tempfile
from pathlib import Path

from tests.oracle.files import ARCHIVE, write_all


def anonymous(entry):
    return entry.replace(mtime=0, uid=0, gid=0, uname="", gname="")


with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVE, "w:xz") as archive:
    write_all(sys.argv[1], folder)
    for path in sorted(Path(folder).iterdir()):
        archive.add(path, path.name, filter=anonymous)
