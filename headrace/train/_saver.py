"""`Saver`."""

from __future__ import annotations

import difflib
import os
import threading
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._io.checkpoint import Checkpoint, PathLike, file_of, write_checkpoint, write_state
from .._src.engine.session.session import Session
from .._src.engine.session.snapshot import read_state
from .._src.engine.session.snapshot import write_state as write_session
from .._src.graph.forking import give_lock
from .._src.graph.graph import GraphKeys
from .._src.graph.scopes import get_collection
from .._src.graph.tensor import Symbolic
from .._src.graph.variables import Variable, global_variables
from .._src.shape import algebra
from .._src.shape.errors import InvalidArgumentError, NotFoundError


class Saver:
    """Saves and restores variables: a list, a dict from names in the file, or by default all.

    A saver of all variables under their own names also keeps the random streams and the loss scale.
    It deletes all but the last `max_to_keep` of its checkpoints, sparing one every so many hours.
    """

    _lock: threading.RLock

    def __init__(
        self,
        var_list: Iterable[Variable] | Mapping[str, Variable] | None = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        *,
        allow_empty: bool = False,
        write_version: Any = None,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
    ) -> None:
        given = global_variables() if var_list is None else var_list
        pairs = list(given.items()) if isinstance(given, Mapping) else [(None, x) for x in given]
        if not pairs and not allow_empty:
            raise ValueError("there are no variables to save")
        self._variables: dict[str, Variable] = {}
        for key, variable in pairs:
            if not isinstance(variable, Variable):
                raise TypeError(f"only variables can be saved, but got {variable!r}")
            self._variables[key or variable.handle.op.name] = variable
        everything = pairs[0][1].graph.get_collection(GraphKeys.GLOBAL_VARIABLES) if pairs else []
        if var_list is None and (tables := get_collection(GraphKeys.SAVEABLE_OBJECTS)):
            problem = f"a Saver does not store the table '{tables[0].name}'; save its export()"
            warnings.warn(f"{problem}, and make it with checkpoint=False", stacklevel=2)
        self._is_whole = all(self._variables.get(x.op.name) is x for x in everything)
        self._reshape, self._max_to_keep, self._digits = reshape, max_to_keep, 8 * pad_step_number
        self._period = keep_checkpoint_every_n_hours * 3600
        self._next_spared = time.time() + self._period
        self._kept: dict[str, float] = {}  # with the time of saving
        give_lock(self, "_lock", threading.RLock)

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes of the checkpoints that it has saved and not deleted, oldest first."""
        return list(self._kept)

    def recover_last_checkpoints(self, checkpoint_paths: Sequence[str]) -> None:
        """Take charge of earlier checkpoints, so that `max_to_keep` counts them."""
        self._kept = {
            x: file_of(x).stat().st_mtime for x in checkpoint_paths if file_of(x).exists()
        }

    def save(
        self,
        sess: Session,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
    ) -> str:
        """Write `save_path`, or `save_path-STEP`, atomically, and return that prefix. No graph is written."""
        prefix = os.fspath(save_path)
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, Symbolic) else global_step
            prefix += f"-{int(step):0{self._digits}d}"
        folder = file_of(prefix).parent
        values, hidden = read_state(sess, list(self._variables.values()))
        with self._lock:
            folder.mkdir(parents=True, exist_ok=True)
            named = dict(zip(self._variables, values, strict=True))
            write_checkpoint(prefix, named, hidden if self._is_whole else {})
            if write_state:
                self._record(prefix, folder / (latest_filename or "checkpoint"))
        return prefix

    def _record(self, prefix: str, state: Path) -> None:
        """The old ones go only once the folder's record no longer names them."""
        path = file_of(prefix).resolve()
        kept = {x: at for x, at in self._kept.items() if file_of(x).resolve() != path}
        kept[prefix] = time.time()
        old = {x: kept.pop(x) for x in list(kept)[: -self._max_to_keep if self._max_to_keep else 0]}
        write_state(state, kept)
        self._kept = kept
        for old_path, saved_at in old.items():
            if saved_at > self._next_spared:
                self._next_spared += self._period
            else:
                file_of(old_path).unlink(missing_ok=True)

    def restore(self, sess: Session, save_path: PathLike | None) -> None:
        """Load the variables, which need no initializer. If anything is amiss, nothing changes."""
        if save_path is None:
            raise ValueError(
                "cannot restore from None, which is what a folder with no checkpoint gives"
            )
        checkpoint = Checkpoint(save_path)
        if missing := [name for name in self._variables if name not in checkpoint.shapes]:
            unused = [name for name in checkpoint.shapes if name not in self._variables]
            near = difflib.get_close_matches(missing[0], unused, 1)
            hint = f"; it does have '{near[0]}'" if near else ""
            raise NotFoundError(
                None, None, f"{checkpoint.path} lacks {', '.join(map(repr, missing))}{hint}"
            )
        values, problems = [], []
        for name, variable in self._variables.items():
            value = checkpoint.read(name)
            if self._reshape and value.size == algebra.count(variable.dims):
                value = value.reshape(variable.dims)
            if value.dtype != variable.dtype.numpy or not algebra.compatible(
                value.shape, variable.dims
            ):
                found = f"{value.dtype}{algebra.show(value.shape)}"
                problems.append(
                    f"'{name}' is {found} in the file, but {variable.spec} in the graph"
                )
            values.append((variable, value))
        if problems:
            raise InvalidArgumentError(
                None, None, "\n  ".join([f"{checkpoint.path} does not fit:", *problems])
            )
        write_session(sess, values, checkpoint.hidden if self._is_whole else {})
