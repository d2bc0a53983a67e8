"""Iterators, whose `get_next` is an implicit feed."""

from __future__ import annotations

import functools
import secrets
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .._src.engine.runtime.resources import Resources
from .._src.engine.session.session import Session
from .._src.function.body import ancestors
from .._src.graph import ops
from .._src.graph.forking import give_lock
from .._src.graph.operation import Operation
from .._src.graph.ops.constants import Placeholder
from .._src.graph.ops.host import ALL_RESOURCES, Resource, host_op, shared
from .._src.graph.ops.state import VarHandleOp
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Tensor
from .._src.shape import algebra, dtypes
from .._src.shape.errors import FailedPreconditionError, OutOfRangeError
from .._src.shape.spec import Spec
from ._streams import Opener, Stream
from ._structure import (
    Described,
    Source,
    common,
    flatten,
    from_legacy,
    parts_of,
    symbolic,
    values_of,
)

_HANDLES = Resource(lambda resources: {})


class _Position:
    """One session's place in an iterator's data. Threads take turns."""

    _lock: threading.Lock

    def __init__(self, structure: Any, first: Callable[[], Opener] | None = None) -> None:
        self.structure, self._first = structure, first
        self._stream: Stream | None = None
        self._problem = "has not been initialized in this session"
        self._returned: list[Sequence[Any]] = []
        self.handle = secrets.token_hex(8).encode()
        give_lock(self, "_lock", threading.Lock)

    def start(self, opener: Any) -> None:
        with self._lock:
            self._stream, self._first, self._returned = opener[()](), None, []

    def next(self) -> Sequence[Any]:
        with self._lock:
            if self._returned:
                return self._returned.pop()
            if self._first:
                self._stream, self._first = self._first()(), None
            if self._stream is None:
                problem = f"the iterator {self._problem}; run its initializer"
                raise FailedPreconditionError(None, None, problem)
            try:
                element = next(self._stream, None)
            except BaseException:  # which has ended the stream, and must not pass for its end
                self._stream, self._problem = None, "was interrupted, and has lost its place"
                raise
        if element is None:
            raise OutOfRangeError(None, None, "End of sequence")
        if type(element) is not tuple:
            raise element
        return values_of(element)

    def put_back(self, values: Sequence[Any]) -> None:
        self._returned.append(values)

    def close(self) -> None:
        self._stream = iter(())


def _check_fits(structure: Any, given: Any) -> None:
    common(structure, given, "an iterator")
    for ours, theirs in zip(flatten(structure), flatten(given), strict=True):
        if not algebra.compatible(ours._dims, theirs._dims):
            raise TypeError(f"an iterator of {structure} cannot give elements of {given}")


class Iterator(Described):
    """A place in a dataset. Each session has its own."""

    def __init__(self, structure: Any, position: Resource, handle: Tensor | None = None) -> None:
        self.element_spec, self._position, self._handle = structure, position, handle
        self._initializer: Operation | None = None

    @staticmethod
    def from_structure(
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: Any = None,
    ) -> Iterator:
        """One that `make_initializer` can point at any dataset of such elements."""
        return _new(from_legacy(output_types, output_shapes, output_classes), shared_name)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> Iterator:
        """Whichever iterator's `string_handle` is fed."""
        structure = from_legacy(output_types, output_shapes, output_classes)
        return Iterator(structure, _HANDLES, ops.convert_to_tensor(string_handle, dtypes.string))

    @property
    def initializer(self) -> Operation:
        """The op that starts it over."""
        if self._initializer is None:
            raise ValueError("only an iterator from make_initializable_iterator has an initializer")
        return self._initializer

    def _op(
        self,
        kind: str,
        method: Callable[..., Any],
        inputs: Sequence[Tensor],
        results: Sequence[Spec],
        name: str | None,
        put_back: Any = None,
    ) -> Operation:
        if self._handle is None:
            return host_op(kind, method, inputs, results, name, self._position, put_back)

        def by_handle(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(handles: dict[bytes, _Position], handle: Any, *values: Any) -> Any:
                if handle.shape or handle.item() not in handles:
                    raise CheckFailed(
                        f"{handle!r} is not the handle of an iterator of this session"
                    )
                position = handles[handle.item()]
                if position.structure != self.element_spec:
                    _check_fits(self.element_spec, position.structure)
                return function(position, *values)

            return call

        undo = put_back and by_handle(put_back)
        return host_op(
            kind, by_handle(method), [self._handle, *inputs], results, name, _HANDLES, undo
        )

    def make_initializer(self, dataset: Any, name: str | None = None) -> Operation:
        """An op that starts it on `dataset`. That is when the tensors which the dataset uses are read."""
        _check_fits(self.element_spec, _checked(dataset).element_spec)
        return self._op("MakeIterator", _Position.start, [dataset._for_iterator()], [], name)

    def get_next(self, name: str | None = None) -> Any:
        """The next element, in each run that needs it. At the end that run raises `OutOfRangeError`."""
        parts = parts_of(self.element_spec)
        method = _Position.next if len(parts) != 1 else lambda position: position.next()[0]
        op = self._op("IteratorGetNext", method, [], parts, name, _Position.put_back)
        return symbolic(self.element_spec, op.results)

    def string_handle(self, name: str | None = None) -> Tensor:
        """A string that stands for this iterator in one session; see `from_string_handle`."""

        def register(resources: Resources) -> bytes:
            position: _Position = resources[self._position]
            resources[_HANDLES][position.handle] = position
            return position.handle

        if self._handle is not None:
            return self._handle
        result = Spec(dtypes.string, ())
        return host_op(
            "IteratorToStringHandle", register, [], [result], name, ALL_RESOURCES
        ).results[0]


def _checked(dataset: Any) -> Any:
    if not isinstance(dataset, Source):
        raise TypeError(f"expected a Dataset, but got {dataset!r:.200}")
    return dataset


def _new(structure: Any, shared_name: str | None = None) -> Iterator:
    return Iterator(structure, shared(shared_name, structure, lambda _: _Position(structure)))


def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> Iterator:
    """An iterator that starts, or starts over, when its `initializer` runs."""
    iterator = _new(_checked(dataset).element_spec, shared_name)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator


def make_one_shot_iterator(dataset: Any) -> Iterator:
    """An iterator that starts by itself. Its dataset cannot depend on a placeholder or a variable."""
    variant, structure = _checked(dataset)._for_iterator(), dataset.element_spec
    for op in ancestors([variant.op]):
        if isinstance(op.primitive, Placeholder | VarHandleOp):
            raise ValueError(
                f"this dataset depends on {op}, so it needs make_initializable_iterator"
            )

    def opener(resources: Resources) -> Opener:
        found: Opener = Session._beside(resources, variant.graph).run(variant)
        return found

    return Iterator(
        structure, Resource(lambda x: _Position(structure, functools.partial(opener, x)))
    )


def get_single_element(dataset: Any) -> Any:
    """The one element that a dataset has."""
    parts = parts_of(_checked(dataset).element_spec)

    def only(opener: Any) -> Any:
        position = _Position(dataset.element_spec)
        position.start(opener)
        found: list[Sequence[Any]] = []
        try:
            while len(found) < 2:
                found.append(position.next())
        except OutOfRangeError:
            pass
        if len(found) != 1:
            raise CheckFailed(f"its dataset has {'more than one' if found else 'no'} element")
        return found[0] if len(parts) != 1 else found[0][0]

    op = host_op("DatasetToSingleElement", only, [dataset._variant], parts)
    return symbolic(dataset.element_spec, op.results)
