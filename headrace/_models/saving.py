"""Writing a saved model."""

from __future__ import annotations

import contextlib
import json
import secrets
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._io.atomic import ABANDONED_SECONDS, replacing
from .._io.checkpoint import write_arrays
from .._src.engine.plan.dependencies import order_ops
from .._src.engine.session.session import Session
from .._src.engine.session.snapshot import is_initialized, read_state
from .._src.function.function import Caller, Function
from .._src.graph.defaults import get_default_session
from .._src.graph.evaluation import handles_objects
from .._src.graph.graph import Graph
from .._src.graph.operation import Operation
from .._src.graph.ops.constants import Placeholder
from .._src.graph.ops.state import VarHandleOp, is_initializer
from .._src.graph.ordering import in_order
from .._src.graph.primitive import Primitive
from .._src.graph.tensor import Symbolic, Tensor
from .._src.graph.variables import Variable
from .._src.shape.errors import FailedPreconditionError, UnimplementedError
from .._src.shape.paths import AnyPath, PathLike, as_path
from .._src.shape.spec import Array
from .attributes import RUNS_PYTHON, check_attributes, encode, encode_primitive
from .description import DESCRIPTION, FORMAT, VERSION, WEIGHTS, check_size, text_of
from .model import DEFAULT_SIGNATURE, Signature, graph_for, signature_of


def _runs_python(primitive: Primitive) -> bool:
    if isinstance(primitive, Caller):
        return any(map(_holds_python, primitive.functions))
    return isinstance(primitive, RUNS_PYTHON)


def _handles_strings(op: Operation) -> bool:
    functions = op.primitive.functions if isinstance(op.primitive, Caller) else []
    return handles_objects(y.spec for y in op.results) or any(
        _handles_strings(x) for function in functions for x in function.body.get_operations()
    )


def _holds_python(function: Function) -> bool:
    return any(_runs_python(op.primitive) for op in function.operations)


def ordered(graph: Graph) -> list[Operation]:
    ops = graph.get_operations()
    return in_order({op: [*[x.op for x in op.inputs], *op.control_inputs] for op in ops})


class Writer:
    """Bodies and functions are numbered so that each comes after all that it refers to."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.bodies: list[Any] = []
        self.functions: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._variables: dict[Primitive, int] = {}
        self._names: dict[int, str] = {}  # of arrays, by identity

    def _array(self, value: Array, name: str) -> dict[str, Any]:
        if id(value) not in self._names:
            name = f"{name}#{len(self.arrays)}" if name in self.arrays else name
            self._names[id(value)], self.arrays[name] = name, value
        return {"array": self._names[id(value)]}

    def _body(self, body: Graph) -> int:
        if body not in self._numbers:
            self.bodies.append([self.op(op) for op in ordered(body)])
            self._numbers[body] = len(self.bodies) - 1
        return self._numbers[body]

    def function(self, function: Function) -> int:
        key = function.body, function.name, function.definition, function._gradient
        if key not in self._numbers:
            gradient = function.gradient_function
            record = {
                "name": function.name,
                "body": self._body(function.body),
                "inputs": [x.name for x in function.inputs],
                "outputs": [[name, y.name] for name, y in function._outputs.items()],
                "effects": [[name, op.name] for name, op in function._control_outputs.items()],
                "description": function.description,
                "attrs": encode(function._attrs, self._store(function.name)),
                "gradient": self.function(gradient)
                if gradient
                else function._gradient and "python",
            }
            self._numbers[key] = len(self.functions)
            self.functions.append(record)
        return self._numbers[key]

    def _store(self, name: str) -> Any:
        def store(value: Any) -> Any:
            if isinstance(value, Function):
                return {"function": self.function(value)}
            if isinstance(value, Tensor):
                return {"tensor": [self._body(value.graph), value.name]}
            return self._array(value, name)

        return store

    def constant(self, name: str, value: Array, key: str) -> dict[str, Any]:
        return {"name": name, "type": "Const", "attrs": {"value": self._array(value, key)}}

    def op(self, op: Operation) -> dict[str, Any]:
        primitive, store = op.primitive, self._store(op.name)
        try:
            check_attributes(primitive)
            record = {"name": op.name, **encode_primitive(primitive, store)}
            optional = {
                "inputs": [x.name for x in op.inputs],
                "after": [source.name for source in op.control_inputs],
                "device": op.device,
                "claims": encode(op._node["claims"], store),
                "notes": op._extra_attrs and encode(op._extra_attrs, store),
                "taped": isinstance(primitive, Caller) and encode(list(primitive.taped), store),
            }
        except (TypeError, ValueError) as error:
            raise op.error(UnimplementedError, str(error)) from None
        if isinstance(primitive, VarHandleOp):
            record["variable"] = self._variables.setdefault(primitive, len(self._variables))
        return record | {key: value for key, value in optional.items() if value}


def needed_ops(signature: Signature) -> list[Operation]:
    ops = list(order_ops(signature.outputs.values(), set(signature.inputs.values())))
    if unfed := [op.name for op in ops if isinstance(op.primitive, Placeholder)]:
        raise ValueError(f"the outputs also need {', '.join(map(repr, unfed))} among the inputs")
    return ops


def _savable(graph: Graph, needed: set[Operation]) -> dict[Operation, None]:
    """All ops but those that run Python or depend on one that does."""
    kept: dict[Operation, None] = {}
    for op in ordered(graph):
        if _handles_strings(op) and op in needed:
            raise op.error(UnimplementedError, "handles strings, which a saved model cannot hold")
        if _runs_python(op.primitive) and op in needed:
            raise op.error(UnimplementedError, "runs Python, and a saved model holds no code")
        sources = [*[x.op for x in op.inputs], *op.control_inputs]
        is_plain = not (_runs_python(op.primitive) or _handles_strings(op))
        if is_plain and all(source in kept for source in sources):
            kept[op] = None
        elif op in needed:
            raise op.error(UnimplementedError, "depends on Python code, which cannot be saved")
    if left := [op.name for op in graph.get_operations() if op not in kept]:
        message = f"{len(left)} ops that need Python code are not saved, starting with '{left[0]}'"
        warnings.warn(message, stacklevel=3)
    return kept


def variable_values(
    graph: Graph, needed: Iterable[Operation], session: Session | None
) -> dict[Operation, Array]:
    """By each variable's initializer. Only one that is not needed may lack a value."""
    variables = [Variable._of(op) for op in graph.get_operations() if is_initializer(op)]
    used = {op.primitive for op in needed}
    session = session or get_default_session()
    has_value = {x for x in variables if session and is_initialized(session, x)}
    for x in variables:
        if x not in has_value and x.op.primitive in used:
            advice = "initialise it first" if session else "pass the session that holds it"
            raise x.op.error(FailedPreconditionError, f"has no value to save; {advice}")
    variables = [x for x in variables if x in has_value]
    values = read_state(session, variables)[0] if session else []
    return {x.initializer: value for x, value in zip(variables, values, strict=True)}


def _op_records(
    writer: Writer, ops: Iterable[Operation], values: Mapping[Operation, Array], named: set[Any]
) -> list[Any]:
    """A variable's stored value takes the place of its initial one, so that no initializer loses it."""
    records: dict[str, Any] = {}
    replaced = {
        source.op: write
        for write in values
        if len((source := write.inputs[1]).consumers()) == len(source.op.results) == 1
        and not (source.op.primitive.is_stateful or source.op.control_outputs)
        and named.isdisjoint([source, source.op])
    }
    for op in ops:
        if write := replaced.get(op):
            records[op.name] = writer.constant(op.name, values[write], write.inputs[0].op.name)
            continue
        record = writer.op(op)
        if op in values and op.inputs[1].op not in replaced:
            name = op.graph._names.propose(f"{op.inputs[0].op.name}/saved_value")
            records[name] = writer.constant(name, values[op], op.inputs[0].op.name)
            record["inputs"][1] = f"{name}:0"
        records[op.name] = record
    return list(records.values())


def describe(
    writer: Writer,
    graph: Graph,
    signatures: Mapping[str, Signature],
    ops: dict[Operation, None],
    values: Any,
) -> dict[str, Any]:
    collections = {
        key: [x for x in items if isinstance(x, Symbolic | Operation) and _op_of(x) in ops]
        for key, items in graph._collections.items()
        if isinstance(key, str)
    }
    named = {x for signature in signatures.values() for side in signature for x in side.values()}
    named.update(x for items in collections.values() for x in items)
    description = {
        "format": FORMAT,
        "version": VERSION,
        "signatures": {
            key: {
                "inputs": [[name, x.name] for name, x in inputs.items()],
                "outputs": [[name, y.name] for name, y in outputs.items()],
            }
            for key, (inputs, outputs) in signatures.items()
        },
        "seed": encode(graph.seed, np.asarray),
        "collections": {
            key: [x.name for x in items] for key, items in collections.items() if items
        },
        "unfeedable": sorted(x.name for x in graph._unfeedable if x.op in ops),
        "ops": _op_records(writer, ops, values, named),
        "library": [
            [writer.function(function), gradient and writer.function(gradient)]
            for name, function in graph.functions.items()
            if not _holds_python(function)
            and not ((gradient := graph._library.gradient_of(name)) and _holds_python(gradient))
        ],
    }
    description |= {"functions": writer.functions, "bodies": writer.bodies}
    check_size(description)
    return description


def _op_of(element: Symbolic | Operation) -> Operation:
    return element if isinstance(element, Operation) else element.element.op


def _write(folder: AnyPath, description: dict[str, Any], arrays: Mapping[str, Array]) -> None:
    """New weights get a new name, so replacing the description is what switches models."""
    target, weights = folder / DESCRIPTION, folder / f"weights-{secrets.token_hex(4)}.safetensors"
    text = text_of(description | {"weights": weights.name})
    folder.mkdir(parents=True, exist_ok=True)
    stored = target.read_bytes() if target.exists() else b""
    earlier = stored.decode(json.detect_encoding(stored), "replace")
    if earlier and FORMAT not in earlier:
        raise FileExistsError(f"{target} is not headrace's, so it is not replaced")
    write_arrays(weights, {name: np.asarray(x, order="C") for name, x in arrays.items()}, {})
    with replacing(target) as temporary:
        try:
            temporary.write_bytes(text)
        except BaseException:
            weights.unlink()
            raise
    for old in folder.iterdir():
        if WEIGHTS.fullmatch(old.name) and old != weights:
            with contextlib.suppress(OSError):
                if old.name in earlier or old.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    old.unlink()


def save(
    path: PathLike,
    inputs: Any,
    outputs: Any,
    session: Session | None = None,
    *,
    signatures: Mapping[str, Sequence[Any]] | None = None,
) -> None:
    """Write a whole graph, with its variables' values in `session`, to the folder `path`, atomically.

    `inputs` and `outputs` are lists or dicts of tensors, and make the signature "serving_default".
    `signatures` names further pairs of them.
    """
    graph = graph_for(inputs, outputs, session)
    graph._check_acyclic()
    pairs = {**(signatures or {}), DEFAULT_SIGNATURE: (inputs, outputs)}
    resolved = {key: signature_of(graph, *pair) for key, pair in pairs.items()}
    needed = {op for signature in resolved.values() for op in needed_ops(signature)}
    values = variable_values(graph, needed, session)
    needed.update(x.op for signature in resolved.values() for x in signature.inputs.values())
    needed.update(values)
    writer = Writer()
    description = describe(writer, graph, resolved, _savable(graph, needed), values)
    _write(as_path(path), description, writer.arrays)
