"""Reading a saved model, which is untrusted: nothing in it is run, and all of it is checked."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

import networkx as nx

from .._importing.building import importing
from .._importing.refusals import MALFORMED
from .._io.checkpoint import Checkpoint, DamagedOrNewer
from .._src.function.function import Caller, Function
from .._src.graph.graph import Graph, GraphKeys
from .._src.graph.operation import Operation
from .._src.graph.ops.state import VarHandleOp, is_initializer
from .._src.graph.primitive import Primitive
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape.errors import DataLossError, NotFoundError, OpError, UnimplementedError
from .._src.shape.paths import AnyPath
from .._src.shape.spec import Array, frozen_array
from .._src.shape.strings import as_strings
from .attributes import decode, decode_primitive
from .description import (
    DESCRIPTION,
    FORMAT,
    MOST_BYTES,
    VERSION,
    WEIGHTS,
    check_size,
    checksum,
    entry,
)
from .model import DEFAULT_SIGNATURE, Model, Signature, signature_of

Ops = dict[str, Operation]  # by their names in the file


@contextmanager
def _within(what: str) -> Iterator[None]:
    try:
        yield
    except (*MALFORMED, OpError) as error:
        problem = f"it lacks {error}" if type(error) is KeyError else str(error)
        raise ValueError(f"{what}: {problem.partition('  built at')[0].strip()}") from None


def element_of(ops: Ops, name: str) -> Any:
    op_name, colon, index = name.partition(":")
    if op_name not in ops:
        raise ValueError(f"there is no op '{op_name}'")
    if colon and not (index.isdecimal() and int(index) < len(ops[op_name].results)):
        raise ValueError(f"the index in '{name}' is out of range")
    return ops[op_name].results[int(index)] if colon else ops[op_name]


def _tensor(ops: Ops, name: str) -> Tensor:
    if not isinstance(found := element_of(ops, name), Tensor):
        raise TypeError(f"'{name}' is no tensor")
    return found


def _check_order(records: Sequence[Any]) -> None:
    places = {record["name"]: place for place, record in enumerate(records)}
    if len(places) < len(records):
        raise ValueError("two ops have one name")
    edges = [
        (name.partition(":")[0], record["name"])
        for record in records
        for name in (*record.get("inputs", ()), *record.get("after", ()))
    ]
    if late := [edge for edge in edges if places.get(edge[0], -1) >= places[edge[1]]]:
        if not nx.is_directed_acyclic_graph(digraph := nx.DiGraph(edges)):
            names = [repr(edge[0]) for edge in nx.find_cycle(digraph)]
            raise ValueError(f"there is a cycle through {', '.join(names[:8])}")
        raise ValueError(f"'{late[0][1]}' comes before its input '{late[0][0]}'")


def _lost_gradient(*arguments: Any) -> NoReturn:
    raise LookupError("this function's gradient was Python code, which a saved model cannot hold")


class Reader:
    def __init__(self, description: Mapping[str, Any], weights: Checkpoint) -> None:
        self._description, self._weights = description, weights
        self._bodies: list[tuple[Graph, Ops]] = []
        self._functions: dict[int, Function] = {}
        self._variables: dict[int, Primitive] = {}
        self._replaced: Mapping[str, Tensor] = {}

    def _fetch(self, tag: str, content: Any) -> Array | Tensor | Function:
        if tag == "array":
            return frozen_array(self._weights.read(content))
        if tag == "strings":
            return frozen_array(
                as_strings(list(map(bytes.fromhex, content[1]))).reshape(content[0])
            )
        if tag == "tensor":
            return _tensor(entry(self._bodies, content[0], "body")[1], content[1])
        if tag == "function":
            return self._function(content)
        raise ValueError(f"there is no kind of attribute {tag!r}")

    def _function(self, number: int) -> Function:
        record = entry(self._description["functions"], number, "function")
        if number not in self._functions:
            body, ops = entry(self._bodies, record["body"], "body")
            function = Function(
                record["name"],
                body,
                [_tensor(ops, name) for name in record["inputs"]],
                {str(key): _tensor(ops, name) for key, name in record["outputs"]},
                {str(key): ops[name] for key, name in record["effects"]},
                str(record["description"]),
            )
            function._attrs = dict(decode(record["attrs"], self._fetch))
            if (gradient := record["gradient"]) is not None:
                is_lost = gradient == "python"
                function._gradient = _lost_gradient if is_lost else self._function(gradient)
            self._functions[number] = function
        return self._functions[number].copy()

    def _add(self, graph: Graph, record: Mapping[str, Any], ops: Ops, scope: str) -> Operation:
        primitive = decode_primitive(record, self._fetch)
        inputs = [_tensor(ops, name) for name in record.get("inputs", ())]
        for position, name in enumerate(record.get("inputs", ())):
            if name in self._replaced and self._replaced[name].graph is graph:
                inputs[position] = self._replaced[name]
        if isinstance(primitive, VarHandleOp):
            primitive = self._variables.setdefault(record["variable"], primitive)
        if isinstance(primitive, Caller):
            slots = decode(record.get("taped", []), self._fetch)
            primitive.taped.update({slot.element: None for slot in slots})
            for function, given in primitive.bindings(inputs):
                if [x.dtype for x in given] != [x.dtype for x in function.inputs]:
                    raise TypeError(f"its inputs do not fit the function '{function.name}'")
        op = graph.add_op(primitive, inputs, f"{scope}{record['name']}/")
        for name in record.get("after", ()):
            graph._link_control(ops[name], op)
        for index, dims in decode(record.get("claims", []), self._fetch):
            entry(op.results, index, "output").set_shape(dims)
        op._device = str(record.get("device", ""))
        op._extra_attrs = dict(decode(record.get("notes", []), self._fetch))
        return op

    def _ops(self, graph: Graph, records: Sequence[Any], scope: str = "") -> Ops:
        _check_order(records)
        ops: Ops = {}
        for record in records:
            with _within(f"op '{record['name']}'"):
                ops[record["name"]] = self._add(graph, record, ops, scope)
        return ops

    def read(
        self, graph: Graph, scope: str, replaced: Mapping[str, Tensor]
    ) -> tuple[Ops, dict[Tensor, Variable]]:
        """The ops, and the variables by their handles. Ops read `replaced` tensors for the file's."""
        description, self._replaced = self._description, replaced
        check_size(description)
        for number, records in enumerate(description["bodies"]):
            with _within(f"body {number}"):
                self._bodies.append((body := Graph(), self._ops(body, records)))
        ops = self._ops(graph, description["ops"], scope)
        for name in replaced:
            _tensor(ops, name)
        for number, gradient in description["library"]:
            graph.add_function(
                self._function(number), None if gradient is None else self._function(gradient)
            )
        for name in description["unfeedable"]:
            graph.prevent_feeding(_tensor(ops, name))
        collections = {
            key: [element_of(ops, name) for name in names]
            for key, names in description["collections"].items()
        }
        trained = set(collections.get(GraphKeys.TRAINABLE_VARIABLES, ()))
        variables = {
            op.inputs[0]: Variable._of(op, op.inputs[0] in trained)
            for op in ops.values()
            if is_initializer(op)
        }
        for key, items in collections.items():
            graph.get_collection_ref(key).extend(variables.get(item, item) for item in items)
        if graph.seed is None and (seed := decode(description["seed"], self._fetch)) is not None:
            graph.seed = int(seed)
        return ops, variables


def _signature(graph: Graph, ops: Ops, record: Mapping[str, Any]) -> Signature:
    sides = [
        {key: element_of(ops, name) for key, name in record[side]} for side in Signature._fields
    ]
    return signature_of(graph, *sides)


def _description(path: AnyPath) -> tuple[dict[str, Any], bool]:
    """Also whether it passes its checksum, if it has one."""
    if not path.is_file():
        raise NotFoundError(None, None, f"there is no saved model at {path.parent}")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is past the limit of {MOST_BYTES >> 20} MiB")
    with _within("it is truncated, or is not JSON"):
        description = json.loads(text := path.read_bytes())  # which knows byte-order marks
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise ValueError("it is not a headrace model")
    is_intact = "checksum" not in description or description["checksum"] == checksum(text)
    if not isinstance(description["version"], int | float) or description["version"] < 1:
        raise ValueError(f"{description['version']!r} is not a version number")
    if description["version"] != VERSION:
        problem = (
            f"{path} has format version {description['version']!r}, and needs a newer headrace"
        )
        raise UnimplementedError(None, None, problem) if is_intact else DamagedOrNewer.of(problem)
    if not WEIGHTS.fullmatch(description["weights"]):
        raise ValueError(f"its weights must be in its own folder, not {description['weights']!r}")
    return description, is_intact


@contextmanager
def reading(location: AnyPath) -> Iterator[None]:
    try:
        yield
    except (UnimplementedError, NotFoundError, DataLossError):
        raise
    except (*MALFORMED, OpError) as error:
        problem = f"it lacks {error}" if type(error) is KeyError else error
        raise DataLossError(None, None, f"cannot load {location}: {problem}") from None


@contextmanager
def _failing_checksum(location: AnyPath) -> Iterator[None]:
    """The block still runs, so that the error can also tell an editor what else is wrong."""
    problem = f"{location} is damaged: it fails its checksum; if you edited it, delete that line"
    try:
        yield
    except OpError as error:
        problem += f"\n  also, {error}"
    raise DataLossError(None, None, problem)


def load_own(location: AnyPath, name: str | None) -> Model:
    location = (
        location if location.suffix == ".json" and not location.is_dir() else location / DESCRIPTION
    )
    with reading(location):
        description, is_intact = _description(location)
    verdict = nullcontext() if is_intact else _failing_checksum(location)
    with importing(name) as (graph, scope), verdict, reading(location):
        weights = Checkpoint(location.with_name(description["weights"]))
        if DEFAULT_SIGNATURE not in description["signatures"]:
            raise ValueError(f"it lacks the signature '{DEFAULT_SIGNATURE}'")
        ops, variables = Reader(description, weights).read(graph, scope, {})
        signatures = {
            key: _signature(graph, ops, record) for key, record in description["signatures"].items()
        }
        return Model(graph, signatures, list(variables.values()))
