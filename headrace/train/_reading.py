"""Reading single variables from a checkpoint, headrace's or TensorFlow's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._io.checkpoint_folders import latest_checkpoint, open_checkpoint
from .._src.graph.graph import GraphKeys, get_default_graph
from .._src.graph.variables import Variable
from .._src.shape import algebra
from .._src.shape.dtypes import DType
from .._src.shape.paths import PathLike, as_path
from .._src.shape.spec import Spec


class NewCheckpointReader:
    """An open checkpoint. A partitioned variable is read whole."""

    def __init__(self, filepattern: PathLike) -> None:
        self._checkpoint = open_checkpoint(filepattern)

    def get_tensor(self, name: str) -> Any:
        """One variable's value."""
        return self._checkpoint.read(name)

    def has_tensor(self, name: str) -> bool:
        return name in self._checkpoint.shapes

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return dict(self._checkpoint.shapes)

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self._checkpoint.dtype(name) for name in self._checkpoint.shapes}

    def debug_string(self) -> bytes:
        """A line for each variable."""
        shapes, types = self._checkpoint.shapes, self.get_variable_to_dtype_map()
        return "".join(f"{x} ({types[x]}) {shapes[x]}\n" for x in sorted(shapes)).encode()


def load_checkpoint(ckpt_dir_or_file: PathLike) -> NewCheckpointReader:
    """A reader of a checkpoint, or of a folder's latest."""
    latest = latest_checkpoint(ckpt_dir_or_file) if as_path(ckpt_dir_or_file).is_dir() else None
    return NewCheckpointReader(latest or ckpt_dir_or_file)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """The name and the shape of each variable in a checkpoint, or in a folder's latest."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """One variable's value in a checkpoint, or in a folder's latest."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def _assigned(stored: str, target: Any, known: Mapping[str, Variable]) -> dict[Variable, str]:
    """The variables that one entry of an assignment map picks, each with its name in the file."""
    if isinstance(target, list | tuple) and len(target) == 1:
        (target,) = target
    if isinstance(target, Variable):
        return {target: stored}
    if not isinstance(target, str):
        raise TypeError(f"expected a variable, its name or a scope, but got {target!r}")
    if target in known:
        return {known[target]: stored}
    if not stored.endswith("/"):
        raise ValueError(
            f"there is no variable '{target}'; to map scopes, end '{stored}' with a slash too"
        )
    scope, source = (x.rpartition("/")[0] for x in (target, stored))
    scope, source = (x and f"{x}/" for x in (scope, source))
    return {x: source + name[len(scope) :] for name, x in known.items() if name.startswith(scope)}


def init_from_checkpoint(ckpt_dir_or_file: PathLike, assignment_map: Mapping[str, Any]) -> None:
    """Make variables start from a checkpoint's values, once they are initialised.

    The map takes a name in the file to a variable or its name, or a scope there to a scope here: both
    end in a slash, and "/" is the top. If anything is amiss, nothing changes.
    """
    reader, graph = load_checkpoint(ckpt_dir_or_file), get_default_graph().outermost
    keys = GraphKeys.GLOBAL_VARIABLES, GraphKeys.LOCAL_VARIABLES
    known = {x.handle.op.name: x for key in keys for x in graph.get_collection(key)}
    values = {}
    for stored, target in sorted(dict(assignment_map).items()):
        for variable, name in _assigned(stored, target, known).items():
            if not reader.has_tensor(name):
                raise ValueError(f"{os.fspath(ckpt_dir_or_file)} has no variable '{name}'")
            found = Spec.of(value := reader.get_tensor(name))
            if found.dtype != variable.dtype or not algebra.compatible(found.shape, variable.dims):
                problem = f"'{name}' is {found} in the file"
                raise ValueError(f"{problem}, but '{variable.name}' is {variable.spec}")
            values[variable] = value
    for variable, value in values.items():
        variable._start_from(value)
