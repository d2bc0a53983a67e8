"""TensorFlow's SavedModel: a folder with a graph, its signatures and a checkpoint."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ._importing.building import importing, tensor_names
from ._models.stored_names import Part, namesakes
from ._src.engine.session.session import Session
from ._src.graph.graph import GraphKeys
from ._src.graph.tensor import Tensor
from ._src.shape.paths import PathLike, as_path
from ._tensorflow.messages import CODES, message, set_dims, write_message
from .train import Saver

__all__ = [
    "Builder", "build_signature_def", "build_tensor_info", "contains_saved_model", "load",
    "predict_signature_def", "simple_save",
]  # fmt: skip

SERVING, TRAINING, GPU = "serve", "train", "gpu"
DEFAULT_SERVING_SIGNATURE_DEF_KEY, PREDICT_METHOD_NAME = (
    "serving_default",
    "tensorflow/serving/predict",
)


def contains_saved_model(export_dir: PathLike) -> bool:
    """Whether the folder has a SavedModel's file."""
    return any((as_path(export_dir) / x).is_file() for x in ("saved_model.pb", "saved_model.pbtxt"))


def load(
    sess: Session,
    tags: Iterable[str],
    export_dir: PathLike,
    import_scope: str | None = None,
    *,
    clear_devices: bool = False,
    input_map: Mapping[str, Any] | None = None,
) -> Any:
    """Add the graph with these tags to the session's, and restore its variables and tables there.

    Returns its `MetaGraphDef`, whose `signature_def` names the inputs and outputs.
    """
    from ._tensorflow.meta_graphs import MetaGraph
    from ._tensorflow.models import choose_meta_graph, setup_names, start_from, variables_of

    proto, prefix = choose_meta_graph(as_path(export_dir), tags), variables_of(as_path(export_dir))
    earlier = namesakes(sess.graph, import_scope)
    with sess.graph.as_default(), importing(import_scope):
        meta = MetaGraph(proto)
        if proto.object_graph_def.nodes:  # TensorFlow 2 writes no initializers
            start_from(meta, prefix, meta.importer.nodes.values())
        meta.importer.convert(None, tensor_names(input_map))
        meta.add_collections(True)
    if (restorer := meta.restorer(earlier)).parts:
        Saver._of(*restorer).restore(sess, prefix)
    sess.run([meta.importer.element(name, {}) for name in setup_names(proto)])
    return proto


def build_tensor_info(tensor: Tensor) -> Any:
    """The `TensorInfo` by which a signature names a tensor."""
    info = message("TensorInfo")(name=tensor.name, dtype=CODES[tensor.dtype])
    set_dims(info.tensor_shape, tensor.dims)
    return info


def build_signature_def(
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    method_name: str | None = None,
) -> Any:
    """A `SignatureDef` of `TensorInfo`s by name."""
    return message("SignatureDef")(inputs=inputs, outputs=outputs, method_name=method_name)


def predict_signature_def(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> Any:
    """A `SignatureDef` of tensors by name."""
    sides = ({key: build_tensor_info(x) for key, x in side.items()} for side in (inputs, outputs))
    return build_signature_def(next(sides), next(sides), PREDICT_METHOD_NAME)


class Builder:
    """Writes a SavedModel to a folder that is new or empty."""

    def __init__(self, export_dir: PathLike) -> None:
        self._folder, self._proto = as_path(export_dir), message("SavedModel")()
        if self._folder.exists() and any(self._folder.iterdir()):
            raise AssertionError(f"{export_dir} is not empty; give a new folder for the SavedModel")

    def add_meta_graph_and_variables(
        self,
        sess: Session,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Any] | None = None,
        *,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
    ) -> None:
        """Take the session's graph, and write its global variables. Either op is run after loading."""
        from ._tensorflow.models import variables_of
        from ._tensorflow.writing import meta_graph_of

        if self._proto.meta_graphs:
            raise AssertionError("a SavedModel has one set of variables, and they have been added")
        graph, signatures = sess.graph, signature_def_map or {}
        variables = {x.handle.op.name: x for x in graph.get_collection(GraphKeys.GLOBAL_VARIABLES)}
        sides = [side for x in signatures.values() for side in (x.inputs, x.outputs)]
        setup = [graph.as_graph_element(x) for x in (main_op, legacy_init_op) if x is not None]
        wanted = [graph.get_tensor_by_name(x.name) for side in sides for x in side.values()]
        meta = meta_graph_of(graph, {k: [Part(x)] for k, x in variables.items()}, 5, wanted + setup)
        meta.meta_info_def.tags.extend(tags)
        for key, signature in signatures.items():
            meta.signature_def[key].CopyFrom(signature)
        for op in setup[:1]:
            meta.collection_def["saved_model_main_op"].node_list.value.append(op.name)
        if variables:
            saver = Saver(variables, format="tensorflow")
            saver.save(
                sess, str(variables_of(self._folder)), write_meta_graph=False, write_state=False
            )
        self._proto.saved_model_schema_version = 1
        self._proto.meta_graphs.append(meta)

    def save(self, as_text: bool = False) -> str:
        """Write the graph, which completes the SavedModel, and return that file's path."""
        path = self._folder / ("saved_model.pbtxt" if as_text else "saved_model.pb")
        write_message(path, self._proto, as_text)
        return str(path)


def simple_save(
    session: Session,
    export_dir: PathLike,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    legacy_init_op: Any = None,
) -> None:
    """Write a SavedModel for serving, with one signature."""
    builder = Builder(export_dir)
    signatures = {DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)}
    builder.add_meta_graph_and_variables(session, [SERVING], signatures, main_op=legacy_init_op)
    builder.save()
