"""From the ops that some outputs need to an ONNX model."""

from __future__ import annotations

import functools
import glob
import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .._io.atomic import replacing
from .._models.model import graph_for, signature_of
from .._models.rewrites import REWRITES
from .._models.saving import needed_ops, variable_values
from .._src.engine.plan.dependencies import order_ops
from .._src.engine.session.session import Session
from .._src.function.function import Function
from .._src.graph import ops
from .._src.graph.graph import Graph
from .._src.graph.operation import Operation
from .._src.graph.primitive import Primitive, as_tuple
from .._src.graph.tensor import Tensor
from .._src.shape.dtypes import DType, as_dtype
from .._src.shape.errors import UnimplementedError
from .._src.shape.paths import AnyPath, as_path
from .._src.shape.spec import Array, Spec
from .._src.shape.version import VERSION
from ._control_flow import CONTROL_FLOW
from ._files import CODES, MOST_BYTES
from ._translations import TRANSLATIONS as ORDINARY
from ._validity import OPSET, make_valid

TRANSLATIONS = ORDINARY | CONTROL_FLOW
IR_VERSION = 8
_SMALL = 1024  # bytes; the values of such constants may decide shapes
_DEEPEST = 31  # protobuf reads 100 levels, and a subgraph takes 3
_ALIGNMENT = 4096  # so that a runtime can map external data into memory
Value = Any  # an ONNX name, or for a tape, a dict of them by slot


class Writer:
    """Adds ONNX nodes. A subgraph's nodes may name the values of the graphs around it."""

    def __init__(
        self, taken: Iterable[str], variables: Mapping[Primitive, tuple[str, Array]]
    ) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, Array] = {}
        self.refusals: dict[str, None] = {}
        self._taken = dict.fromkeys(taken, 0)
        self.values: dict[Tensor, Value] = {}  # of the graph that is being written
        self.used: set[Tensor] = set()  # of its tensors, those that something reads
        self._variables = variables
        self._stored: dict[int, str] = {}  # by the array's identity
        self._label = "value"
        self._depth = 0

    def name(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name

    def constant(self, value: Array, name: str | None = None) -> str:
        if id(value) not in self._stored:
            self._stored[id(value)] = name = self.name(name or f"{self._label}/const")
            self.arrays[name] = value
        return self._stored[id(value)]

    def variable(self, handle: Primitive) -> str:
        if handle not in self._variables:
            raise NotImplementedError("a variable that has no value")
        name, value = self._variables[handle]
        return self.constant(value, name)

    def node(self, kind: str, inputs: Sequence[Any], count: int, **attributes: Any) -> list[str]:
        """An input is a name, an array, or else integers."""
        arrays = (
            x if isinstance(x, str) else np.asarray(x, getattr(x, "dtype", np.int64))
            for x in inputs
        )
        names = [x if isinstance(x, str) else self.constant(x) for x in arrays]
        outputs = [self.name(self._label) for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.node(kind, inputs, 1, **attributes)[0]

    def cast(self, x: str, dtype: DType) -> str:
        return self("Cast", x, to=CODES[dtype])

    def subgraph(
        self, inputs: Sequence[Spec], build: Callable[..., Sequence[tuple[str, Spec]]]
    ) -> onnx.GraphProto:
        if self._depth == _DEEPEST:
            raise NotImplementedError(f"branches and loops nested more than {_DEEPEST} deep")
        outer, self.nodes = self.nodes, []
        self._depth += 1
        try:
            names = [self.name("argument") for _ in inputs]
            results = [(self("Identity", y), spec) for y, spec in build(*names)]
            arguments = zip(names, inputs, strict=True)
            return _graph(
                self.nodes,
                self.name("body"),
                *([_typed(*x) for x in side] for side in (arguments, results)),
            )
        finally:
            self.nodes = outer
            self._depth -= 1

    def inline(
        self, function: Function, arguments: Sequence[Value], wanted: Sequence[Tensor] | None = None
    ) -> list[Value]:
        """The values of `wanted` tensors of the body, by default its outputs."""
        wanted = function.outputs if wanted is None else wanted
        given = dict(zip(function.inputs, arguments, strict=True))
        results = self.write(given, [*wanted, *function.control_outputs])[: len(wanted)]
        if None in results:
            raise NotImplementedError("")  # the cause has been noted
        return results

    def rewritten(
        self, build: Callable[..., Any], op: Operation, inputs: Sequence[Value]
    ) -> list[Value]:
        """The op as simpler ones, which `build` adds to a graph of their own."""
        with Graph().as_default():
            holders = [
                ops.placeholder(x.dtype, x.dims, f"input{n}") for n, x in enumerate(op.inputs)
            ]
            with ops.graph_of([]).name_scope(op.name):
                results = as_tuple(build(op.primitive, *holders))
        return self.write(dict(zip(holders, inputs, strict=True)), results)

    def write(self, given: Mapping[Tensor, Value], wanted: Sequence[Any]) -> list[Value]:
        """None stands for what an unsupported op would have made."""
        outer = self.values, self.used, self._label
        values = self.values = dict(given)
        order = order_ops(wanted, set(given))
        self.used = {*wanted, *[x for op in order for x in op.inputs]}
        for op in order:
            kind = op.primitive.saved_name
            inputs, self._label = [values.get(x) for x in op.inputs], op.name
            results: Any = ()
            try:
                if kind not in TRANSLATIONS and kind not in REWRITES:
                    raise NotImplementedError(op.type)
                if None not in inputs and kind in REWRITES:
                    results = self.rewritten(REWRITES[kind], op, inputs)
                elif None not in inputs:
                    results = TRANSLATIONS[kind](self, op, *inputs)
            except NotImplementedError as error:
                self.refusals.update({str(error): None} if str(error) else {})
            results = results if isinstance(results, list | tuple) else [results]
            values.update(
                {y: x for y, x in zip(op.results, results, strict=False) if y not in given}
            )
        self.values, self.used, self._label = outer
        return [values.get(y) for y in wanted]


def _typed(name: str, spec: Spec) -> onnx.ValueInfoProto:
    dims = spec.shape and [
        f"{name}_{axis}" if size is None else size for axis, size in enumerate(spec.shape)
    ]
    return onnx.helper.make_tensor_value_info(name, CODES[spec.dtype], dims)


def _names_read(node: onnx.NodeProto) -> set[str]:
    return {*node.input}.union(*[_names_read(inner) for x in node.attribute for inner in x.g.node])


def _graph(
    nodes: Sequence[onnx.NodeProto], name: str, inputs: list[Any], outputs: list[Any]
) -> onnx.GraphProto:
    live, kept = {y.name for y in outputs}, []
    for node in reversed(nodes):
        if not live.isdisjoint(node.output):
            live |= _names_read(node)
            kept.append(node)
    return onnx.helper.make_graph(kept[::-1], name, inputs, outputs)


def _write_outside(model: onnx.ModelProto, arrays: Mapping[str, Array], path: AnyPath) -> AnyPath:
    """Write weights beside the model's file, under a name that their content decides."""
    flat = {name: np.ascontiguousarray(x).view(np.uint8).data for name, x in arrays.items()}
    checksum = zlib.crc32(str([x.nbytes for x in flat.values()]).encode())
    checksum = functools.reduce(lambda crc, x: zlib.crc32(x, crc), flat.values(), checksum)
    data = path.with_name(f"{path.name}.{checksum:08x}.data")
    with replacing(data) as temporary, temporary.open("wb") as file:
        for name, x in arrays.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = model.graph.initializer.add(
                name=name, dims=x.shape, data_type=CODES[as_dtype(x.dtype)]
            )
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": x.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(flat[name])
    return data


def _write(model: onnx.ModelProto, weights: Mapping[str, Array], path: AnyPath) -> None:
    """The external data of the model that it replaces is deleted last."""
    path.parent.mkdir(parents=True, exist_ok=True)
    beside: list[AnyPath] = list(
        path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.data")
    )
    earlier = path.read_bytes() if beside and path.is_file() else b""
    data = None
    if sum(x.nbytes for x in weights.values()) + model.ByteSize() > MOST_BYTES * 0.99:
        data = _write_outside(model, weights, path)
    else:
        model.graph.initializer.extend(_initializers(weights))
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())
    for old in beside:
        if old != data and os.fsencode(old.name) in earlier:
            old.unlink(missing_ok=True)


def _initializers(arrays: Mapping[str, Array]) -> Iterable[onnx.TensorProto]:
    return (onnx.numpy_helper.from_array(x, name) for name, x in arrays.items())


def export(
    path: str | os.PathLike[str], inputs: Any, outputs: Any, session: Session | None = None
) -> None:
    """Write what `outputs` need as an ONNX file, atomically, with the variables' values in `session`.

    `inputs` and `outputs` are lists or dicts of tensors of known rank. Assertions are left out.
    """
    graph = graph_for(inputs, outputs, session)
    graph._check_acyclic()
    signature = signature_of(graph, inputs, outputs)
    for x in (*signature.inputs.values(), *signature.outputs.values()):
        if not isinstance(x, Tensor):
            raise ValueError(f"ONNX's inputs and outputs are tensors, but '{x.name}' is an op")
        if x.dtype.is_host_only:
            raise UnimplementedError(None, None, f"cannot export the {x.dtype} '{x.name}' to ONNX")
        if x.dims is None:
            raise ValueError(f"ONNX needs '{x.name}' to have a known rank; set its shape")
    if shared := [
        name for name, y in signature.outputs.items() if signature.inputs.get(name, y) is not y
    ]:
        raise ValueError(f"an input and an output cannot both be named '{shared[0]}' in ONNX")
    found = variable_values(graph, needed_ops(signature), session)
    values = {
        write.inputs[0].op.primitive: (write.inputs[0].op.name, x) for write, x in found.items()
    }
    writer = Writer([*signature.inputs, *signature.outputs], values)
    results = writer.write(
        {x: name for name, x in signature.inputs.items()}, list(signature.outputs.values())
    )
    if writer.refusals or None in results:
        raise UnimplementedError(
            None,
            None,
            f"cannot export {'; '.join(writer.refusals) or 'the gradient of a function'} to ONNX",
        )
    for name, y in zip(signature.outputs, results, strict=True):
        if y != name:
            writer.nodes.append(onnx.helper.make_node("Identity", [y], [name]))
    body = _graph(
        writer.nodes,
        "headrace",
        *([_typed(name, x.spec) for name, x in side.items()] for side in signature),
    )
    model = onnx.helper.make_model(
        body,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="headrace",
        producer_version=VERSION,
    )
    read = set().union(*map(_names_read, body.node))
    arrays = {name: x for name, x in writer.arrays.items() if name in read}
    weights = {name: x for name, x in arrays.items() if x.nbytes > _SMALL}
    model.graph.initializer.extend(
        _initializers({k: x for k, x in arrays.items() if k not in weights})
    )
    # As inputs, the weights are checked without being copied.
    model.graph.input.extend(
        _typed(name, Spec(as_dtype(x.dtype), x.shape)) for name, x in weights.items()
    )
    make_valid(model, writer.name)
    del model.graph.input[len(signature.inputs) :]
    _write(model, weights, as_path(path))
