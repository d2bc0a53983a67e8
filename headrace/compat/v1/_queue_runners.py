"""The threads that fill queues, and the functions that make a queue with its threads."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import headrace as hr

from ..._io.files import matching
from ..._src.graph.ops.host import Resource, host_op
from ..._src.shape.spec import Spec
from ...data._structure import TensorSpec, taken_apart
from ._queues import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue

__all__ = [
    "QueueRunner", "add_queue_runner", "batch", "batch_join", "input_producer", "limit_epochs",
    "match_filenames_once", "maybe_batch", "maybe_batch_join", "maybe_shuffle_batch",
    "maybe_shuffle_batch_join", "range_input_producer", "shuffle_batch", "shuffle_batch_join",
    "slice_input_producer", "start_queue_runners", "string_input_producer",
]  # fmt: skip


class QueueRunner:
    """Runs each of `enqueue_ops` over and over in a thread, and closes the queue when all have ended."""

    def __init__(
        self,
        queue: QueueBase,
        enqueue_ops: Sequence[Any],
        close_op: Any = None,
        cancel_op: Any = None,
        queue_closed_exception_types: Sequence[type[Exception]] | None = None,
    ) -> None:
        if not enqueue_ops:
            raise ValueError("a QueueRunner needs one or more ops that enqueue")
        self.queue, self.enqueue_ops, self.name = queue, list(enqueue_ops), queue.name
        self.close_op, self.cancel_op = close_op or queue.close(), cancel_op or queue.close(True)
        self.queue_closed_exception_types = tuple(
            queue_closed_exception_types or [hr.errors.OutOfRangeError]
        )
        self.exceptions_raised: list[Exception] = []
        self._threads: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()

    def create_threads(
        self, sess: Any, coord: Any = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        if any((thread := ref()) and thread.is_alive() for ref in self._threads.get(sess, ())):
            return []
        ended = itertools.count(1)
        endings: Any = (*self.queue_closed_exception_types, hr.errors.CancelledError)

        def run(op: Any) -> bool:
            """Whether the session is still open."""
            try:
                sess.run(op)
            except (RuntimeError, hr.errors.CancelledError):
                if not sess._is_closed:
                    raise
                return False
            return True

        def fill(op: Any) -> None:
            try:
                while not (coord and coord.should_stop()) and run(op):
                    pass
            except endings:
                pass
            except Exception as error:
                if coord:
                    coord.request_stop(error)
                    return
                self.exceptions_raised.append(error)
                run(self.cancel_op)  # or its reader would wait for ever
                raise
            if next(ended) == len(self.enqueue_ops):
                # At exit, the queues of a session that was never closed are cancelled.
                with contextlib.suppress(hr.errors.CancelledError):
                    run(self.close_op)

        def cancel_on_stop() -> None:
            while not (coord.wait_for_stop(0.2) or sess._is_closed):
                pass
            run(self.cancel_op)

        threads = [
            threading.Thread(target=fill, args=[op], daemon=daemon) for op in self.enqueue_ops
        ]
        self._threads[sess] = list(map(weakref.ref, threads))
        threads += [threading.Thread(target=cancel_on_stop, daemon=daemon)] if coord else []
        for thread in threads:
            if coord:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads


def add_queue_runner(qr: QueueRunner, collection: str = hr.GraphKeys.QUEUE_RUNNERS) -> None:
    hr.add_to_collection(collection, qr)


def start_queue_runners(
    sess: Any = None,
    coord: Any = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = hr.GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    if (sess := sess or hr.get_default_session()) is None:
        raise ValueError("start_queue_runners needs a session, or a default one")
    if not isinstance(sess, hr.Session):  # a monitored session has started them
        return []
    runners = sess.graph.get_collection(collection)
    return [thread for x in runners for thread in x.create_threads(sess, coord, daemon, start)]


def limit_epochs(tensor: Any, num_epochs: int | None = None, name: str | None = None) -> Any:
    """`tensor`, until it has been computed `num_epochs` times. The count is a local variable."""
    if num_epochs is None:
        return tensor
    if num_epochs < 1:
        raise ValueError(f"num_epochs must be at least 1, not {num_epochs}")

    def check(count: Any) -> None:
        if count > num_epochs:
            raise hr.errors.OutOfRangeError(None, None, f"reached the limit of {num_epochs} epochs")

    with hr.name_scope(name, "limit_epochs", [tensor]) as scope:
        zero, keys = hr.constant(0, hr.int64), [hr.GraphKeys.LOCAL_VARIABLES]
        epochs = hr.Variable(zero, False, keys, name="epochs")
        with hr.control_dependencies([host_op("CountUpTo", check, [epochs.assign_add(1)], [])]):
            return hr.identity(tensor, scope)


def match_filenames_once(pattern: Any, name: str | None = None) -> Any:
    """The matching files, as they are when a session first needs them."""

    def listed(found: dict[None, Any], patterns: Any) -> Any:
        if not found:
            found[None] = matching(patterns.flat)
        return found[None]

    inputs, results = [hr.convert_to_tensor(pattern, hr.string)], [Spec(hr.string, (None,))]
    return host_op("MatchingFiles", listed, inputs, results, name, Resource(lambda _: {})).results[
        0
    ]


def input_producer(
    input_tensor: Any,
    element_shape: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    summary_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    """A queue of the rows of a tensor, one epoch after another."""
    with hr.name_scope(name, "input_producer", [input_tensor]):
        rows = hr.convert_to_tensor(input_tensor)
        shape = rows.shape[1:].merge_with(element_shape)
        with hr.control_dependencies([hr.Assert(hr.shape(rows)[0] > 0, ["there are no inputs"])]):
            rows = hr.identity(hr.random_shuffle(rows, seed) if shuffle else rows)
        queue = FIFOQueue(capacity, [rows.dtype], [shape], shared_name=shared_name)
        add_queue_runner(
            QueueRunner(
                queue, [queue.enqueue_many([limit_epochs(rows, num_epochs)])], None, cancel_op
            )
        )
        return queue


def string_input_producer(
    string_tensor: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    strings = hr.convert_to_tensor(string_tensor, hr.string)
    if strings.dims == (0,):
        raise ValueError("string_input_producer needs one or more strings, but got none")
    return input_producer(
        strings,
        [],
        num_epochs,
        shuffle,
        seed,
        capacity,
        shared_name,
        name=name,
        cancel_op=cancel_op,
    )


def range_input_producer(
    limit: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> FIFOQueue:
    return input_producer(
        hr.range(limit), [], num_epochs, shuffle, seed, capacity, shared_name, name=name
    )


def slice_input_producer(
    tensor_list: Sequence[Any],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> list[Any]:
    """One row of each tensor, at the same place."""
    if not (tensors := [hr.convert_to_tensor(x) for x in tensor_list]):
        raise ValueError("slice_input_producer needs one or more tensors")
    places = range_input_producer(
        hr.shape(tensors[0])[0], num_epochs, shuffle, seed, capacity, shared_name, name=name
    )
    place = places.dequeue()
    return [hr.gather(x, place) for x in tensors]


def _batched(
    make_queue: Callable[[list[TensorSpec]], QueueBase],
    sources: Sequence[Any],
    keep_input: Any,
    batch_size: Any,
    threads: int,
    enqueue_many: bool,
    shapes: Any,
    may_be_smaller: bool,
    needs_sizes: bool = True,
) -> Any:
    if not sources or not all(len(x) for x in sources):
        raise ValueError("a batch needs one or more tensors")
    keys = sorted(sources[0], key=str) if isinstance(sources[0], Mapping) else None
    lists = [[x[key] for key in keys] if keys else list(x) for x in sources]
    lists = [
        [x if isinstance(x, hr.SparseTensor) else hr.convert_to_tensor(x) for x in xs]
        for xs in lists
    ]
    specs = [x._unbatched() if enqueue_many else x for x in taken_apart(tuple(lists[0]))[1]]
    specs = (
        specs if shapes is None else [x._reshaped(y) for x, y in zip(specs, shapes, strict=True)]
    )
    if needs_sizes and not all(x.shape.is_fully_defined() for x in specs if type(x) is TensorSpec):
        raise ValueError(
            f"all shapes must be fully known, or else given as `shapes`, but got {specs}"
        )
    queue = make_queue(specs)

    def enqueue(tensors: list[Any]) -> Any:
        put = queue.enqueue_many if enqueue_many else queue.enqueue
        if keep_input is True:
            return put(tensors)
        if (keep := hr.convert_to_tensor(keep_input)).shape.rank == 1:
            return put([hr.boolean_mask(x, keep) for x in tensors])
        return hr.cond(keep, lambda: put(tensors), hr.no_op)

    add_queue_runner(QueueRunner(queue, list(map(enqueue, lists)) * threads))
    results = (queue.dequeue_up_to if may_be_smaller else queue.dequeue_many)(batch_size)
    return (
        dict(zip(keys, results if len(keys) > 1 else [results], strict=True)) if keys else results
    )


def _in_order(
    capacity: int, pads: bool, shared_name: str | None
) -> Callable[[list[TensorSpec]], QueueBase]:
    return lambda specs: (PaddingFIFOQueue if pads else FIFOQueue)(
        capacity, specs, None, None, shared_name
    )


def maybe_batch(
    tensors: Any,
    keep_input: Any,
    batch_size: Any,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    with hr.name_scope(name, "batch"):
        return _batched(
            _in_order(capacity, dynamic_pad, shared_name),
            [tensors],
            keep_input,
            batch_size,
            num_threads,
            enqueue_many,
            shapes,
            allow_smaller_final_batch,
            not dynamic_pad,
        )


def maybe_batch_join(
    tensors_list: Any,
    keep_input: Any,
    batch_size: Any,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    with hr.name_scope(name, "batch_join"):
        return _batched(
            _in_order(capacity, dynamic_pad, shared_name),
            tensors_list,
            keep_input,
            batch_size,
            1,
            enqueue_many,
            shapes,
            allow_smaller_final_batch,
            not dynamic_pad,
        )


def _shuffling(
    capacity: int, reserve: int, seed: int | None, shared_name: str | None
) -> Callable[[list[TensorSpec]], QueueBase]:
    return lambda specs: RandomShuffleQueue(
        capacity, reserve, specs, seed=seed, shared_name=shared_name
    )


def maybe_shuffle_batch(
    tensors: Any,
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    keep_input: Any = True,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    with hr.name_scope(name, "shuffle_batch"):
        return _batched(
            _shuffling(capacity, min_after_dequeue, seed, shared_name),
            [tensors],
            keep_input,
            batch_size,
            num_threads,
            enqueue_many,
            shapes,
            allow_smaller_final_batch,
        )


def maybe_shuffle_batch_join(
    tensors_list: Any,
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    keep_input: Any = True,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    with hr.name_scope(name, "shuffle_batch_join"):
        return _batched(
            _shuffling(capacity, min_after_dequeue, seed, shared_name),
            tensors_list,
            keep_input,
            batch_size,
            1,
            enqueue_many,
            shapes,
            allow_smaller_final_batch,
        )


def batch(tensors: Any, *args: Any, **kwargs: Any) -> Any:
    return maybe_batch(tensors, True, *args, **kwargs)


def batch_join(tensors_list: Any, *args: Any, **kwargs: Any) -> Any:
    return maybe_batch_join(tensors_list, True, *args, **kwargs)


def shuffle_batch(
    tensors: Any, batch_size: Any, capacity: int, min_after_dequeue: int, *args: Any, **kwargs: Any
) -> Any:
    return maybe_shuffle_batch(
        tensors, batch_size, capacity, min_after_dequeue, True, *args, **kwargs
    )


def shuffle_batch_join(
    tensors_list: Any,
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    *args: Any,
    **kwargs: Any,
) -> Any:
    return maybe_shuffle_batch_join(
        tensors_list, batch_size, capacity, min_after_dequeue, True, *args, **kwargs
    )
