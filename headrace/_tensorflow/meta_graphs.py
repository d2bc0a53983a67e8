"""A `MetaGraphDef`: a graph with its collections, its saver and its signatures."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._importing.refusals import MALFORMED, check_count, check_depth, invalid
from .._models.meta_graphs import Restorer
from .._models.stored_names import Part, Parts, with_namesake
from .._src.graph.graph import GraphKeys
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape import dtypes
from .converters.state import VARIABLES
from .importer import Importer
from .messages import elements_of, parse
from .nodes import Node, Output, unaliased

VARIABLE_KEYS = {
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
    GraphKeys.GLOBAL_STEP,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
}


class Stored(NamedTuple):
    """Where a checkpoint has a variable: under `name`, and if it is a part, as `Part` says."""

    name: str
    whole: tuple[int, ...] = ()
    corner: tuple[int, ...] = ()


def _stored(name: bytes, part: bytes) -> Stored:
    """A part is written as "4 6 0,2:-": the whole shape, and each axis's start and length."""
    *whole, box = part.decode().split() or [""]
    corner = [0 if x == "-" else int(x.split(",")[0]) for x in box.split(":") if x]
    return Stored(name.decode(), tuple(map(int, whole)), tuple(corner))


def stored_variables(importer: Importer, restore_op: str) -> dict[Node, Stored]:
    """What the file's own op for restoring would write to each variable's node."""
    found: dict[Node, Stored] = {}
    steps = 0

    def follow(ends: list[Node], arguments: Mapping[Node, Node], depth: int) -> None:
        nonlocal steps
        check_depth(depth)
        pending, seen = list(ends), set(ends)
        for node in pending:
            check_count(steps := steps + 1)
            pending += (fresh := list(dict.fromkeys(x for x in node.sources if x not in seen)))
            seen.update(fresh)
            sources = [unaliased(x) for x in node.inputs]
            if node.op.endswith("PartitionedCall"):
                called = importer.definition(node.attr("f"))
                pairs = zip(called.nodes.arguments, sources, strict=True)
                bound = {x: arguments.get(y.node, y.node) for x, y in pairs}
                follow([*called.effects, *[y.node for y in called.results]], bound, depth + 1)
            elif node.op in ("Assign", "AssignVariableOp"):
                target, (reader, number) = sources[0].node, unaliased(sources[1], _PASSING)
                if reader.op in ("RestoreV2", "RestoreSlice"):
                    names, parts = (texts(x) for x in reader.inputs[1:3])
                    found[arguments.get(target, target)] = _stored(names[number], parts[number])

    known: dict[Node, Any] = {}

    def texts(value: Output) -> Any:
        if (node := unaliased(value).node) not in known:
            known[node] = elements_of(node.attr("value"), dtypes.string)
        return known[node]

    follow([importer.nodes.output(restore_op).node], {}, 0)
    return {node: x for node, x in found.items() if node.op in VARIABLES}


_PASSING = ("Identity", "Reshape")


class MetaGraph:
    def __init__(self, proto: Any) -> None:
        self.proto, self.importer = proto, Importer(proto.graph_def)
        try:
            self._definitions = {
                key: [parse("VariableDef", data) for data in collection.bytes_list.value]
                for key, collection in proto.collection_def.items()
                if key in VARIABLE_KEYS
            }
            restore_op = proto.saver_def.restore_op_name
            self.stored = stored_variables(self.importer, restore_op) if restore_op else {}
        except MALFORMED as error:
            raise invalid("the graph's saver, or its list of variables,", error) from None
        for definition in (x for found in self._definitions.values() for x in found):
            name, variable = definition.initializer_name, definition.variable_name
            self.importer.initializers[name.partition(":")[0]] = variable.partition(":")[0]

    def _variable(self, name: str) -> Variable | None:
        found = self.importer.find(f"{name.partition(':')[0]}:0")
        return found if isinstance(found, Variable) else None

    def _items(self, key: str, collection: Any) -> Iterator[Any]:
        kind = collection.WhichOneof("kind")
        if key in self._definitions and kind == "bytes_list":
            yield from (self._variable(x.variable_name) for x in self._definitions[key])
        elif kind == "node_list":
            yield from map(self.importer.find, collection.node_list.value)
        elif kind in ("bytes_list", "int64_list", "float_list") and key not in _INTERNAL:
            yield from getattr(collection, kind).value

    def add_collections(self, is_whole: bool) -> None:
        """Unless `is_whole`, only part of the graph has been imported."""
        graph, lost = self.importer.graph, []
        for key, collection in sorted(self.proto.collection_def.items()):
            try:
                items = list(self._items(key, collection))
            except ValueError as error:
                raise invalid(f"the collection '{key}'", error) from None
            if key in self._definitions:  # those of strings are left out
                items = [x for x in items if x is not None]
            if key == GraphKeys.SUMMARIES:  # those of images, sounds and text are left out
                items = [x for x in items if not isinstance(x, Tensor)]
            lost += [key] if is_whole and any(x is None for x in items) else []
            graph.get_collection_ref(key).extend(x for x in items if x is not None)
        if lost:
            problem = "name ops within a branch or a loop, which cannot be run by themselves"
            warnings.warn(f"the collections {lost} {problem}; those are left out", stacklevel=4)
        self._list_variables()

    def _list_variables(self) -> None:
        """TensorFlow 2 says in its graph of objects which variables are trained."""
        graph, objects = self.importer.graph, self.proto.object_graph_def.nodes
        trained = {x.variable.name for x in objects if x.variable.trainable}
        listed = {x for key in VARIABLE_KEYS for x in graph.get_collection(key)}
        for name, variable in self.importer.variables.items():
            if variable not in listed and objects:
                keys = [GraphKeys.TRAINABLE_VARIABLES] if name in trained else []
                graph.add_to_collections([GraphKeys.GLOBAL_VARIABLES, *keys], variable)
        for variable in graph.get_collection(GraphKeys.TRAINABLE_VARIABLES):
            variable.trainable = True

    def restorer(self, earlier: Mapping[str, Variable]) -> Restorer:
        parts: Parts = {}
        for node, (name, whole, corner) in self.stored.items():
            if (variable := self._variable(node.name)) is not None:
                found = with_namesake(Part(variable, whole, corner), earlier.get(f"{node.name}:0"))
                parts.setdefault(name, []).extend(found)
        if not self.proto.HasField("saver_def"):
            listed = self._definitions.get(GraphKeys.GLOBAL_VARIABLES, ())
            for name in (x.variable_name.partition(":")[0] for x in listed):
                if (variable := self._variable(name)) is not None:
                    parts[name] = with_namesake(Part(variable), earlier.get(f"{name}:0"))
            return Restorer(parts, True, 5)
        return Restorer(parts, True, self.proto.saver_def.max_to_keep)


_INTERNAL = ("cond_context", "while_context", "queue_runners", "savers", "iterators")


def add_meta_graph(
    proto: Any, replaced: Mapping[str, Tensor], earlier: Mapping[str, Variable]
) -> Restorer:
    meta = MetaGraph(proto)
    meta.importer.convert(None, replaced)
    meta.add_collections(True)
    return meta.restorer(earlier)
