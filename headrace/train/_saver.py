"""`Saver`."""

from __future__ import annotations

import contextlib
import difflib
import glob
import threading
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._io import checkpoint_folders as folders
from .._io.checkpoint import file_of, write_arrays
from .._models.meta_graphs import MetaGraphWriter
from .._models.stored_names import Part, Parts, as_stored, joined
from .._src.engine.session.session import Session
from .._src.engine.session.snapshot import read_state
from .._src.engine.session.snapshot import write_state as write_session
from .._src.graph.forking import give_lock
from .._src.graph.graph import Graph, GraphKeys, get_default_graph
from .._src.graph.scopes import get_collection
from .._src.graph.tensor import Symbolic
from .._src.graph.variables import Variable, global_variables
from .._src.shape import algebra
from .._src.shape.errors import DataLossError, InvalidArgumentError, NotFoundError
from .._src.shape.paths import AnyPath, PathLike, as_path, matches, spelled_out


class Saver:
    """Saves and restores variables: a list, a dict from names in the file, or by default all.

    A saver of all variables under their own names also keeps the random streams and the loss scale.
    It deletes all but the last `max_to_keep` of its checkpoints, sparing one every so many hours.
    It restores TensorFlow's checkpoints too, and with `format="tensorflow"` it writes them.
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
        format: str = "headrace",
    ) -> None:
        if format not in ("headrace", "tensorflow"):
            raise ValueError(f"format is 'headrace' or 'tensorflow', not {format!r}")
        given = global_variables() if var_list is None else var_list
        pairs = list(given.items()) if isinstance(given, Mapping) else [(None, x) for x in given]
        if not pairs and not allow_empty:
            raise ValueError("there are no variables to save")
        self._parts: Parts = {}
        for key, variable in pairs:
            if not isinstance(variable, Variable):
                raise TypeError(f"only variables can be saved, but got {variable!r}")
            self._parts[key or variable.handle.op.name] = [Part(variable)]
        self._is_foreign, self._meta = format == "tensorflow", MetaGraphWriter()
        if var_list is None and (tables := get_collection(GraphKeys.SAVEABLE_OBJECTS)):
            problem = f"a Saver does not store the table '{tables[0].name}'; save its export()"
            warnings.warn(f"{problem}, and make it with checkpoint=False", stacklevel=2)
        everything = pairs[0][1].graph.get_collection(GraphKeys.GLOBAL_VARIABLES) if pairs else []
        self._is_whole = all(self._parts.get(x.op.name) == [Part(x)] for x in everything)
        self._reshape, self._max_to_keep, self._digits = reshape, max_to_keep, 8 * pad_step_number
        self._period = keep_checkpoint_every_n_hours * 3600
        self._next_spared = time.time() + self._period
        self._kept: dict[str, float] = {}  # with the time of saving
        give_lock(self, "_lock", threading.RLock)

    @classmethod
    def _of(cls, parts: Parts, is_whole: bool, max_to_keep: int | None) -> Saver:
        """The saver that a file describes."""
        saver = cls([], max_to_keep=max_to_keep, allow_empty=True)
        saver._parts, saver._is_whole = parts, is_whole
        return saver

    def _files(self, prefix: str) -> list[AnyPath]:
        """Those of a checkpoint in its own format. The first says whether there is one."""
        if self._is_foreign:
            return [
                as_path(f"{prefix}.index"),
                *map(as_path, matches(f"{glob.escape(prefix)}.data-*-of-*")),
            ]
        return [file_of(prefix)]

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes of the checkpoints that it has saved and not deleted, oldest first."""
        return list(self._kept)

    def recover_last_checkpoints(self, checkpoint_paths: Sequence[str]) -> None:
        """Take charge of earlier checkpoints, so that `max_to_keep` counts them."""
        files = {x: self._files(x)[0] for x in map(spelled_out, checkpoint_paths)}
        self._kept = {x: file.stat().st_mtime for x, file in files.items() if file.exists()}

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
        """Write `save_path`, or `save_path-STEP`, atomically, and return that prefix.

        The graph goes beside it, for `import_meta_graph`.
        """
        prefix = spelled_out(save_path)
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, Symbolic) else global_step
            prefix += f"-{int(step):0{self._digits}d}"
        folder = file_of(prefix).parent
        variables = [part.variable for parts in self._parts.values() for part in parts]
        values, hidden = read_state(sess, variables)
        named = joined(self._parts, dict(zip(variables, values, strict=True)))
        with self._lock:
            folder.mkdir(parents=True, exist_ok=True)
            if self._is_foreign:
                from .._tensorflow.checkpoints import write_tensorflow_checkpoint

                write_tensorflow_checkpoint(prefix, named)
            else:
                hidden = hidden if self._is_whole else {}
                write_arrays(file_of(prefix), named, hidden, supersedes=folders.index_mark(prefix))
            if write_meta_graph and not self._owns_graph(prefix, meta_graph_suffix):
                problem = f"{prefix}.{meta_graph_suffix} is TensorFlow's, and keeps its old graph"
                warnings.warn(f"{problem}; save under another name to write this one", stacklevel=2)
            elif write_meta_graph:
                try:
                    self._write_graph(sess.graph, as_path(f"{prefix}.{meta_graph_suffix}"))
                except (TypeError, ValueError) as error:  # the checkpoint is what matters
                    warnings.warn(f"{prefix} is saved without its graph: {error}", stacklevel=2)
            if write_state:
                self._record(prefix, folder / (latest_filename or "checkpoint"), meta_graph_suffix)
        return prefix

    def _owns_graph(self, prefix: str, suffix: str) -> bool:
        """The graph beside a checkpoint of TensorFlow's belongs to that."""
        is_there = as_path(f"{prefix}.{suffix}").exists()
        return self._is_foreign or not (is_there and folders.tensorflow_tables(prefix))

    def _write_graph(self, graph: Graph, path: AnyPath) -> None:
        if self._is_foreign:
            from .._tensorflow.messages import write_message
            from .._tensorflow.writing import meta_graph_of

            write_message(path, meta_graph_of(graph, self._parts, self._max_to_keep))
        else:
            self._meta.write(path, graph, self._parts, self._is_whole, self._max_to_keep)

    def export_meta_graph(
        self,
        filename: PathLike | None = None,
        *,
        as_text: bool = False,
        clear_devices: bool = False,
    ) -> Any:
        """Write the default graph and this saver's names, for `import_meta_graph`.

        With `as_text` or no file, it is TensorFlow's `MetaGraphDef`, which is also returned.
        """
        graph = get_default_graph()
        if filename is not None and not as_text:
            as_path(filename).parent.mkdir(parents=True, exist_ok=True)
            return self._write_graph(graph, as_path(filename))
        from .._tensorflow.messages import write_message
        from .._tensorflow.writing import meta_graph_of

        meta = meta_graph_of(graph, self._parts, self._max_to_keep)
        if filename is not None:
            write_message(as_path(filename), meta, is_text=True)
        return meta

    def _record(self, prefix: str, state: AnyPath, suffix: str) -> None:
        """The old ones go only once the folder's record no longer names them."""
        path = file_of(prefix).resolve()
        kept = {x: at for x, at in self._kept.items() if file_of(x).resolve() != path}
        kept[prefix] = time.time()
        old = {x: kept.pop(x) for x in list(kept)[: -self._max_to_keep if self._max_to_keep else 0]}
        leaving = [*kept, *(old if self._is_foreign else ())]
        folders.write_state(state, [*_tensorflows(state, leaving), *kept])
        self._kept = kept
        for old_path, saved_at in old.items():
            if saved_at > self._next_spared:
                self._next_spared += self._period
            else:
                meta = (
                    [as_path(f"{old_path}.{suffix}")] if self._owns_graph(old_path, suffix) else []
                )
                for file in (*self._files(old_path), *meta):
                    file.unlink(missing_ok=True)

    def restore(self, sess: Session, save_path: PathLike | AnyPath | None) -> None:
        """Load the variables, which need no initializer. If anything is amiss, nothing changes."""
        if save_path is None:
            raise ValueError(
                "cannot restore from None, which is what a folder with no checkpoint gives"
            )
        checkpoint = folders.open_checkpoint(save_path)
        named = as_stored(self._parts, checkpoint.shapes)
        if missing := [name for name in named if name not in checkpoint.shapes]:
            unused = [name for name in checkpoint.shapes if name not in named]
            near = difflib.get_close_matches(missing[0], unused, 1)
            hint = f"; it does have '{near[0]}'" if near else ""
            raise NotFoundError(
                None, None, f"{checkpoint.path} lacks {', '.join(map(repr, missing))}{hint}"
            )
        values, problems = [], []
        for name, parts in named.items():
            whole = checkpoint.read(name)
            for part in parts:
                value, variable = part.of(whole), part.variable
                if self._reshape and value.size == algebra.count(variable.dims):
                    value = value.reshape(variable.dims)
                fits = algebra.compatible(value.shape, variable.dims)
                if value.dtype != variable.dtype.numpy or not fits:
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


def _tensorflows(state: AnyPath, apart_from: Iterable[str]) -> list[str]:
    """TensorFlow's checkpoints that a folder's record names. They stay in it."""
    with contextlib.suppress(FileNotFoundError, DataLossError):
        others = {file_of(x).resolve() for x in apart_from}
        found = folders.read_state(state, str(state.parent))[0]
        named = dict.fromkeys([*found.all_model_checkpoint_paths, found.model_checkpoint_path])
        return [
            x for x in named if folders.tensorflow_tables(x) and file_of(x).resolve() not in others
        ]
    return []
