"""TensorFlow 1's queues. A dequeue is an implicit feed, as an iterator's `get_next` is."""

from __future__ import annotations

import functools
import heapq
import itertools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import headrace as hr

from ..._src.graph.forking import give_lock
from ..._src.graph.operation import Operation
from ..._src.graph.ops.constants import zero_of
from ..._src.graph.ops.host import host_op, shared
from ..._src.graph.ops.random import op_seed
from ..._src.graph.primitive import CheckFailed
from ..._src.graph.tensor import Tensor
from ..._src.shape import algebra
from ..._src.shape.spec import Spec
from ...data import _batches
from ...data._dataset import scalar
from ...data._structure import (
    Element,
    TensorSpec,
    element_of,
    parts_of,
    symbolic,
    taken_apart,
    values_of,
)

__all__ = ["FIFOQueue", "PaddingFIFOQueue", "PriorityQueue", "QueueBase", "RandomShuffleQueue"]

_SUSPICIOUS_SECONDS = 10


class _Held:
    """One session's elements of a queue, first in and first out."""

    _changed: threading.Condition

    def __init__(self, name: str, capacity: int, reserve: int = 0) -> None:
        self._name, self._capacity, self._reserve = name, capacity, reserve
        self._items: Any = deque()
        self._returned: list[Element] = []
        give_lock(self, "_changed", threading.Condition)
        self._wanted: list[int] = []  # by those who wait, which may be more than it has room for
        self.is_closed = self._cancels = self._is_abandoned = self._is_fed = False

    def _add(self, element: Element) -> None:
        self._items.append(element)

    def _take(self) -> Element:
        element: Element = self._items.popleft()
        return element

    def size(self) -> int:
        return len(self._items) + len(self._returned)

    def _has_room(self) -> bool:
        return self._capacity < 0 or self.size() < max([self._capacity, *self._wanted])

    def put(self, elements: Iterable[Element]) -> None:
        with self._changed:
            is_refused, self._is_fed = self.is_closed, True
            for element in elements:
                self._changed.wait_for(lambda: is_refused or self._cancels or self._has_room())
                if is_refused or self._cancels:
                    raise hr.errors.CancelledError(
                        None, None, f"the queue '{self._name}' is closed"
                    )
                self._add(element)
                self._changed.notify_all()

    def get(self, count: int, may_be_fewer: bool = False) -> list[Element]:
        needed = count + self._reserve
        with self._changed:
            self._wanted.append(needed)
            self._changed.notify_all()
            try:
                self._wait_for(needed)
            finally:
                self._wanted.remove(needed)
            if self._is_abandoned:
                raise hr.errors.CancelledError(None, None, "the session has been closed")
            if self.size() < (min(count, 1) if may_be_fewer else count):
                problem = (
                    f"is closed, and has {self.size()} of the {count} elements that were asked for"
                )
                raise hr.errors.OutOfRangeError(None, None, f"the queue '{self._name}' {problem}")
            self._changed.notify_all()
            turns = range(min(count, self.size()))
            return [self._returned.pop() if self._returned else self._take() for _ in turns]

    def _wait_for(self, needed: int) -> None:
        def is_over() -> bool:
            return self.is_closed or self.size() >= needed

        if not self._changed.wait_for(is_over, _SUSPICIOUS_SECONDS) and not self._is_fed:
            hint = "has train.start_queue_runners been called?"
            warnings.warn(f"nothing has filled the queue '{self._name}'; {hint}", stacklevel=1)
        self._changed.wait_for(is_over)

    def put_back(self, elements: Iterable[Element]) -> None:
        with self._changed:
            self._returned += reversed(list(elements))

    def end(self, cancels: bool) -> None:
        with self._changed:
            self.is_closed, self._cancels = True, self._cancels or cancels
            self._changed.notify_all()

    def close(self) -> None:
        self._is_abandoned = True
        self.end(True)


class _Shuffled(_Held):
    def __init__(self, name: str, capacity: int, reserve: int, seed: int | None) -> None:
        super().__init__(name, capacity, reserve)
        self._items, self._random = [], np.random.default_rng(seed)

    def _take(self) -> Element:
        items, place = self._items, self._random.integers(len(self._items))
        items[place], items[-1] = items[-1], items[place]
        element: Element = items.pop()
        return element


class _Ranked(_Held):
    def __init__(self, name: str, capacity: int) -> None:
        super().__init__(name, capacity)
        self._items, self._arrivals = [], itertools.count()

    def _add(self, element: Element) -> None:
        heapq.heappush(self._items, (int(element[0]), next(self._arrivals), element))

    def _take(self) -> Element:
        element: Element = heapq.heappop(self._items)[2]
        return element


def _specs(dtypes: Any, shapes: Any) -> list[TensorSpec]:
    """`train.batch` gives specs for dtypes, since its elements may be sparse."""
    types = list(dtypes) if isinstance(dtypes, list | tuple) else [dtypes]
    if shapes is None:
        return [x if isinstance(x, TensorSpec) else TensorSpec(None, x) for x in types]
    is_one = isinstance(shapes, hr.TensorShape) or not any(
        isinstance(x, list | tuple | hr.TensorShape) for x in shapes
    )
    shapes = [shapes] if is_one else list(shapes)
    if len(shapes) != len(types):
        raise ValueError(f"a queue of {len(types)} dtypes needs as many shapes, but got {shapes}")
    return list(map(TensorSpec, shapes, types))


class QueueBase:
    """Its ops wait for room or for elements, and let the session's other threads run meanwhile."""

    _pads = False

    def _open(
        self,
        make: Callable[..., _Held],
        limits: tuple[int, ...],
        specs: Sequence[TensorSpec],
        names: Any,
        shared_name: str | None,
        name: str,
    ) -> None:
        self._specs, self.name = tuple(specs), hr.get_default_graph().unique_name(name)
        self.names = None if names is None else [names] if isinstance(names, str) else list(names)
        if self.names and len(self.names) != len(specs):
            raise ValueError(f"a queue of {len(specs)} dtypes needs as many names, but got {names}")
        holds = type(self).__name__, *limits, self._specs
        self.queue_ref = shared(shared_name, holds, lambda resources: make(self.name, *limits))

    @property
    def dtypes(self) -> list[Any]:
        return [spec.dtype for spec in self._specs]

    @property
    def shapes(self) -> list[Any]:
        return [spec.shape for spec in self._specs]

    def _op(
        self,
        kind: str,
        func: Callable[..., Any],
        inputs: Sequence[Tensor],
        results: Sequence[Spec],
        name: str | None,
        put_back: Any = None,
    ) -> Operation:
        return host_op(
            f"Queue{kind}",
            func,
            inputs,
            results,
            name or f"{self.name.rpartition('/')[2]}_{kind}",
            self.queue_ref,
            put_back,
        )

    def _enqueue(self, vals: Any, are_many: bool, name: str | None) -> Operation:
        if isinstance(vals, Mapping) != bool(self.names):
            raise ValueError("a queue takes a dict if it has names, and only then")
        if self.names and set(vals) != set(self.names):
            raise ValueError(f"the queue has the names {self.names}, but got {list(vals)}")
        vals = [vals[key] for key in self.names] if self.names else vals
        vals = list(vals) if isinstance(vals, list | tuple) else [vals]
        if len(vals) != len(self._specs):
            raise ValueError(f"the queue has {len(self._specs)} components, but got {len(vals)}")
        pairs = zip(vals, self._specs, strict=True)
        inputs, given = taken_apart(
            tuple(
                x if isinstance(x, hr.SparseTensor) else hr.convert_to_tensor(x, y.dtype)
                for x, y in pairs
            )
        )
        for ours, theirs in zip(self._specs, given, strict=True):
            ours.shape.assert_is_compatible_with(
                (theirs._unbatched() if are_many else theirs).shape
            )

        def checked(element: Element) -> Element:
            for x, spec in zip(element, self._specs, strict=True):
                if type(spec) is TensorSpec and not algebra.compatible(x.shape, spec._dims):
                    raise CheckFailed(f"got shape {list(x.shape)} for {spec}")
            return element

        def put(held: _Held, *values: Any) -> None:
            element = element_of(self._specs, values)
            held.put(map(checked, _batches.slices(element) if are_many else [element]))

        return self._op("EnqueueMany" if are_many else "Enqueue", put, inputs, [], name)

    def enqueue(self, vals: Any, name: str | None = None) -> Operation:
        return self._enqueue(vals, False, name)

    def enqueue_many(self, vals: Any, name: str | None = None) -> Operation:
        return self._enqueue(vals, True, name)

    def _dequeue(
        self,
        kind: str,
        get: Callable[..., Element],
        put_back: Any,
        inputs: Sequence[Tensor],
        specs: Any,
        name: str | None,
    ) -> Any:
        parts = parts_of(specs)

        def values(*arguments: Any) -> Any:
            found = values_of(get(*arguments))
            return found if len(parts) > 1 else found[0]

        results = symbolic(specs, self._op(kind, values, inputs, parts, name, put_back).results)
        if self.names:
            return dict(zip(self.names, results, strict=True))
        return list(results) if len(results) > 1 else results[0]

    def dequeue(self, name: str | None = None) -> Any:
        def put_back(held: _Held, values: Sequence[Any]) -> None:
            held.put_back([element_of(self._specs, values)])

        return self._dequeue(
            "Dequeue", lambda held: held.get(1)[0], put_back, [], self._specs, name
        )

    def _joined(self, elements: Sequence[Element]) -> Element:
        if not elements:
            return tuple(
                np.empty((0, *[n or 0 for n in x._dims or ()]), x.dtype.numpy) for x in self._specs
            )
        if not self._pads:
            return _batches.stacked(elements)
        batch: Element = ()
        for rows, spec in zip(zip(*elements, strict=True), self._specs, strict=True):
            sizes = np.array([-1 if n is None else n for n in spec._dims or ()], int)
            is_dense, column = type(spec) is TensorSpec, list(zip(rows))
            batch += (
                _batches.padded(column, [sizes], [zero_of(spec.dtype)])
                if is_dense
                else _batches.stacked(column)
            )
        return batch

    def _dequeue_batch(self, n: Any, may_be_fewer: bool, name: str | None) -> Any:
        count = scalar(n, "the number of elements")
        known = None if may_be_fewer else hr.get_static_value(count)
        specs = tuple(spec._batched(None if known is None else int(known)) for spec in self._specs)
        last = threading.local()  # since padding cannot be taken off again

        def get(held: _Held, count: Any) -> Element:
            if count < 0:
                raise CheckFailed(f"cannot take {count} elements")
            last.elements = held.get(int(count), may_be_fewer)
            return self._joined(last.elements)

        def put_back(held: _Held, *_: Any) -> None:
            held.put_back(last.elements)

        count = n if isinstance(n, Tensor) else count  # so that a fed one stays a feed
        return self._dequeue("DequeueMany", get, put_back, [count], specs, name)

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        return self._dequeue_batch(n, False, name)

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        return self._dequeue_batch(n, True, name)

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Operation:
        return self._op("Close", lambda held: held.end(cancel_pending_enqueues), [], [], name)

    def is_closed(self, name: str | None = None) -> Tensor:
        return self._op(
            "IsClosed", lambda held: held.is_closed, [], [Spec(hr.bool, ())], name
        ).results[0]

    def size(self, name: str | None = None) -> Tensor:
        return self._op("Size", _Held.size, [], [Spec(hr.int32, ())], name).results[0]


class FIFOQueue(QueueBase):
    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        specs = _specs(dtypes, shapes)
        self._open(_Held, (capacity,), specs, names, shared_name, name or "fifo_queue")


class PaddingFIFOQueue(FIFOQueue):
    """A batch is padded with zeros along the axes whose size is None."""

    _pads = True

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "padding_fifo_queue",
    ) -> None:
        super().__init__(capacity, dtypes, shapes, names, shared_name, name)
        if any(type(spec) is TensorSpec and spec._dims is None for spec in self._specs):
            raise ValueError(f"padding needs the rank of each component, but got {shapes}")


class RandomShuffleQueue(QueueBase):
    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str = "random_shuffle_queue",
    ) -> None:
        if min_after_dequeue < 0 or 0 <= capacity <= min_after_dequeue:
            raise ValueError(
                f"min_after_dequeue must be below the capacity of {capacity}, but is {min_after_dequeue}"
            )
        make = functools.partial(_Shuffled, seed=op_seed(seed))
        limits, specs = (capacity, min_after_dequeue), _specs(dtypes, shapes)
        self._open(make, limits, specs, names, shared_name, name or "random_shuffle_queue")


class PriorityQueue(QueueBase):
    """An element begins with an int64, and the lowest comes out first."""

    def __init__(
        self,
        capacity: int,
        types: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "priority_queue",
    ) -> None:
        specs = [TensorSpec((), hr.int64), *_specs(types, shapes)]
        self._open(_Ranked, (capacity,), specs, names, shared_name, name or "priority_queue")
