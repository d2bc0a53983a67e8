"""Building an interpreter from part of a graph, with the planner that sessions use."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...graph import nest
from ...graph.graph import Graph
from ...graph.ops.state import is_initializer
from ...graph.scopes import graph_of
from ...graph.tensor import Tensor
from ...shape.errors import InvalidArgumentError
from ..plan.cells import Cell, ReadResizable, Store, WriteResizable
from ..plan.control_flow import ControlFlow
from ..plan.frames import Setting
from ..plan.planner import plan_run
from ..plan.program import Program
from ..runtime.executor import Executor
from ..runtime.interpreter import Interpreter
from ..session.request import resolve_feed, resolve_fetch
from ..session.session import Session

Signature = tuple[dict[str, int], dict[str, int]]


def load_graph(
    interpreter: Interpreter, inputs: Any, outputs: Any, session: Session | None, executor: Executor
) -> tuple[Signature, list[int]]:
    """Returns the inputs and outputs by name, and the variables that the graph writes.

    Interpreters that are loaded with one `executor` share their variables.
    """
    graph = session.graph if session else graph_of([nest.flatten(outputs), nest.flatten(inputs)])
    graph._check_acyclic()
    feeds = [resolve_feed(graph, x) for x in nest.flatten(inputs)]
    fetches = [resolve_fetch(graph, y) for y in nest.flatten(outputs)]
    if len(set(feeds)) < len(feeds):
        raise ValueError("a tensor appears more than once among the inputs")
    try:
        program = plan_run(feeds, fetches, Setting(constants_may_change=True))
    except InvalidArgumentError as error:
        raise ValueError(f"the outputs cannot be computed from the inputs: {error}") from None
    for index, x in zip(program.inputs, feeds, strict=True):
        program.tensors[index] = dataclasses.replace(
            program.tensors[index], spec=x.spec.with_shape(x.dims)
        )
    tensors = [y for y in fetches if isinstance(y, Tensor)]
    for index, y in zip(program.outputs, tensors, strict=True):
        if index not in program.inputs:  # an identity leaves no node, but still names its result
            program.tensors[index] = dataclasses.replace(program.tensors[index], name=y.name)
    executor.load(program, interpreter)
    cells = [cell for cell in _cells(program) if not isinstance(cell.key, str)]
    fresh = [cell for cell in cells if not executor.variables[cell].is_initialized]
    for cell, value in zip(fresh, _values(graph, fresh, session), strict=True):
        executor.variables[cell].put(np.asarray(value))
    executor.bind(program, interpreter)
    primitives = [instruction.primitive for instruction in program.instructions]
    written = {x.cell for x in primitives if isinstance(x, Store)}
    written.update(cell for x in primitives if isinstance(x, ControlFlow) for cell in x.writes)
    signature = _named(inputs, feeds, program.inputs), _named(outputs, fetches, program.outputs)
    return signature, [
        index for index, cell in program.cells.items() if cell in written and cell in cells
    ]


def _cells(program: Program) -> dict[Cell, None]:
    """All that it or its bodies touch."""
    found = dict.fromkeys(program.cells.values())
    for primitive, *_ in program.instructions:
        if isinstance(primitive, ReadResizable | WriteResizable):
            found[primitive.cell] = None
        for body in primitive.bodies if isinstance(primitive, ControlFlow) else ():
            found |= _cells(body)
    return found


def _values(graph: Graph, cells: Sequence[Cell], session: Session | None) -> Any:
    if not cells:
        return []
    # A cell may know only a function's copy of its op.
    ops = {op.primitive: op for op in graph.get_operations()}
    wanted = [ops.get(cell.op.primitive, cell.op).results[0] for cell in cells]
    if session is not None:
        return session.run(wanted)
    with Session(graph=graph, device="cpu", compile="never") as own:
        own.run(list(filter(is_initializer, ops.values())))
        return own.run(wanted)


def _named(given: Any, elements: Sequence[Any], indices: Sequence[int]) -> dict[str, int]:
    names = (
        list(given) if isinstance(given, Mapping) else [x.name.removesuffix(":0") for x in elements]
    )
    kept = [name for name, x in zip(names, elements, strict=True) if isinstance(x, Tensor)]
    return dict(zip(kept, indices, strict=True))
