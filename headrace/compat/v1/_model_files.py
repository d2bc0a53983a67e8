"""The many paths by which old scripts reach graphs' files and SavedModels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ... import graph_util, saved_model, train
from ..._src.shape.paths import as_path
from ._namespaces import namespace


def remove_training_nodes(input_graph: Any, protected_nodes: Iterable[str] | None = None) -> Any:
    """A copy without the `Identity` nodes that only pass a value on to others."""
    graph_def = graph_util.extract_sub_graph(input_graph, [x.name for x in input_graph.node])
    named = {x.removeprefix("^") for node in graph_def.node for x in node.input if x[0] == "^"}
    read = {x.removesuffix(":0") for node in graph_def.node for x in node.input}
    spared = named.union(protected_nodes or ())
    passed = {
        x.name: x.input[0]
        for x in graph_def.node
        if x.op == "Identity" and len(x.input) == 1 and x.name in read and x.name not in spared
    }

    def source(name: str) -> str:
        for _ in passed:  # a cycle must not hang it
            if name.removesuffix(":0") not in passed:
                break
            name = passed[name.removesuffix(":0")]
        return name

    kept = [x for x in graph_def.node if x.name not in passed]
    for node in kept:
        node.input[:] = list(map(source, node.input))
    return graph_util.GraphDef(node=kept, library=graph_def.library, versions=graph_def.versions)


def freeze_graph(
    input_graph: str,
    input_saver: str,
    input_binary: bool,
    input_checkpoint: str,
    output_node_names: str,
    restore_op_name: str | None,
    filename_tensor_name: str | None,
    output_graph: str,
    clear_devices: bool,
    initializer_nodes: str,
) -> Any:
    """Write a graph's file again, with the values that a checkpoint has under its variables' names."""
    from ..._tensorflow.messages import read_message, write_message
    from ..._tensorflow.writing import freeze

    if initializer_nodes:
        raise TypeError("freeze_graph cannot run initializer_nodes")
    reader, names = train.NewCheckpointReader(input_checkpoint), output_node_names.replace(" ", "")
    whole = read_message("GraphDef", as_path(input_graph))
    graph_def = graph_util.extract_sub_graph(whole, names.split(","))
    freeze(graph_def, lambda variables: {name: reader.get_tensor(name) for name in variables})
    write_message(as_path(output_graph), graph_def)
    return graph_def


_TAGS = {name: getattr(saved_model, name) for name in ("GPU", "SERVING", "TRAINING")}
_KEYS = {
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY": saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY,
    "PREDICT_METHOD_NAME": saved_model.PREDICT_METHOD_NAME,
    "CLASSIFY_METHOD_NAME": "tensorflow/serving/classify",
    "REGRESS_METHOD_NAME": "tensorflow/serving/regress",
    "CLASSIFY_OUTPUT_CLASSES": "classes",
    "CLASSIFY_OUTPUT_SCORES": "scores",
    **dict.fromkeys(["CLASSIFY_INPUTS", "PREDICT_INPUTS", "REGRESS_INPUTS"], "inputs"),
    **dict.fromkeys(["PREDICT_OUTPUTS", "REGRESS_OUTPUTS"], "outputs"),
}
_PARTS: dict[str, dict[str, Any]] = {
    "builder": {"SavedModelBuilder": saved_model.Builder},
    "loader": {
        "load": saved_model.load,
        "maybe_saved_model_directory": saved_model.contains_saved_model,
    },
    "signature_constants": _KEYS,
    "signature_def_utils": {
        "build_signature_def": saved_model.build_signature_def,
        "predict_signature_def": saved_model.predict_signature_def,
    },
    "tag_constants": _TAGS,
    "utils": {"build_tensor_info": saved_model.build_tensor_info},
}
SAVED_MODEL = namespace(
    "saved_model",
    saved_model,
    **_TAGS,
    **_KEYS,
    **{name: namespace(f"saved_model.{name}", **members) for name, members in _PARTS.items()},
)
GRAPH_UTIL = namespace("graph_util", graph_util, remove_training_nodes=remove_training_nodes)
TOOLS = namespace(
    "python.tools", freeze_graph=namespace("python.tools.freeze_graph", freeze_graph=freeze_graph)
)
