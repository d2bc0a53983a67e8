"""Graphs, frozen graphs, `MetaGraphDef`s and SavedModels that TensorFlow opens."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._importing.refusals import MOST_NODES
from .._models.model import DEEPEST_NESTING
from .._models.stored_names import Parts
from .._src.engine.plan.dependencies import order_ops
from .._src.function.function import Caller
from .._src.graph.graph import Graph
from .._src.graph.operation import Operation
from .._src.graph.ordering import in_order
from .._src.graph.tensor import Symbolic
from .._src.graph.variables import Variable
from .._src.shape import dtypes
from .._src.shape.errors import UnimplementedError
from .._src.shape.spec import Array
from .._src.shape.strings import as_strings
from .converters.state import VARIABLES
from .exporter import Ref, Writer, set_attr
from .messages import dtype_of, message
from .meta_graphs import VARIABLE_KEYS


def _depth(ops: Iterable[Operation], known: dict[Graph, int]) -> int:
    """How deep their calls, branches and loops nest."""
    bodies = [
        f.body for op in ops if isinstance(op.primitive, Caller) for f in op.primitive.functions
    ]
    for body in bodies:
        if body not in known:
            known[body] = 1 + _depth(body.get_operations(), known)
    return max((known[body] for body in bodies), default=0)


def _written(ops: Sequence[Operation], needed: Container[Operation]) -> Writer:
    """Of the ops that TensorFlow has no form for, those that are not `needed` are left out."""
    writer = Writer(op.name for op in ops)
    sources = {op: [*[x.op for x in op.inputs], *op.control_inputs] for op in ops}
    writer.write(in_order(sources), keeps_names=True)
    if problems := dict.fromkeys(x for op, x in writer.refusals.items() if op in needed):
        raise UnimplementedError(None, None, f"cannot write {'; '.join(problems)} for TensorFlow")
    if writer.refusals:
        count, causes = len(ops) - len(writer.finished), dict.fromkeys(writer.refusals.values())
        problem = f"{count:,} ops are left out of the GraphDef, which cannot hold"
        warnings.warn(f"{problem} {'; '.join(causes)}", stacklevel=4)
    if len(writer.nodes) > MOST_NODES or _depth(ops, {}) > DEEPEST_NESTING:
        limit = f"{MOST_NODES:,} nodes nested {DEEPEST_NESTING} deep"
        problem = (
            f"the graph is past headrace's limit of {limit}, so only TensorFlow can read it back"
        )
        warnings.warn(problem, stacklevel=4)
    return writer


def graph_def_of(ops: Sequence[Operation], is_all_needed: bool = False) -> Any:
    return _written(ops, set(ops) if is_all_needed else ()).graph_def()


def _add_saver(w: Writer, parts: Parts, saver: Any) -> None:
    """The nodes by which TensorFlow saves and restores."""
    pairs = [(name, part) for name in sorted(parts) for part in parts[name]]
    handles = [w.values[part.variable.handle] for _, part in pairs]
    places = [
        " ".join([*map(str, x.whole), ":".join(f"{at.start},{at.stop - at.start}" for at in x.key)])
        if x.whole
        else ""
        for _, x in pairs
    ]
    w._label = w.fresh("save")
    path = w.constant(b"model", dtypes.string)
    what = [
        path,
        w.constant(as_strings([name for name, _ in pairs])),
        w.constant(as_strings(places)),
    ]
    types = [x.dtype for x in handles]
    w._waits = [w.node("SaveV2", *what, *map(w.read, handles), dtypes=types)]
    saver.save_tensor_name = f"{w('Identity', path).node.name}:0"
    w._waits = []
    reader = w.node("RestoreV2", *what, dtypes=types)
    w._waits = [
        w.node("AssignVariableOp", x, Ref(reader, n, x.dtype)) for n, x in enumerate(handles)
    ]
    saver.restore_op_name, saver.filename_tensor_name = w.node("NoOp").name, f"{path.node.name}:0"
    saver.version, w._waits = saver.V2, []


def meta_graph_of(
    graph: Graph, parts: Parts, max_to_keep: int | None, wanted: Iterable[Any] = ()
) -> Any:
    """`wanted` are the tensors and ops that must not be left out."""
    variables = [x.variable for found in parts.values() for x in found]
    writer = _written(
        graph.get_operations(), order_ops([*wanted, *[x.handle for x in variables]], ())
    )
    meta, definitions = message("MetaGraphDef")(), {}

    def definition(x: Variable) -> bytes:
        if x not in definitions:
            writer._label = x.op.name
            snapshot = writer.read(writer.values[x.handle]).node
            start = writer.finished.get(x.initializer) or writer.node("NoOp")
            proto = message("VariableDef")(variable_name=x.name, initializer_name=start.name)
            proto.snapshot_name, proto.is_resource, proto.trainable = (
                f"{snapshot.name}:0",
                True,
                x.trainable,
            )
            definitions[x] = proto.SerializeToString()
        return bytes(definitions[x])

    for key, items in graph._collections.items():
        if not (isinstance(key, str) and items):
            continue
        if all(type(x) is Variable for x in items) and key in VARIABLE_KEYS:
            meta.collection_def[key].bytes_list.value.extend(map(definition, items))
        elif names := [x.name for x in items if _is_written(x, writer)]:
            meta.collection_def[key].node_list.value.extend(names)
    if parts:
        _add_saver(writer, parts, meta.saver_def)
        meta.saver_def.max_to_keep = max_to_keep or 0
    meta.graph_def.CopyFrom(writer.graph_def())
    return meta


def _is_written(item: Any, writer: Writer) -> bool:
    if isinstance(item, Symbolic):
        return item.element in writer.values
    return isinstance(item, Operation) and item in writer.finished


def sub_graph(graph_def: Any, names: Iterable[str]) -> Any:
    """The nodes that those of these names need."""
    nodes, pending = {node.name: node for node in graph_def.node}, list(dict.fromkeys(names))
    if unknown := [name for name in pending if name not in nodes]:
        raise ValueError(f"the graph has no node '{unknown[0]}'; an op's name has no colon")
    kept = set(pending)
    for name in pending:
        fresh = {_source(x) for x in nodes[name].input}.intersection(nodes) - kept
        kept |= fresh
        pending += fresh
    parts = {"versions": graph_def.versions, "library": graph_def.library}
    return message("GraphDef")(node=[x for x in graph_def.node if x.name in kept], **parts)


def _source(text: str) -> str:
    return text.removeprefix("^").partition(":")[0]


def freeze(graph_def: Any, values: Callable[[list[str]], Mapping[str, Array]]) -> None:
    """Put constants in the place of those variables for whose names `values` gives any."""
    frozen = values([node.name for node in graph_def.node if node.op in VARIABLES])
    handles = {x.name for x in graph_def.node if x.name in frozen and x.op == "VarHandleOp"}
    for node in graph_def.node:
        sources = [_source(x) for x in node.input if not x.startswith("^")]
        if node.name in frozen:
            value = np.asarray(frozen[node.name])
            _become(node, "Const", dtype=dtypes.as_dtype(value.dtype), value=value)
        elif node.op == "ReadVariableOp" and sources[0] in handles:
            _become(node, "Identity", T=dtype_of(node.attr["dtype"].type))
        elif held := [x for x in sources if x in handles or (x in frozen and _is_write(node, x))]:
            problem = f"the outputs need '{node.name}', which writes to the variable '{held[0]}'"
            raise ValueError(
                f"{problem} or takes it as a handle; build a graph for inference alone"
            )


def _is_write(node: Any, variable: str) -> bool:
    return node.op.startswith(("Apply", "Assign", "Scatter")) and _source(node.input[0]) == variable


def _become(node: Any, kind: str, **attrs: Any) -> None:
    node.op = kind
    node.ClearField("attr")
    for name, value in attrs.items():
        set_attr(node.attr[name], value)
