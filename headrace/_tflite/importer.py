"""From a `.tflite` file's subgraphs to ordinary ops.

A quantised op works on the real numbers that its integers stand for, and its result is rounded to
integers again, as the file says.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._importing.building import Trainable, Weights, importing, valid_name
from .._importing.refusals import (
    MALFORMED,
    REFUSED,
    Refusals,
    check_count,
    check_depth,
    check_size,
    invalid,
    unsupported,
)
from .._models.model import DEFAULT_SIGNATURE, Model, Signature
from .._src.graph import ops
from .._src.graph.graph import get_default_graph
from .._src.graph.names import NameTable
from .._src.graph.operation import Operation
from .._src.graph.scopes import control_dependencies, name_scope
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape import dtypes
from .._src.shape.errors import UnimplementedError
from . import stateful  # noqa: F401 (it registers its converters)
from .operators import CONVERTERS, TAKES_INTEGERS, Site
from .reading import Entry, LiteFile, Operator, Quantization, Slot, type_of

_CALLS = ("then", "else", "cond", "body", "init")


class LiteModel(Model):
    """It also has what LiteRT's interpreter tells of a model."""

    listed: Sequence[str] = ()  # the signatures that the file itself has
    details: Mapping[Tensor, Slot] = {}  # of the inputs and outputs
    states: Sequence[Variable] = ()  # of recurrent ops, which can be reset

    def _listed(self) -> Mapping[str, Signature]:
        return {key: self.signatures[key] for key in self.listed}

    def _details(self, tensor: Tensor) -> dict[str, Any]:
        slot = self.details[tensor]
        if slot.quantization is None:
            return {"name": slot.name}
        scales, zeros, axis = slot.quantization
        parameters = {
            "scales": scales.copy(),
            "zero_points": zeros.astype(np.int32),
            "quantized_dimension": axis,
        }
        single = (float(scales[0]), int(zeros[0])) if scales.size == 1 else (0.0, 0)
        return {"name": slot.name, "quantization": single, "quantization_parameters": parameters}

    def _resets(self, variable: str) -> bool:
        return any(variable.removesuffix(":0") == x.op.name for x in self.states)


def _quantization(slot: Slot) -> Quantization | None:
    is_real = slot.quantization is None or not slot.quantization.scales.any()
    return None if is_real or not type_of(slot.code).is_integer else slot.quantization


def _along(quantization: Quantization, rank: int) -> tuple[Any, Any]:
    scales, zero_points, axis = quantization
    shape = (
        [-1] + [1] * (rank - 1 - axis) if scales.size > 1 and rank > 1 else [-1] * (scales.size > 1)
    )
    return scales.reshape(shape), zero_points.astype(np.float32).reshape(shape)


def _quantized(y: Tensor, slot: Slot) -> Tensor:
    if (quantization := _quantization(slot)) is None:
        return y
    scale, zero = _along(quantization, len(slot.shape))
    return ops.cast(ops.round(ops.cast(y, dtypes.float32) / scale) + zero, type_of(slot.code))


def _real(x: Tensor, slot: Slot) -> Tensor:
    if (quantization := _quantization(slot)) is None:
        return x
    scale, zero = _along(quantization, len(slot.shape))
    return ops.multiply(ops.cast(x, dtypes.float32) - zero, scale)


class Importer:
    def __init__(self, file: LiteFile, trainable: Trainable) -> None:
        self.file, self._count = file, 0
        self._weights = Weights(
            trainable, {x.name for g in file.subgraphs for x in g.slots}, "tensor"
        )
        self._refusals = Refusals(
            x.kind for g in file.subgraphs for x in g.operators if x.kind not in CONVERTERS
        )
        self.resources: dict[tuple[str, str], Variable] = {}
        self.started: set[int] = set()  # the subgraphs that give those their first values
        self.is_starting = False
        self.states: dict[tuple[int, int], Variable] = {}
        self._slots: dict[Variable, Slot] = {}
        self.effects: list[list[Operation]] = []  # the last write of each subgraph that is open
        self._stored = functools.cache(
            lambda number, index: file.constant(file.subgraphs[number].slots[index])
        )

    def convert(self) -> LiteModel:
        file = self.file

        def calls(number: int) -> tuple[int, list[int]]:
            operators = file.subgraphs[number].operators
            callees = [
                x.options.get(f"{role}_subgraph_index") for x in operators for role in _CALLS
            ]
            return len(operators), [n for n in callees if n is not None]

        with file.reading():
            for number in {0, *[x.subgraph for x in file.entries.values()]}:
                check_size(number, calls)
        details: dict[Tensor, Slot] = {}
        named = [key for key, x in file.entries.items() if not x.subgraph]
        signatures = {key: self._signature(x, details) for key, x in file.entries.items()}
        if not named:
            slots, _, inputs, outputs = file.subgraphs[0]
            table = NameTable()  # a tensor may have no name, or be returned twice
            names = [
                table.take(table.propose(slots[n].name or "tensor")) for n in (*inputs, *outputs)
            ]
            fed, fetched = dict(zip(inputs, names, strict=False)), names[len(inputs) :]
            first = self._signature(
                Entry(0, fed, list(zip(fetched, outputs, strict=True))), details
            )
        else:
            first = signatures[named[0]]
        self._refusals.check()
        variables = [
            *self._weights.variables.values(),
            *self.resources.values(),
            *self.states.values(),
        ]
        model = LiteModel(get_default_graph(), {DEFAULT_SIGNATURE: first} | signatures, variables)
        model.inputs, model.outputs = first
        model.listed, model.details, model.states = (
            list(signatures),
            details,
            list(self.states.values()),
        )
        return model

    def _signature(self, entry: Entry, details: dict[Tensor, Slot]) -> Signature:
        """Its inputs and outputs are in the subgraph's order."""
        slots, _, inputs, outputs = self.file.subgraphs[entry.subgraph]

        def holder(slot: Slot) -> Tensor:
            return ops.placeholder(type_of(slot.code), slot.dims, valid_name(slot.name))

        holders = [self._refusals.attempt(holder, slots[n]) for n in inputs]
        results = self._refusals.attempt(self.subgraph, entry.subgraph, holders)
        if results is REFUSED:
            return Signature({}, {})
        results = [
            ops.identity(y, valid_name(slots[n].name))
            for n, y in zip(outputs, results, strict=True)
        ]
        details |= {
            x: slots[n] for x, n in zip([*holders, *results], [*inputs, *outputs], strict=True)
        }
        unnamed, named = list(entry.outputs), {}
        for n, y in zip(outputs, results, strict=True):
            if pair := next((pair for pair in unnamed if pair[1] == n), None):
                unnamed.remove(pair)
                named[pair[0]] = y
        named |= {name: results[outputs.index(n)] for name, n in unnamed}
        return Signature({entry.inputs[n]: x for n, x in zip(inputs, holders, strict=True)}, named)

    def subgraph(self, number: int, arguments: Sequence[Any]) -> list[Any]:
        """Its results. They wait for its writes, which keep their order."""
        _, operators, inputs, outputs = self.file.subgraphs[number]
        check_depth(len(self.effects))
        if len(arguments) != len(inputs):
            raise invalid(f"subgraph {number}", f"it takes {len(inputs)} inputs")
        values = dict(zip(inputs, arguments, strict=True))
        self.effects.append([])
        try:
            for operator in operators:
                self._count += 1 + len(operator.inputs) // 8
                check_count(self._count)
                values.update(
                    zip(operator.outputs, self._operator(number, operator, values), strict=False)
                )
            results = [self._operand(number, n, values, False) for n in outputs]
            if any(y is REFUSED for y in results):
                unsupported("")
            with control_dependencies(self.effects[-1]):
                return [ops.identity(y) if isinstance(y, Tensor) else y for y in results]
        finally:
            self.effects.pop()

    def rounded(self, state: Variable, value: Tensor) -> Tensor:
        """A state is kept as real numbers, but only those that its integers could stand for."""
        slot = self._slots[state]
        return ops.ensure_shape(_real(_quantized(value, slot), slot), state.dims)

    def _operand(self, number: int, index: int, values: Mapping[int, Any], is_real: bool) -> Any:
        slot = self.file.subgraphs[number].slots[index]
        if index in values:
            x = values[index]
            return _real(x, slot) if is_real and isinstance(x, Tensor) else x
        if slot.is_variable:
            if (number, index) not in self.states:
                start = functools.partial(ops.zeros, slot.shape, dtypes.float32)
                self.states[number, index] = Variable(start, False, name=valid_name(slot.name))
                self._slots[self.states[number, index]] = slot
            return self.states[number, index]
        if (value := self._stored(number, index)) is None:
            raise invalid(self.file.label, f"the tensor '{slot.name}' is used before it is made")
        if is_real and (quantization := _quantization(slot)):
            scale, zero = _along(quantization, value.ndim)
            value = ((value - zero) * scale).astype(np.float32)
        is_trained = self._weights.picks(slot.name, value.ndim > 0)
        return ops.convert_to_tensor(
            self._weights.make(slot.name, value, is_trained, (number, index))
        )

    def _operator(self, number: int, operator: Operator, values: Mapping[int, Any]) -> list[Any]:
        kind, slots = operator.kind, self.file.subgraphs[number].slots
        refused, is_real = [REFUSED] * len(operator.outputs), kind not in TAKES_INTEGERS
        if kind not in CONVERTERS or any(values.get(n) is REFUSED for n in operator.inputs):
            return refused
        results = [slots[n] for n in operator.outputs]
        label = results[0].name.partition(";")[0] if results else kind
        try:
            with name_scope(valid_name(label)), control_dependencies(self.effects[-1]):
                inputs = [
                    None if n < 0 else self._operand(number, n, values, is_real)
                    for n in operator.inputs
                ]
                made = CONVERTERS[kind](Site(self, operator.options, results), inputs)
                made = list(made) if type(made) in (list, tuple) else [made]
                pairs = zip(made, results, strict=True)
                return [_checked(_quantized(y, x) if is_real else y, x) for y, x in pairs]
        except UnimplementedError as error:
            self._refusals.note(error, kind)
            return refused
        except MALFORMED as error:
            raise invalid(f"the {kind} that makes '{label}'", error) from None


def _checked(y: Any, slot: Slot) -> Any:
    if isinstance(y, Tensor) and y.dtype is not type_of(slot.code):
        raise TypeError(f"it gives {y.dtype}, where the file has {type_of(slot.code)}")
    return y


def load_lite(data: bytes, label: str, name: str | None, trainable: Trainable = False) -> LiteModel:
    file = LiteFile(data, label)
    with importing(name):
        return Importer(file, trainable).convert()
