"""From an ONNX model to ordinary ops."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from .._importing.building import Trainable, Weights, importing, valid_name
from .._importing.refusals import (
    MALFORMED,
    REFUSED,
    Refusals,
    check_count,
    invalid,
    unsupported,
)
from .._models.model import DEEPEST_NESTING, DEFAULT_SIGNATURE, Model, Signature
from .._models.stored_names import FORMER_NAME
from .._src.graph import ops
from .._src.graph.graph import get_default_graph
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape import dtypes
from .._src.shape.algebra import Dims
from .._src.shape.errors import InvalidArgumentError, UnimplementedError
from .._src.shape.paths import AnyPath
from .._src.shape.spec import Array, Spec
from . import _origins as origins
from . import _survey as survey
from ._files import CODES, Source, array_of, dtype_of, read_model
from ._operators import CONVERTERS, Node

_signature = functools.cache(inspect.signature)


def _dims(value: onnx.ValueInfoProto) -> Dims:
    if not value.type.tensor_type.HasField("shape"):
        return None
    sizes = value.type.tensor_type.shape.dim
    return tuple(
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else None for x in sizes
    )


def spec_of(value: onnx.ValueInfoProto) -> Spec:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        unsupported(f"the {kind or 'missing type'} of '{value.name}'")
    return Spec(dtype_of(value.type.tensor_type.elem_type), _dims(value))


def fed_inputs(graph: onnx.GraphProto, given: Iterable[str] = ()) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs too. Those count only if they are `given`."""
    weights = {tensor.name for tensor in graph.initializer}.difference(given)
    return [value for value in graph.input if value.name not in weights]


@dataclasses.dataclass(frozen=True)
class _Scope:
    """The values that nodes can name, and within a function, the attributes of its call."""

    values: ChainMap[str, Any]
    opsets: survey.Opsets
    attributes: Mapping[str, onnx.AttributeProto] = dataclasses.field(default_factory=dict)
    depth: int = 0

    def inner(self, **changes: Any) -> _Scope:
        if self.depth >= DEEPEST_NESTING:
            raise ValueError(f"functions and subgraphs nest past the limit of {DEEPEST_NESTING}")
        return dataclasses.replace(self, depth=self.depth + 1, **changes)


class Importer:
    def __init__(self, model: onnx.ModelProto, path: AnyPath | None, trainable: Trainable) -> None:
        survey.check_size(model)
        self._model, self._path = model, path
        self._functions = {survey.function_key(function): function for function in model.functions}
        self._untrained = survey.untrained_names(model)
        self._refusals = Refusals(survey.unsupported_ops(model))
        self._count = 0
        graphs = [x.g for node in survey.walk(model.graph.node) for x in node.attribute]
        names = {x.name for graph in (model.graph, *graphs) for x in graph.initializer}
        self._names = origins.module_names(model.graph)
        self._weights = Weights(
            origins.by_either_name(trainable, self._names), names, "initializer"
        )

    def convert(self, given: Mapping[str, Any]) -> Model:
        """`given` has a tensor, or a spec for a placeholder, for any of the inputs."""
        graph, opsets = self._model.graph, survey.opsets_of(self._model)
        if (
            self._model.ir_version > onnx.IR_VERSION
            or opsets.get("", 0) > onnx.defs.onnx_opset_version()
        ):
            versions = f"IR version {self._model.ir_version} and opset {opsets.get('')}"
            unsupported(f"the model has {versions}, which need a newer `onnx` package")
        scope = _Scope(ChainMap(), opsets)
        inputs = {
            x.name: self._refusals.attempt(self._input, x, given.get(x.name))
            for x in fed_inputs(graph, given)
        }
        results = self._graph(graph, scope, inputs)
        self._refusals.check()
        if doubts := origins.doubts(self._model, self._weights.variables, self._names):
            warnings.warn("; ".join(doubts), stacklevel=3)
        outputs = {
            y.name: ops.identity(x, valid_name(y.name))
            for y, x in zip(graph.output, results, strict=True)
        }
        signatures = {DEFAULT_SIGNATURE: Signature(inputs, outputs)}
        return Model(get_default_graph(), signatures, list(self._weights.variables.values()))

    def _input(self, value: onnx.ValueInfoProto, given: Any) -> Tensor:
        spec = given if isinstance(given, Spec) else spec_of(value)
        if given is None or given is spec:
            return ops.placeholder(spec.dtype, spec.shape, valid_name(value.name))
        return ops.ensure_shape(
            ops.convert_to_tensor(given, spec.dtype), spec.shape, valid_name(value.name)
        )

    def _weight(self, tensor: onnx.TensorProto, scope: _Scope) -> Tensor | Variable:
        value, name = array_of(tensor, self._path), tensor.name
        is_trained = self._weights.picks(name, value.ndim > 0 and name not in self._untrained)
        # A loop's body may be traced more than once, and two bodies may use one name.
        key = tensor.SerializeToString() if scope.depth and is_trained else name
        weight = self._weights.make(self._names.get(name, name), value, is_trained, key)
        if name in self._names and isinstance(weight, Variable):
            weight.op.set_attr(FORMER_NAME, (valid_name(self._names[name]), valid_name(name)))
        return weight

    def _graph(self, graph: onnx.GraphProto, scope: _Scope, inputs: Mapping[str, Any]) -> list[Any]:
        if graph.sparse_initializer:
            unsupported("sparse initializers")
        scope.values.update(
            {
                x.name: self._refusals.attempt(self._weight, x, scope)
                for x in graph.initializer
                if x.name not in inputs
            }
        )
        scope.values.update(inputs)
        ranks = {x.name: _dims(x) for x in (*graph.value_info, *graph.output)}
        return self._nodes(graph.node, scope, [y.name for y in graph.output], ranks)

    def _nodes(
        self,
        nodes: Sequence[onnx.NodeProto],
        scope: _Scope,
        wanted: Sequence[str],
        declared: Mapping[str, Dims],
    ) -> list[Any]:
        def value(name: str) -> Any:
            if name and name not in scope.values:
                is_later = any(name in node.output for node in nodes)
                cause = (
                    "before it is made, in a cycle or out of order"
                    if is_later
                    else "but never made"
                )
                raise InvalidArgumentError(None, None, f"the ONNX value '{name}' is used {cause}")
            return scope.values[name] if name else None

        for node in nodes:
            self._count += 1
            check_count(self._count)
            results = self._node(node, [value(name) for name in node.input], scope)
            for name, y in zip(node.output, results, strict=False):
                if (
                    isinstance(y, Tensor)
                    and y.dims is None
                    and (dims := declared.get(name)) is not None
                ):
                    y = ops.ensure_shape(y, [None] * len(dims))  # declared sizes are often stale
                scope.values[name] = y
        return [value(name) for name in wanted]

    def _node(self, node: onnx.NodeProto, inputs: list[Any], scope: _Scope) -> Sequence[Any]:
        label, function = survey.label_of(node), self._functions.get(survey.function_key(node))
        refused = [REFUSED] * len(node.output)
        if not function and (problem := survey.refusal(node, scope.opsets)):
            self._refusals.add(problem)
            return refused
        if any(x is REFUSED for x in inputs):
            return refused
        try:
            with name_scope(valid_name(node.name or node.op_type)):
                inputs = [x if x is None else ops.convert_to_tensor(x) for x in inputs]
                attributes = _attributes(node, scope)
                if function:
                    return self._call(function, attributes, inputs, scope)
                return self._operator(node, attributes, inputs, scope)
        except UnimplementedError as error:
            self._refusals.note(error, label)
            return refused
        except MALFORMED as error:
            raise invalid(f"the {label} node '{node.name}'", error) from None

    def _operator(
        self,
        node: onnx.NodeProto,
        attributes: Mapping[str, onnx.AttributeProto],
        inputs: list[Any],
        scope: _Scope,
    ) -> Sequence[Any]:
        schema = survey.schema_of(node, scope.opsets)
        assert schema
        _check(schema, attributes, inputs)
        defaults = {
            name: x.default_value for name, x in schema.attributes.items() if x.default_value.type
        }
        if not survey.has_converter(schema):
            function = _body(
                schema, node, {**defaults, **attributes}, inputs, scope.opsets[schema.domain]
            )
            for opset in function.opset_import:  # the standard's older bodies hold at 11 too
                opset.version = opset.version if opset.domain else max(opset.version, 11)
            return self._call(function, {**defaults, **attributes}, inputs, scope)
        convert = CONVERTERS[survey.converter_name(schema)]
        values = {name: self._value(x, scope) for name, x in {**defaults, **attributes}.items()}
        parameters = _signature(convert).parameters
        for name in () if "attributes" in parameters else values.keys() - parameters.keys():
            if name not in defaults or values.pop(name) != self._value(defaults[name], scope):
                unsupported(f"the attribute {name}")
        used = [bool(name) for name in node.output]
        try:
            results = convert(Node(schema.since_version, len(used)), *inputs, **values)
        except TypeError:
            # ONNX allows strings in more ops than headrace does, so the model may well be valid.
            if any(x is not None and x.dtype is dtypes.string for x in inputs):
                unsupported("strings")
            raise
        results = list(results) if isinstance(results, list | tuple) else [results]
        if any(used[len(results) :]):
            unsupported(f"more than {len(results)} outputs")
        return [
            y() if is_used and callable(y) else y for y, is_used in zip(results, used, strict=False)
        ]

    def _call(
        self,
        function: onnx.FunctionProto,
        attributes: Mapping[str, onnx.AttributeProto],
        inputs: list[Any],
        scope: _Scope,
    ) -> list[Any]:
        inner = scope.inner(
            values=ChainMap(
                dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
            ),
            opsets={**scope.opsets, **survey.opsets_of(function)},
            attributes={**{x.name: x for x in function.attribute_proto}, **attributes},
        )
        self._nodes(function.node, inner, [], {})
        return [inner.values.get(name) for name in function.output]

    def _value(self, attribute: onnx.AttributeProto, scope: _Scope) -> Any:
        value: Any = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return array_of(value, self._path)
        if isinstance(value, onnx.GraphProto):
            return functools.partial(self._subgraph, value, scope)
        if attribute.type == attribute.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value

    def _subgraph(self, graph: onnx.GraphProto, scope: _Scope, *arguments: Tensor) -> list[Tensor]:
        inputs = dict(zip([x.name for x in graph.input], arguments, strict=True))
        results = self._graph(graph, scope.inner(values=scope.values.new_child()), inputs)
        if any(y is REFUSED for y in results):
            unsupported("")  # the cause has been noted
        return [ops.convert_to_tensor(y) for y in results]


def _attributes(node: onnx.NodeProto, scope: _Scope) -> dict[str, onnx.AttributeProto]:
    found = {
        x.name: scope.attributes.get(x.ref_attr_name) if x.ref_attr_name else x
        for x in node.attribute
    }
    return {name: x for name, x in found.items() if x is not None}


def _check(
    schema: Any, attributes: Mapping[str, onnx.AttributeProto], inputs: Sequence[Any]
) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ValueError(f"it has {len(inputs)} inputs, not {[x.name for x in schema.inputs]}")
    for name, declared in schema.attributes.items():
        if declared.required and name not in attributes:
            raise ValueError(f"it lacks the attribute {name}")
    for name, attribute in attributes.items():
        if name not in schema.attributes or attribute.type != schema.attributes[name].type.value:
            raise ValueError(f"its attribute {name} is unknown, or has the wrong type")


def _body(
    schema: Any,
    node: onnx.NodeProto,
    attributes: Mapping[str, onnx.AttributeProto],
    inputs: Sequence[Any],
    opset: int,
) -> onnx.FunctionProto:
    """The standard's own definition of an op in terms of others."""

    def nearest(versions: Sequence[int]) -> int:
        return max([x for x in versions if x <= opset], default=min(versions))

    if not schema.has_context_dependent_function:
        return onnx.FunctionProto.FromString(
            schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
        )
    names = [name if x is not None else "" for name, x in zip(node.input, inputs, strict=True)]
    call = onnx.helper.make_node(node.op_type, names, node.output, domain=node.domain)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [
        onnx.TypeProto()
        if x is None
        else onnx.helper.make_tensor_type_proto(CODES[x.dtype], x.dims)
        for x in inputs
    ]
    try:
        function = onnx.FunctionProto.FromString(
            schema.get_context_dependent_function_with_opset_version(
                nearest(schema.context_dependent_function_opset_versions),
                call.SerializeToString(),
                [proto.SerializeToString() for proto in types],
            )
        )
    except Exception as error:  # C++ raises several kinds
        raise ValueError(str(error)) from None
    if not function.node:
        unsupported("these operands, for which ONNX gives no definition")
    return function


def load(
    path: Source,
    trainable: Trainable = False,
    *,
    inputs: Mapping[str, Tensor | Array] | None = None,
    name: str | None = None,
) -> Model:
    """Add an ONNX model, from a file, bytes or a `ModelProto`, to the default graph.

    Weights become constants, or variables if they are `trainable`: True, a list of initializers' names,
    or a function of a name. `inputs` gives tensors or values to use for placeholders, or for defaults.
    """
    model, file = read_model(path)
    if unknown := (inputs or {}).keys() - {x.name for x in model.graph.input}:
        raise ValueError(f"the model has no input {sorted(unknown)[0]!r}")
    with importing(name):
        return Importer(model, file, trainable).convert(inputs or {})
