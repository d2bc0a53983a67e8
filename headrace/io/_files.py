"""Ops on whole files."""

from __future__ import annotations

from typing import Any

from .._building import on_host, scalar, scoped, text
from .._io.files import matching
from .._src.graph.operation import Operation
from .._src.graph.ops.host import ALL_RESOURCES, host_op
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.paths import as_path
from .._src.shape.spec import Array
from . import gfile


def _read(path: Array) -> Any:
    with gfile.GFile(path.item(), "rb") as file:
        return file.read()


def _write(resources: Any, path: Array, contents: Array) -> None:
    gfile.makedirs(as_path(path.item()).parent)
    with gfile.GFile(path.item(), "wb") as file:
        file.write(contents.item())


@scoped
def read_file(filename: Any, name: str | None = None) -> Tensor:
    """A file's bytes, as a scalar string."""
    return on_host("ReadFile", _read, [scalar(filename)], dtypes.string, ())


@scoped
def write_file(filename: Any, contents: Any, name: str | None = None) -> Operation:
    """An op that writes a string to a file, and makes its folders."""
    inputs = [scalar(filename), scalar(contents)]
    # A resource makes it stateful, so that a function which holds it keeps it.
    return host_op("WriteFile", _write, inputs, [], resource=ALL_RESOURCES)


@scoped
def matching_files(pattern: Any, name: str | None = None) -> Tensor:
    """The sorted paths that match a pattern, or any of a vector of them."""
    return on_host(
        "MatchingFiles", lambda x: matching(x.flat), [text(pattern)], dtypes.string, [None]
    )
