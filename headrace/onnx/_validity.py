"""Making an exported model obey its opset's type constraints, and refusing one that is invalid."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from .._src.shape import dtypes
from .._src.shape.dtypes import DType
from .._src.shape.errors import UnimplementedError
from ._files import CODES, dtype_of

OPSET = 18
# These only pick among their operands, so integers pass through a float that holds them.
_PICKING = {"Clip", "Max", "MaxPool", "Min", "Relu"}


def _refusal(problem: str) -> UnimplementedError:
    return UnimplementedError(None, None, f"cannot export {problem}")


def _type_name(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(CODES[dtype]).lower()})"


@functools.cache
def _constraints(kind: str) -> tuple[list[str], list[str], dict[str, list[str]]]:
    """The type parameter of each input and each output, and what each parameter allows."""
    schema = onnx.defs.get_schema(kind, OPSET)
    allowed = {x.type_param_str: list(x.allowed_type_strs) for x in schema.type_constraints}
    if kind == "ScatterND":  # ONNX Runtime loads one that adds halves, and then fails to run it
        allowed["T"] = [x for x in allowed["T"] if "float16" not in x]
    return [x.type_str for x in schema.inputs], [y.type_str for y in schema.outputs], allowed


def _stand_ins(kind: str, dtype: DType) -> list[DType]:
    """The types in which the op gives the same result, once that is cast back."""
    if dtype.is_floating:
        return [dtypes.float32] if dtype.size < 4 else []
    if kind == "Neg" and dtype is dtypes.uint64:
        return [dtypes.int64]  # both wrap around
    floats = [dtypes.float32] if kind in _PICKING else []
    return [x for x in (dtypes.int32, dtypes.int64, *floats) if np.can_cast(dtype.numpy, x.numpy)]


def _with_casts(node: Any, types: dict[str, int], fresh: Callable[[str], str]) -> list[Any]:
    inputs, outputs, allowed = _constraints(node.op_type)
    before, after, changes = [], [], {}
    for n, name in enumerate(node.input):
        parameter = inputs[min(n, len(inputs) - 1)]  # the last may be variadic
        if not (types.get(name) and parameter in allowed):
            continue
        if _type_name(dtype := dtype_of(types[name])) in allowed[parameter]:
            continue
        wider = [x for x in _stand_ins(node.op_type, dtype) if _type_name(x) in allowed[parameter]]
        if not wider:
            raise _refusal(f"'{node.name}' to ONNX, whose {node.op_type} does not take {dtype}")
        changes[parameter], node.input[n] = dtype, fresh(name)
        before.append(onnx.helper.make_node("Cast", [name], [node.input[n]], to=CODES[wider[0]]))
    for n, name in enumerate(node.output):
        if original := changes.get(outputs[min(n, len(outputs) - 1)]):
            node.output[n] = fresh(name)
            after.append(
                onnx.helper.make_node("Cast", [node.output[n]], [name], to=CODES[original])
            )
    return [*before, node, *after]


def _graphs(graph: Any) -> Iterator[Any]:
    """Inner ones first."""
    for node in graph.node:
        for attribute in node.attribute:
            yield from _graphs(attribute.g) if attribute.HasField("g") else ()
    yield graph


def make_valid(model: onnx.ModelProto, fresh: Callable[[str], str]) -> None:
    """`fresh` gives a name that the model does not have."""
    try:
        inferred = onnx.shape_inference.infer_shapes(model).graph
        types = {x.name: x.data_type for x in inferred.initializer}
        for graph in _graphs(inferred):
            values = (*graph.input, *graph.value_info, *graph.output)
            types.update({x.name: x.type.tensor_type.elem_type for x in values})
        for graph in list(_graphs(model.graph)):
            nodes = [x for node in graph.node for x in _with_casts(node, types, fresh)]
            if (count := len(graph.node)) < len(nodes):
                graph.node.extend(nodes)
                del graph.node[:count]
        onnx.checker.check_model(model, full_check=True)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        DecodeError,
        ValueError,
    ) as error:
        raise _refusal(f"this graph to ONNX, whose checker refuses it: {error}") from None
