"""Adding a model to the default graph: its scope, its ops' names, and its weights."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._src.graph import ops
from .._src.graph.graph import Graph, get_default_graph
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape.dtypes import as_dtype
from .._src.shape.spec import Array

Trainable = bool | Callable[[str], bool] | Iterable[str]


@contextmanager
def importing(name: str | None) -> Iterator[tuple[Graph, str]]:
    """The default graph and a prefix for new ops. A failure leaves the graph as it was."""
    graph = get_default_graph()
    if graph.outer:
        raise ValueError("a model cannot be loaded inside a function, a branch or a loop")
    with (
        graph._all_or_nothing(),
        graph.control_dependencies(None),
        graph.name_scope(name or graph._scopes.names[-1]) as scope,
    ):
        yield graph, scope


def tensor_names(input_map: Mapping[str, Any] | None) -> dict[str, Tensor]:
    """An `input_map` with whole names, and tensors for values."""
    if not isinstance(input_map or {}, Mapping):
        raise TypeError(f"input_map takes tensors' names to tensors, but is {input_map!r}")
    return {
        name if ":" in name else f"{name}:0": ops.convert_to_tensor(value)
        for name, value in (input_map or {}).items()
    }


def valid_name(name: Any) -> str:
    plain = re.sub(r"[^\w./-]", "_", str(name), flags=re.ASCII)
    return re.sub(r"^[^A-Za-z0-9]+|/+$", "", plain) or "unnamed"


class Weights:
    """Makes each stored tensor a constant, or a variable if the user's `trainable` picks it."""

    def __init__(self, trainable: Trainable, names: Collection[str], noun: str) -> None:
        if not (isinstance(trainable, bool) or callable(trainable)):
            chosen = {trainable} if isinstance(trainable, str) else set(trainable)
            if unknown := chosen.difference(names):
                raise ValueError(f"the model has no {noun} {sorted(unknown)[0]!r} to train")
            trainable = chosen.__contains__
        self._trainable = trainable
        self.variables: dict[Hashable, Variable] = {}

    def picks(self, name: str, is_parameter: bool) -> bool:
        """`is_parameter` says whether `trainable=True` takes it in."""
        if callable(self._trainable):
            return self._trainable(name)
        return self._trainable and is_parameter

    def make(
        self, name: str, value: Array, is_trained: bool, key: Hashable = None
    ) -> Tensor | Variable:
        """Variables of one `key`, by default the name, are one."""
        if not (is_trained and as_dtype(value.dtype).is_floating):
            return ops.constant(value, name=valid_name(name))
        key = name if key is None else key
        if key not in self.variables:
            self.variables[key] = Variable(lambda: ops.constant(value), name=valid_name(name))
        return self.variables[key]
