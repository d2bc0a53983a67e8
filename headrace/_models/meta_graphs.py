"""Our own `.meta` files: a whole graph as a saved model describes it, without the variables' values."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._importing.building import importing
from .._io.checkpoint import Checkpoint, write_arrays
from .._io.checkpoint_folders import open_checkpoint
from .._src.graph.graph import Graph
from .._src.graph.operation import Operation
from .._src.graph.ops.control import Unavailable
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape.errors import UnimplementedError
from .._src.shape.paths import AnyPath
from .._src.shape.spec import Array
from ..summary import SAVED_KINDS, _Summary
from .attributes import RUNS_PYTHON, encode_primitive
from .loading import Reader, element_of, reading
from .model import DEFAULT_SIGNATURE, Model, open_signature
from .saving import Writer, describe, ordered
from .stored_names import Part, Parts, with_namesake

FORMAT, VERSION, _TEXT = "headrace graph", 1, "#description"


class Restorer(NamedTuple):
    """What a `Saver` is made again from."""

    parts: Parts
    is_whole: bool
    max_to_keep: int | None


class _GraphWriter(Writer):
    """Saving a checkpoint must not fail for its graph, so what cannot be written leaves a stand-in."""

    def _array(self, value: Array, name: str) -> dict[str, Any]:
        if value.dtype.hasobject:
            return {"strings": [value.shape, [text.hex() for text in value.ravel().tolist()]]}
        return super()._array(value, name)

    def op(self, op: Operation) -> dict[str, Any]:
        try:
            if not isinstance(op.primitive, RUNS_PYTHON):
                return super().op(op)
        except UnimplementedError:
            pass
        stand_in = Unavailable(op.type, tuple(y.spec.with_shape(y.dims) for y in op.results))
        return {"name": op.name, **encode_primitive(stand_in, self._store(op.name))}


def _extras(graph: Graph) -> dict[str, Any]:
    """The collections' entries that are no ops or tensors: summaries, numbers and text."""
    kinds = {record: kind for kind, record in SAVED_KINDS.items()}

    def saved(item: Any) -> Any:
        if isinstance(item, _Summary):
            entries = [x for x in item.entries if x[1].graph is graph and x[2] in kinds]
            return [[tag, value.name, kinds[record]] for tag, value, record in entries] or None
        return item if isinstance(item, str | int | float) else None

    return {
        key: [x for x in map(saved, items) if x is not None]
        for key, items in graph._collections.items()
        if isinstance(key, str)
    }


class MetaGraphWriter:
    """It describes a graph anew only once that has changed."""

    def __init__(self) -> None:
        self._state: Any = None
        self._arrays: dict[str, Array] = {}

    def write(
        self, path: AnyPath, graph: Graph, parts: Parts, is_whole: bool, max_to_keep: int | None
    ) -> None:
        state = graph, graph.version, [len(items) for items in graph._collections.values()]
        if state != self._state:
            writer = _GraphWriter()
            description = describe(writer, graph, {}, dict.fromkeys(ordered(graph)), {})
            names = {
                name: [[x.variable.handle.name, x.whole, x.corner] for x in found]
                for name, found in parts.items()
            }
            description |= {"format": FORMAT, "version": VERSION, "extras": _extras(graph)}
            description["saver"] = [names, is_whole, max_to_keep and int(max_to_keep)]
            text = np.frombuffer(json.dumps(description).encode(), np.uint8)
            arrays = {name: np.asarray(x, order="C") for name, x in writer.arrays.items()}
            self._state, self._arrays = state, {**arrays, _TEXT: text}
        write_arrays(path, self._arrays, {})


def is_own(path: AnyPath) -> bool:
    """A safetensors file starts with the length of its header, and then that."""
    with path.open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def read_meta_graph(
    path: AnyPath,
    graph: Graph,
    scope: str,
    replaced: Mapping[str, Tensor],
    earlier: Mapping[str, Variable],
) -> Restorer:
    with reading(path):
        arrays = Checkpoint(path)
        description = json.loads(arrays.read(_TEXT).tobytes())
        if (description["format"], description["version"]) != (FORMAT, VERSION):
            raise UnimplementedError(None, None, f"{path} needs a newer headrace")
        ops, variables = Reader(description, arrays).read(graph, scope, replaced)

        def restored(item: Any) -> Any:
            if not isinstance(item, list):
                return item
            return _Summary(
                [(str(tag), element_of(ops, x), SAVED_KINDS[kind]) for tag, x, kind in item]
            )

        for key, items in description["extras"].items():
            graph.get_collection_ref(key).extend(map(restored, items))
        names, is_whole, max_to_keep = description["saver"]
        parts = {
            name: [
                part
                for x, a, b in found
                for part in with_namesake(
                    Part(variables[element_of(ops, x)], tuple(a), tuple(b)), earlier.get(x)
                )
            ]
            for name, found in names.items()
        }
        return Restorer(parts, bool(is_whole), max_to_keep and int(max_to_keep))


def load_own_meta(path: AnyPath, name: str | None) -> Model:
    """The graph, with the values in the checkpoint beside it."""
    with importing(name) as (graph, scope):
        first = len(graph.get_operations())
        parts = read_meta_graph(path, graph, scope, {}, {}).parts
        signature = open_signature(graph.get_operations()[first:], scope, path)
        checkpoint = open_checkpoint(str(path).rpartition(".")[0])
        for key, found in parts.items():
            for part in found:
                part.variable._start_from(part.of(checkpoint.read(key)))
        variables = [part.variable for found in parts.values() for part in found]
        return Model(graph, {DEFAULT_SIGNATURE: signature}, variables)
