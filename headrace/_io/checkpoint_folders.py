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
from .atomic import replacing
from .checkpoint import SUFFIX, Checkpoint, PathLike, file_of

if TYPE_CHECKING:
    from .._tensorflow.checkpoints import TensorFlowCheckpoint

TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_STATE_LINE = re.compile(r'\s*(model_checkpoint_path|all_model_checkpoint_paths)\s*:\s*(".*")\s*')
_ENDING = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_ANY_SHARD = "-?????-of-?????"


def data_file(prefix: str, shard: int, shards: int) -> Path:
    return Path(f"{prefix}.data-{shard:05d}-of-{shards:05d}")


def _is_table(path: Path) -> bool:
    if not path.is_file() or _ENDING.search(path.name):
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(TABLE_MAGIC)))
        return file.read() == TABLE_MAGIC


def tensorflow_tables(prefix: PathLike) -> list[Path]:
    """The index of TensorFlow's checkpoint, or the files of its older format, or nothing."""
    text = os.fspath(prefix)
    if (index := Path(f"{text}.index")).is_file():
        return [index]
    shards = sorted(glob.glob(glob.escape(re.sub(r"-\?{5}-of-[\d?]{5}$", "", text)) + _ANY_SHARD))
    files = list(map(Path, shards or [text]))
    return files if any(map(_is_table, files)) else []


def index_mark(prefix: PathLike) -> str:
    """What tells TensorFlow's checkpoint with this prefix from a later one."""
    index = Path(f"{os.fspath(prefix)}.index")
    return str(zlib.crc32(index.read_bytes())) if index.is_file() else ""


def open_checkpoint(prefix: PathLike) -> Checkpoint | TensorFlowCheckpoint:
    """If the prefix has both kinds, the one that was written last."""
    text = os.fspath(prefix)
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


def write_state(path: Path, prefixes: Iterable[str]) -> None:
    """Paths are relative, so that the folder can be moved."""
    files = [os.path.relpath(file_of(x), path.parent) for x in prefixes]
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


def _located(folder: PathLike, name: str) -> str:
    """TensorFlow records whole paths, which no longer hold once the folder has been moved."""
    recorded = os.path.join(folder, name)
    beside = os.path.join(folder, re.split(r"[/\\]", name)[-1])
    return beside if not checkpoint_exists(recorded) and checkpoint_exists(beside) else recorded


def read_state(path: Path, folder: PathLike) -> tuple[CheckpointState, bool]:
    """Also whether the latest is where the file says."""
    found: dict[str, list[str]] = {"model_checkpoint_path": [], "all_model_checkpoint_paths": []}
    try:
        for line in path.read_text("utf-8-sig", "surrogateescape").splitlines():
            if match := _STATE_LINE.fullmatch(line):
                found[match[1]].append(_unquoted(match[2]))
        latest = _located(folder, name := found["model_checkpoint_path"][-1])
        kept = [_located(folder, x) for x in found["all_model_checkpoint_paths"]]
    except (IndexError, ValueError):
        problem = (
            f'{path} must be UTF-8 text with a line such as model_checkpoint_path: "model-100"'
        )
        raise DataLossError(None, None, problem) from None
    return CheckpointState(latest, kept), latest == os.path.join(folder, name)


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> CheckpointState | None:
    """What a folder's `checkpoint` file says, or None if it has none."""
    path = Path(checkpoint_dir, latest_filename or "checkpoint")
    if not path.is_file():
        return None
    state, is_in_place = read_state(path, checkpoint_dir)
    if not is_in_place:
        problem = f"{path} names a checkpoint in a folder that does not have it"
        warnings.warn(f"{problem}; using {state.model_checkpoint_path}", stacklevel=2)
    return state


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    """Whether there is a checkpoint with this prefix, headrace's or TensorFlow's."""
    return file_of(checkpoint_prefix).is_file() or bool(tensorflow_tables(checkpoint_prefix))


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was last saved in a folder, or None if there is none."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    return (
        state.model_checkpoint_path
        if state and checkpoint_exists(state.model_checkpoint_path)
        else None
    )
