"""Reading and replacing a session's state without adding ops, as checkpoints do."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from ...graph.variables import Variable
from ...shape.spec import Array
from ..runtime.variables import Cell
from .session import Session


def _cell(session: Session, variable: Variable) -> Cell:
    session.graph.as_graph_element(variable)  # it refuses one of another graph
    return session._usable().cells.variable(variable.handle.op)


def is_initialized(session: Session, variable: Variable) -> bool:
    runtime = session._usable()
    with runtime.lock:
        return runtime.device.call(_cell, session, variable).is_initialized


def read_state(
    session: Session, variables: Sequence[Variable]
) -> tuple[list[Array], dict[str, Array]]:
    """The variables' values, and the hidden state by name, as they all were between two steps."""
    runtime = session._usable()
    if runtime.is_in_use_here:
        warnings.warn(
            "a signal handler is reading variables during a run, so they may hold part of a step "
            "unless it is compiled whole; to be sure, set a flag there and save after the run",
            stacklevel=3,
        )

    def read() -> tuple[list[Array], dict[str, Array]]:
        cells = [_cell(session, x) for x in variables]
        for cell in cells:
            cell.check_initialized()
        values = [np.array(runtime.device.download(cell.array), order="C") for cell in cells]
        return values, runtime.cells.hidden_values()

    with runtime.lock:
        return runtime.device.call(read)


def write_state(
    session: Session, values: Sequence[tuple[Variable, Array]], hidden: Mapping[str, Array]
) -> None:
    """The values must fit their variables."""
    runtime = session._usable()

    def write() -> None:
        cells = [_cell(session, x) for x, _ in values]
        for cell, (_, value) in zip(cells, values, strict=True):
            cell.put(runtime.device.upload(value))
        runtime.cells.restore_hidden(hidden)

    with runtime.lock:
        runtime.device.call(write)
