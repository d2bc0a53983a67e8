"""Reading and replacing a session's state without adding ops, as checkpoints do."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from ...graph.variables import Variable
from ...shape.spec import Array
from ..plan.cells import variable_cell
from ..runtime.variables import Storage
from .session import Session


def _storage(session: Session, variable: Variable) -> Storage:
    session.graph.as_graph_element(variable)  # it refuses one of another graph
    return session._usable().variables[variable_cell(variable.handle.op)]


def is_initialized(session: Session, variable: Variable) -> bool:
    executor = session._usable()
    with executor.lock:
        return executor.device.call(_storage, session, variable).is_initialized


def read_state(
    session: Session, variables: Sequence[Variable]
) -> tuple[list[Array], dict[str, Array]]:
    """The variables' values, and the hidden state by name, as they all were between two steps."""
    executor = session._usable()
    if executor.is_in_use_here:
        warnings.warn(
            "a signal handler is reading variables during a run, so they may hold part of a step "
            "unless it is compiled whole; to be sure, set a flag there and save after the run",
            stacklevel=3,
        )

    def read() -> tuple[list[Array], dict[str, Array]]:
        stores = [_storage(session, x) for x in variables]
        for storage in stores:
            storage.check_initialized()
        values = [
            np.array(executor.device.download(storage.array), order="C") for storage in stores
        ]
        return values, executor.variables.hidden_values()

    with executor.lock:
        return executor.device.call(read)


def write_state(
    session: Session, values: Sequence[tuple[Variable, Array]], hidden: Mapping[str, Array]
) -> None:
    """The values must fit their variables."""
    executor = session._usable()

    def write() -> None:
        stores = [_storage(session, x) for x, _ in values]
        for storage, (_, value) in zip(stores, values, strict=True):
            storage.put(value)
        executor.variables.restore_hidden(hidden)

    with executor.lock:
        executor.device.call(write)
