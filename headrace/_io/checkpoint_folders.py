"""Finding checkpoints, of our format or TensorFlow's, by their prefix or a folder's `checkpoint` file."""

from __future__ import annotations

import codecs
import glob
import json
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._src.shape.errors import DataLossError, NotFoundError
from .._src.shape.paths import AnyPath, PathLike, as_path, is_url, matches, spelled_out
from .atomic import replacing
from .checkpoint import SUFFIX, Checkpoint, file_of

if TYPE_CHECKING:
    from .._tensorflow.checkpoints import TensorFlowCheckpoint

TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_STATE_LINE = re.compile(r'\s*(model_checkpoint_path|all_model_checkpoint_paths)\s*:\s*(".*")\s*')
_ENDING = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_ANY_SHARD = "-?????-of-?????"


def data_file(prefix: str, shard: int, shards: int) -> AnyPath:
    return as_path(f"{prefix}.data-{shard:05d}-of-{shards:05d}")


def _is_table(path: AnyPath) -> bool:
    if not path.is_file() or _ENDING.search(path.name):
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(TABLE_MAGIC)))
        return file.read() == TABLE_MAGIC


def tensorflow_tables(prefix: PathLike | AnyPath) -> list[AnyPath]:
    """The index of TensorFlow's checkpoint, or the files of its older format, or nothing."""
    text = spelled_out(prefix)
    if (index := as_path(f"{text}.index")).is_file():
        return [index]
    shards = matches(glob.escape(re.sub(r"-\?{5}-of-[\d?]{5}$", "", text)) + _ANY_SHARD)
    files = list(map(as_path, shards or [text]))
    return files if any(map(_is_table, files)) else []


def index_mark(prefix: PathLike | AnyPath) -> str:
    """What tells TensorFlow's checkpoint with this prefix from a later one."""
    index = as_path(f"{spelled_out(prefix)}.index")
    return str(zlib.crc32(index.read_bytes())) if index.is_file() else ""


def open_checkpoint(prefix: PathLike | AnyPath) -> Checkpoint | TensorFlowCheckpoint:
    """If the prefix has both kinds, the one that was written last."""
    text = spelled_out(prefix)
    if file_of(text).is_file():
        ours = Checkpoint(file_of(text))
        if ours.supersedes is None or index_mark(text) in ("", ours.supersedes):
            return ours
    if tensorflow_tables(text):
        from .._tensorflow.checkpoints import TensorFlowCheckpoint

        return TensorFlowCheckpoint(text)
    shorter = _ENDING.sub("", text)
    hint = f"; its prefix is {shorter}" if checkpoint_exists(shorter) else f", nor {text}.index"
    raise NotFoundError(None, None, f"there is no checkpoint {file_of(text)}{hint}")


class CheckpointState(NamedTuple):
    """The prefix of a folder's newest checkpoint, and those of all that are kept, oldest first."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: Sequence[str]


def _store(path: AnyPath) -> str | None:
    return None if isinstance(path, Path) else path.scheme


def write_state(path: AnyPath, prefixes: Iterable[str]) -> None:
    """Paths are relative, so that the folder can be moved. Those in another store are left out."""
    near = [x for x in map(file_of, prefixes) if _store(x) == _store(path)]
    files = [os.path.relpath(str(x), str(path.parent)) for x in near]
    names = [json.dumps(x.removesuffix(SUFFIX), ensure_ascii=False) for x in files]
    lines = [
        f"model_checkpoint_path: {names[-1]}",
        *[f"all_model_checkpoint_paths: {x}" for x in names],
    ]
    with replacing(path) as temporary:
        temporary.write_text("\n".join(lines) + "\n", "utf-8", "surrogateescape")


def _unquoted(text: str) -> str:
    """We write JSON's escapes, and TensorFlow writes C's."""
    if not re.search(r"\\[0-7']", text.replace("\\\\", "")):
        return str(json.loads(text))
    return os.fsdecode(codecs.decode(os.fsencode(text[1:-1]), "unicode_escape").encode("latin-1"))


def _located(folder: str, name: str) -> str:
    """TensorFlow records whole paths, which no longer hold once the folder has been moved."""
    recorded = os.path.join(folder, name)
    beside = os.path.join(folder, re.split(r"[/\\]", name)[-1])
    if is_url(name):  # a file's content must not send us to a host
        return beside
    return beside if not checkpoint_exists(recorded) and checkpoint_exists(beside) else recorded


def read_state(path: AnyPath, folder: str) -> tuple[CheckpointState, bool]:
    """Also whether the latest is where the file says."""
    found: dict[str, list[str]] = {"model_checkpoint_path": [], "all_model_checkpoint_paths": []}
    try:
        for line in path.read_bytes().decode("utf-8-sig", "surrogateescape").splitlines():
            if match := _STATE_LINE.fullmatch(line):
                found[match[1]].append(_unquoted(match[2]))
        latest = _located(folder, name := found["model_checkpoint_path"][-1])
        kept = [_located(folder, x) for x in found["all_model_checkpoint_paths"]]
    except (IndexError, ValueError):
        problem = (
            f'{path} must be UTF-8 text with a line such as model_checkpoint_path: "model-100"'
        )
        raise DataLossError(None, None, problem) from None
    return CheckpointState(latest, kept), latest in (name, os.path.join(folder, name))


def get_checkpoint_state(
    checkpoint_dir: PathLike | AnyPath, latest_filename: str | None = None
) -> CheckpointState | None:
    """What a folder's `checkpoint` file says, or None if it has none."""
    folder = spelled_out(checkpoint_dir)
    path = as_path(folder) / (latest_filename or "checkpoint")
    if not path.is_file():
        return None
    state, is_in_place = read_state(path, folder)
    if not is_in_place:
        problem = f"{path} names a checkpoint in a folder that does not have it"
        warnings.warn(f"{problem}; using {state.model_checkpoint_path}", stacklevel=2)
    return state


def checkpoint_exists(checkpoint_prefix: PathLike | AnyPath) -> bool:
    """Whether there is a checkpoint with this prefix, headrace's or TensorFlow's."""
    return file_of(checkpoint_prefix).is_file() or bool(tensorflow_tables(checkpoint_prefix))


def latest_checkpoint(
    checkpoint_dir: PathLike | AnyPath, latest_filename: str | None = None
) -> str | None:
    """The prefix of the checkpoint that was last saved in a folder, or None if there is none."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    return (
        state.model_checkpoint_path
        if state and checkpoint_exists(state.model_checkpoint_path)
        else None
    )
