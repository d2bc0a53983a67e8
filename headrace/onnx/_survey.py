"""What is learnt from an ONNX model's structure before any of it is converted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import onnx

from .._importing import refusals
from ._operators import CONVERTERS, OLDER_OPSETS

# For each domain, the oldest and the newest opset whose ops the converters were written against.
_KNOWN_OPSETS = {"": (11, 29), "ai.onnx.ml": (2, 5), "ai.onnx.preview.training": (1, 1)}
Opsets = Mapping[str, int]
# Inputs that hold statistics or settings, which are not for an optimizer to change.
_UNTRAINED_INPUTS = {
    "BatchNormalization": (3, 4),
    "Resize": (1, 2),
    "Clip": (1, 2),
    "Pow": (1,),
    "QuantizeLinear": (1,),
    "DequantizeLinear": (1,),
    "RotaryEmbedding": (1, 2),
    "OneHot": (1, 2),
    "Upsample": (1,),
    "NonMaxSuppression": (3, 4),
    "RoiAlign": (1,),
    "STFT": (2,),
}


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def function_key(item: onnx.NodeProto | onnx.FunctionProto) -> tuple[str, str, str]:
    return (
        domain_of(item),
        item.op_type if isinstance(item, onnx.NodeProto) else item.name,
        item.overload,
    )


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    pending = list(nodes)
    for node in pending:
        yield node
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]


def schema_of(node: onnx.NodeProto, opsets: Opsets) -> onnx.defs.OpSchema | None:
    version = min(opsets.get(domain_of(node), 0), 1 << 20)
    if not isinstance(node.op_type, str) or not isinstance(node.domain, str):
        return None  # protobuf gives bytes for what is not UTF-8
    if version < 1 or not onnx.defs.has(node.op_type, version, domain_of(node)):
        return None
    return onnx.defs.get_schema(node.op_type, version, domain_of(node))


def converter_name(schema: onnx.defs.OpSchema) -> str:
    return f"{schema.domain}.{schema.name}" if schema.domain else str(schema.name)


def has_converter(schema: onnx.defs.OpSchema) -> bool:
    """An op of an older opset will do if it has not changed since."""
    name, version = converter_name(schema), schema.since_version
    if name not in CONVERTERS:
        return False
    oldest, newest = _KNOWN_OPSETS[schema.domain]
    known = max(OLDER_OPSETS.get(name, oldest), version)
    is_same = onnx.defs.get_schema(schema.name, known, schema.domain).since_version == version
    return bool(is_same and version <= newest)


def label_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else str(node.op_type)


def unsupported_ops(model: onnx.ModelProto) -> Iterator[str]:
    functions = {function_key(function): function for function in model.functions}
    local = set(functions)
    pending = [(model.graph.node, opsets_of(model))]
    for nodes, opsets in pending:
        for node in walk(nodes):
            if function := functions.pop(function_key(node), None):
                pending.append((function.node, opsets_of(model) | opsets_of(function)))
            if function_key(node) not in local and (problem := refusal(node, opsets)):
                yield problem


def check_size(model: onnx.ModelProto) -> None:
    functions = {function_key(function): function for function in model.functions}

    def calls(key: tuple[str, str, str] | None) -> tuple[int, list[tuple[str, str, str]]]:
        keys = list(map(function_key, walk((functions[key] if key else model.graph).node)))
        return len(keys), [x for x in keys if x in functions]

    refusals.check_size(None, calls)


def refusal(node: onnx.NodeProto, opsets: Opsets) -> str | None:
    schema = schema_of(node, opsets)
    if schema and (
        has_converter(schema) or schema.has_function or schema.has_context_dependent_function
    ):
        return None
    is_only_version = schema and converter_name(schema) in CONVERTERS
    return label_of(node) + (f" of opset {opsets.get(domain_of(node))}" if is_only_version else "")


def untrained_names(model: onnx.ModelProto) -> set[str]:
    nodes = list(walk(model.graph.node))
    names = {
        name
        for node in nodes
        for position, name in enumerate(node.input)
        if position in _UNTRAINED_INPUTS.get(node.op_type, ())
    }
    for node in reversed(nodes):  # exporters pass equal tensors on through Identity
        if node.op_type == "Identity" and not names.isdisjoint(node.output):
            names.update(node.input)
    return names
