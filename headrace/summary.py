"""Summaries for TensorBoard. Fetching one gives its serialised form, which a `FileWriter` stores.

Only the values are computed in the graph, so a summary does not break up a compiled step.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from . import _media
from ._io.files import damaged
from ._io.messages import LazyGraphDef, LazyMessage
from ._io.records import tf_records
from ._src.graph import ops
from ._src.graph.forking import give_lock
from ._src.graph.graph import Graph, GraphKeys
from ._src.graph.ops.complex_numbers import not_complex
from ._src.graph.scopes import get_collection
from ._src.graph.tensor import Compound, Tensor
from ._src.shape import dtypes
from ._src.shape.errors import InvalidArgumentError, ShapeError
from ._src.shape.extras import require
from ._src.shape.paths import as_path, is_url, spelled_out
from ._src.shape.spec import Array

__all__ = ["FileWriter", "audio", "histogram", "image", "merge", "merge_all", "scalar", "text"]

_files = itertools.count()


def _tensorboard(module: str) -> Any:
    return require(f"tensorboard.{module}", "tensorboard", "a summary")


Summary = LazyMessage(
    lambda: _tensorboard("compat.proto.summary_pb2").Summary, "TensorBoard's `Summary` message."
)
# A tag, its value, and how to record both in a message.
Entry = tuple[str, Tensor, Callable[[Any, str, Array], None]]


class _Summary(Compound):
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.name, self.op = f"{entries[0][0]}:0", entries[0][1].op

    @property
    def components(self) -> list[Tensor]:
        return [value for _, value, _ in self.entries]

    def _with_components(self, values: Sequence[Tensor]) -> _Summary:
        """A scan restates its step's summaries with this."""
        pairs = zip(self.entries, values, strict=True)
        return _Summary([(tag, value, record) for (tag, _, record), value in pairs])

    def assemble(self, values: Sequence[Array]) -> bytes:
        message = Summary()
        for (tag, _, record), value in zip(self.entries, values, strict=True):
            record(message, tag, value.get() if hasattr(value, "get") else value)
        return bytes(message.SerializeToString())


def _collected(summary: _Summary, collections: Iterable[Any]) -> _Summary:
    summary.op.graph.add_to_collections(collections, summary)
    return summary


def _single(name: str, value: Tensor, record: Any, collections: Any, family: str | None) -> Any:
    not_complex(value, "a summary")
    name = re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).lstrip("/")
    tag = value.graph.unique_name(f"{family}/{name}" if family else name)
    summary = _Summary([(f"{family}/{tag}" if family else tag, value, record)])
    return _collected(summary, [GraphKeys.SUMMARIES] if collections is None else collections)


def _record_scalar(message: Any, tag: str, value: Array) -> None:
    message.value.add(tag=tag, simple_value=float(value))


@functools.cache
def _bucket_limits() -> Array:
    """TensorFlow's. TensorBoard interpolates inside a bucket, so each is within 10% of its values."""
    steps = np.cumprod([1e-12, *[1.1] * 800])
    positive = np.append(steps[steps < 1e20], np.finfo(np.float64).max)
    return np.concatenate([-positive[::-1], [0.0], positive])


def _record_histogram(message: Any, tag: str, values: Array) -> None:
    entry, values = message.value.add(tag=tag), np.asarray(values, np.float64)
    if not np.isfinite(values).all():
        raise InvalidArgumentError(None, None, f"the histogram '{entry.tag}' has a NaN or an inf")
    found = entry.histo
    found.min, found.max = (values.min(), values.max()) if values.size else (0, 0)
    limits = _bucket_limits()
    places = np.searchsorted(limits[:-1], values.ravel(), "right")
    counts = np.bincount(places, minlength=len(limits))
    kept = (counts > 0) | np.append(counts[1:] > 0, True)  # a run of empty buckets is one
    found.num, found.sum, found.sum_squares = values.size, values.sum(), np.square(values).sum()
    found.bucket_limit.extend(limits[kept].tolist())
    found.bucket.extend(counts[kept].tolist())


# Those that a `.meta` file holds.
SAVED_KINDS: dict[str, Any] = {"scalar": _record_scalar, "histogram": _record_histogram}


def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Any:
    """A summary of one number."""
    return _single(name, ops.ensure_shape(tensor, []), _record_scalar, collections, family)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Any:
    """A summary of how a tensor's elements are spread."""
    return _single(name, ops.identity(values), _record_histogram, collections, family)


def _first(values: Tensor, max_outputs: int) -> Tensor:
    if max_outputs < 1:
        raise ValueError(f"max_outputs must be at least 1, but is {max_outputs}")
    return values[:max_outputs]


def image(
    name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None
) -> Any:
    """A summary of the first images of a batch. Floats are scaled, image by image, to fill uint8."""
    images = ops.ensure_shape(tensor, [None] * 4)
    if not (images.dtype.is_floating or images.dtype is dtypes.uint8):
        raise TypeError(f"an image summary takes floats or uint8, not {images.dtype}")
    record = functools.partial(_media.record_images, max_outputs)
    return _single(name, _first(images, max_outputs), record, collections, family)


def audio(
    name: str,
    tensor: Any,
    sample_rate: Any,
    max_outputs: int = 3,
    collections: Any = None,
    family: str | None = None,
) -> Any:
    """A summary of the first clips of [batch, frames] or [batch, frames, channels], from -1 to 1."""
    clips, rate = ops.convert_to_tensor(tensor, dtypes.float32), ops.get_static_value(sample_rate)
    if rate is None or rate < 1:
        raise ValueError(f"sample_rate must be positive and known now, but is {sample_rate!r}")
    if clips.shape.rank not in (None, 2, 3):
        raise ShapeError(f"an audio summary takes 2 or 3 axes, not shape {clips.shape}")
    record = functools.partial(_media.record_audio, max_outputs, float(rate))
    return _single(name, _first(clips, max_outputs), record, collections, family)


def text(name: str, tensor: Any, collections: Any = None) -> Any:
    """A summary of strings, which TensorBoard shows as Markdown, or as a table of it."""
    strings = ops.identity(ops.convert_to_tensor(tensor, dtypes.string))
    return _single(name, strings, _media.record_text, collections, None)


def summary_iterator(path: str | os.PathLike[str]) -> Iterator[Any]:
    """The `Event` messages in a file that a `FileWriter` wrote."""
    event = _tensorboard("compat.proto.event_pb2").Event
    from google.protobuf.message import DecodeError

    try:
        yield from map(event.FromString, tf_records(path))
    except DecodeError:
        raise damaged(path, "it holds a record that is no event") from None


def merge(inputs: Iterable[Any], collections: Any = None, name: str | None = None) -> Any:
    """One summary of several."""
    summaries = list(inputs)
    if not summaries or not all(isinstance(summary, _Summary) for summary in summaries):
        raise TypeError(f"merge needs a list of one or more summaries, but got {summaries!r}")
    entries = list(dict.fromkeys(entry for summary in summaries for entry in summary.entries))
    return _collected(_Summary(entries), collections or ())


def merge_all(
    key: Any = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Any:
    """One summary of all so far, or None if there are none."""
    summaries = get_collection(key, scope)
    return merge(summaries) if summaries else None


class FileWriter:
    """Appends events to a new file in `logdir`. Each is handed to the system at once.

    A remote file is uploaded by `flush`, by `close`, and by events, at most once in `flush_secs`.
    """

    _lock: threading.Lock

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
    ) -> None:
        self._event = _tensorboard("compat.proto.event_pb2").Event
        self._logdir, self._suffix = spelled_out(logdir), filename_suffix or ""
        give_lock(self, "_lock", threading.Lock)
        self._records: Any = None
        self._period = flush_secs if is_url(self._logdir) else 0  # a flush uploads the whole file
        self._due = 0.0
        self.reopen()
        if graph := graph or graph_def:
            self.add_graph(graph)

    def reopen(self) -> None:
        """Start a new file, if the writer is closed."""
        if self._records is None:
            (folder := as_path(self._logdir)).mkdir(parents=True, exist_ok=True)
            # TensorBoard reads files in the order of their names, and never goes back.
            writer = f"{socket.gethostname()}.{os.getpid():07}.{next(_files):09}"
            name = f"events.out.tfevents.{int(time.time())}.{writer}"
            file = (folder / (name + self._suffix)).open("ab")
            self._records = _tensorboard("summary.writer.record_writer").RecordWriter(file)
            atexit.register(self.close)
            self.add_event(self._event(wall_time=time.time(), file_version="brain.Event:2"))

    def get_logdir(self) -> str:
        return self._logdir

    def add_event(self, event: Any) -> None:
        self.reopen()  # so that nothing is lost after a close
        with self._lock:
            self._records.write(event.SerializeToString())
        if time.monotonic() >= self._due:
            self.flush()

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Store what a fetch of a summary gave, or a `Summary` message."""
        if isinstance(summary, _Summary):
            raise TypeError("run the summary in a session first, and add what that returns")
        message = Summary.FromString(summary) if isinstance(summary, bytes) else summary
        self.add_event(
            self._event(wall_time=time.time(), step=int(global_step or 0), summary=message)
        )

    def add_graph(self, graph: Any, global_step: Any = None) -> None:
        """Store the ops and their edges, for TensorBoard's graph view."""
        message = graph
        if isinstance(graph, Graph | LazyGraphDef):
            message = _tensorboard("compat.proto.graph_pb2").GraphDef()
            for op in graph.get_operations():
                inputs = op.node_def.input
                message.node.add(name=op.name, op=op.type, input=inputs, device=op.device)
        self.add_event(self._event(wall_time=time.time(), graph_def=message.SerializeToString()))

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        """`RunMetadata` is always empty, so there is nothing to store."""

    def flush(self) -> None:
        """Upload a remote file. Nothing is ever held back from a local one."""
        with self._lock:
            if self._records is not None:
                self._records.flush()
                self._due = time.monotonic() + self._period

    def close(self) -> None:
        with self._lock:
            if self._records is not None:
                self._records.close()
                self._records = None
                atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
