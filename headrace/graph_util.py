"""TensorFlow's `GraphDef`: importing one, writing one, and freezing a graph's variables into one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ._importing.building import importing, tensor_names
from ._io.messages import LazyGraphDef, lazy_class
from ._src.engine.plan.dependencies import order_ops
from ._src.engine.session.session import Session
from ._src.graph.graph import Graph
from ._src.shape.paths import PathLike, as_path, is_url, spelled_out

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def", "write_graph"]

GraphDef = lazy_class("GraphDef", "TensorFlow's message for a graph, whose `node` lists its ops.")
MetaGraphDef = lazy_class("MetaGraphDef", "TensorFlow's message for a graph with its collections.")
NodeDef = lazy_class("NodeDef", "TensorFlow's message for one op.")


def _message(graph: Any) -> Any:
    from ._tensorflow.messages import as_message

    graph = graph.as_graph_def() if isinstance(graph, Graph) else graph
    return graph.message if isinstance(graph, LazyGraphDef) else as_message("GraphDef", graph)


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Iterable[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Add a `GraphDef`'s ops to the default graph, in the name scope `name`, by default "import".

    `input_map` gives tensors that take the place of the file's. Returns the ops and tensors that
    `return_elements` names. The last two arguments described TensorFlow's own ops, and are not needed.
    """
    from ._tensorflow.importer import Importer

    if isinstance(return_elements, str):
        raise TypeError("return_elements is a list of names")
    proto = _message(graph_def)
    with importing("import" if name is None else name):
        importer, replaced = Importer(proto), tensor_names(input_map)
        importer.convert(None, replaced)
        if return_elements is None:
            return None
        return [importer.element(x, replaced) for x in return_elements]


def write_graph(graph_or_graph_def: Any, logdir: PathLike, name: str, as_text: bool = True) -> str:
    """Write a `GraphDef` atomically, and return its path."""
    from ._tensorflow.messages import write_message

    target = spelled_out(name)
    path = target if is_url(target) else os.path.join(spelled_out(logdir), target)
    write_message(as_path(path), _message(graph_or_graph_def), as_text)
    return path


def extract_sub_graph(graph_def: Any, dest_nodes: Iterable[str]) -> Any:
    """A `GraphDef` of only the nodes that those of these names need."""
    from ._tensorflow.writing import graph_def_of, sub_graph

    if isinstance(dest_nodes, str):
        raise TypeError("the output nodes are a list of names")
    names = list(dest_nodes)
    if isinstance(graph_def, Graph) or (
        isinstance(graph_def, LazyGraphDef) and not graph_def.is_made
    ):
        try:
            ends = list(map(graph_def.get_operation_by_name, names))
        except KeyError as error:
            raise ValueError(*error.args) from None
        graph_def = graph_def_of(list(order_ops(ends, ())), is_all_needed=True)
    return sub_graph(_message(graph_def), names)


def convert_variables_to_constants(
    sess: Session,
    input_graph_def: Any,
    output_node_names: Iterable[str],
    variable_names_whitelist: Iterable[str] | None = None,
    variable_names_blacklist: Iterable[str] | None = None,
) -> Any:
    """A `GraphDef` of what the outputs need, with the variables' values in `sess` as constants."""
    from ._tensorflow.writing import freeze

    def values(names: list[str]) -> Any:
        chosen = set(names if variable_names_whitelist is None else variable_names_whitelist)
        chosen = chosen.intersection(names).difference(variable_names_blacklist or ())
        return sess.run({name: f"{name}:0" for name in sorted(chosen)})

    freeze(graph_def := extract_sub_graph(input_graph_def, output_node_names), values)
    return graph_def
