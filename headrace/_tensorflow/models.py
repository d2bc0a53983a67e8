"""TensorFlow's files as a `Model`: a SavedModel, a graph, or a `.meta` file with its checkpoint."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._importing.building import importing
from .._importing.refusals import invalid, unsupported
from .._io.checkpoint_folders import open_checkpoint
from .._models.model import DEFAULT_SIGNATURE, Model, Signature, open_signature
from .._src.graph.graph import GraphKeys
from .._src.shape.errors import DataLossError, NotFoundError
from .._src.shape.paths import AnyPath
from .importer import Importer
from .messages import read_message
from .meta_graphs import MetaGraph
from .nodes import Node

SERVING = "serve"
_SETUP_SIGNATURE = "__saved_model_init_op"
_SETUP_KEYS = ("saved_model_main_op", "legacy_init_op")


def variables_of(folder: AnyPath) -> AnyPath:
    return folder / "variables" / "variables"


def choose_meta_graph(path: AnyPath, tags: Iterable[str] | None) -> Any:
    """From a SavedModel's folder or its file. Without `tags`, the only one, or that for serving."""
    files = [path] if path.is_file() else [path / "saved_model.pb", path / "saved_model.pbtxt"]
    if not (found := [x for x in files if x.is_file()]):
        raise NotFoundError(None, None, f"there is no SavedModel at {path}")
    metas = read_message("SavedModel", found[0]).meta_graphs
    if not metas:
        raise DataLossError(None, None, f"{found[0]} is truncated, or is not a SavedModel")
    wanted = {SERVING} if tags is None else set(tags)
    for meta in metas:
        if set(meta.meta_info_def.tags) == wanted or (tags is None and len(metas) == 1):
            return meta
    offered = " and ".join(str(list(x.meta_info_def.tags)) for x in metas)
    raise RuntimeError(f"{found[0]} has no graph with the tags {sorted(wanted)}, only {offered}")


def setup_names(proto: Any) -> list[str]:
    """Of the ops that fill its tables."""
    signature = proto.signature_def.get(_SETUP_SIGNATURE)
    names = [x.name for x in signature.outputs.values()] if signature else []
    for key in _SETUP_KEYS:
        names += proto.collection_def[key].node_list.value if key in proto.collection_def else ()
    return [name.partition(":")[0] for name in names]


def start_from(meta: MetaGraph, prefix: AnyPath | str, nodes: Iterable[Node]) -> None:
    """Make the initializers of these variables give their stored values."""
    wanted = {node: meta.stored[node] for node in nodes if node in meta.stored}
    checkpoint = open_checkpoint(prefix) if wanted else None
    for node, (name, whole, corner) in wanted.items():
        assert checkpoint
        value = checkpoint.read(name)
        if whole:
            pairs = zip(corner, node.attr("shape") or (), strict=False)
            value = value[tuple(slice(start, start + (size or 0)) for start, size in pairs)]
        meta.importer.stored[node] = value


def _names(side: Mapping[str, Any]) -> dict[str, str]:
    if others := [key for key, x in side.items() if not x.name]:
        unsupported(f"headrace cannot import the sparse or ragged '{others[0]}' of a signature")
    return {key: side[key].name for key in sorted(side)}


def _served(path: AnyPath) -> Model:
    meta = MetaGraph(proto := choose_meta_graph(path, None))
    importer, setup = meta.importer, setup_names(proto)
    named = {
        key: (_names(x.inputs), _names(x.outputs))
        for key, x in sorted(proto.signature_def.items())
        if not key.startswith("__saved_model")
    }
    if not named:
        unsupported(f"{path} has no signature; save it with tf.saved_model.save(signatures=...)")
    try:
        names = [x for sides in named.values() for side in sides for x in side.values()]
        roots = [importer.nodes.output(name).node for name in (*names, *setup)]
        start_from(
            meta, variables_of(path.parent if path.is_file() else path), importer.needed(roots)
        )
        importer.convert(roots, {})
        signatures = {
            key: Signature(
                *[{key: importer.tensor(x) for key, x in side.items()} for side in sides]
            )
            for key, sides in named.items()
        }
    except ValueError as error:
        raise invalid(f"a signature of {path}", error) from None
    meta.add_collections(False)
    signatures.setdefault(DEFAULT_SIGNATURE, next(iter(signatures.values())))
    variables = list(importer.variables.values())
    return Model(importer.graph, signatures, variables, [importer.find(name) for name in setup])


def load_model(kind: str, path: AnyPath, name: str | None) -> Model:
    with importing(name) as (graph, _):
        if kind == "SavedModel":
            return _served(path)
        if kind == "GraphDef":
            importer = Importer(read_message(kind, path))
            importer.convert(None, {})
        else:
            meta = MetaGraph(read_message(kind, path))
            importer = meta.importer
            start_from(meta, str(path).rpartition(".")[0], importer.nodes.values())
            importer.convert(None, {})
            meta.add_collections(True)
        signature = open_signature(list(importer.ops.values()), importer.prefix, path)
        tables = [
            x
            for x in graph.get_collection(GraphKeys.TABLE_INITIALIZERS)
            if x in importer.ops.values()
        ]
        return Model(
            graph, {DEFAULT_SIGNATURE: signature}, list(importer.variables.values()), tables
        )
