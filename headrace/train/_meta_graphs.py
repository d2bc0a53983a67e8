"""A graph with its collections and its saver, as a file beside a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._importing.building import importing, tensor_names
from .._models.meta_graphs import is_own, read_meta_graph
from .._models.stored_names import namesakes
from .._src.shape.errors import NotFoundError
from .._src.shape.paths import PathLike, as_path
from ._saver import Saver


def export_meta_graph(
    filename: PathLike | None = None, *, as_text: bool = False, clear_devices: bool = False
) -> Any:
    """`export_meta_graph` of a saver of all variables."""
    return Saver(allow_empty=True).export_meta_graph(filename, as_text=as_text)


def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    *,
    input_map: Mapping[str, Any] | None = None,
) -> Saver | None:
    """Add the graph in a `.meta` file, headrace's or TensorFlow's, to the default graph.

    Returns a saver that restores its variables, or None if it has none. `input_map` gives tensors
    that take the place of the file's. Devices are only hints, so `clear_devices` changes nothing.
    """
    path = (
        as_path(meta_graph_or_file) if isinstance(meta_graph_or_file, str | os.PathLike) else None
    )
    if path and not path.is_file():
        raise NotFoundError(None, None, f"there is no file {path}")
    with importing(import_scope) as (graph, scope):
        replaced, earlier = tensor_names(input_map), namesakes(graph, import_scope)
        if path and is_own(path):
            found = read_meta_graph(path, graph, scope, replaced, earlier)
        else:
            from .._tensorflow.messages import as_message, read_message
            from .._tensorflow.meta_graphs import add_meta_graph

            name = "MetaGraphDef"
            meta = read_message(name, path) if path else as_message(name, meta_graph_or_file)
            found = add_meta_graph(meta, replaced, earlier)
    return Saver._of(*found) if found.parts else None
