"""Checking and converting what a caller passes to `Session.run`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ...graph import nest
from ...graph.graph import Graph
from ...graph.operation import Operation
from ...graph.tensor import Compound, Symbolic, Tensor
from ...shape import algebra, dtypes
from ...shape.foreign import as_numpy
from ...shape.spec import Array
from ...shape.strings import as_strings
from ..plan.assumptions import hold
from ..runtime.device import Device
from ..runtime.executor import Executor, Plan
from ..runtime.shortcut import Shortcut
from ..runtime.tally import Tally
from .implicit_feeds import ImplicitFeeds

_MOST_SPECIAL_PLANS = (
    8  # for outcomes of branches on fed scalars; then the branches stay in the step
)
_GPU_MEMORY = (2, 13)  # DLPack's device types for CUDA memory, plain and managed


def resolve_fetch(graph: Graph, fetch: Any) -> Tensor | Operation:
    try:
        element = graph.as_graph_element(fetch)
    except (KeyError, ValueError) as error:
        raise ValueError(f"cannot fetch {fetch!r}: {error.args[0]}") from None
    except TypeError as error:
        raise TypeError(f"cannot fetch that: {error}") from None
    if isinstance(element, Tensor) and element.dtype is dtypes.tape:
        raise TypeError(
            f"cannot fetch '{element.name}', which is no array; fetch its op, or `stack()` it"
        )
    if not graph.is_fetchable(element):
        raise ValueError(f"'{element.name}' has been marked as not fetchable")
    return element


def resolve_feed(graph: Graph, key: Any) -> Tensor:
    try:
        element = graph.as_graph_element(key)
    except (KeyError, ValueError, TypeError) as error:
        raise TypeError(f"cannot feed {key!r}: {error.args[0]}") from None
    if not isinstance(element, Tensor):
        raise TypeError(
            f"cannot feed the op '{element.name}'; feed a tensor, such as '{element.name}:0'"
        )
    if not graph.is_feedable(element):
        raise ValueError(f"'{element.name}' may not be fed: the graph relies on its value")
    return element


def flatten_feeds(feed_dict: Mapping[Any, Any]) -> dict[Any, Any]:
    """Open up keys that are tuples or compounds."""
    flat: dict[Any, Any] = {}
    for key, value in feed_dict.items():
        if isinstance(key, Compound):
            flat.update(zip(key.components, key.take_apart(value), strict=True))
        elif not isinstance(key, tuple):
            flat[key] = value
        elif hasattr(value, "__len__") and len(value) == len(key):
            flat |= flatten_feeds(dict(zip(key, value, strict=True)))
        else:
            raise ValueError(f"the feed key {key!r} needs {len(key)} values, but got {value!r}")
    return flat


class Feeds:
    """Casts fed values to their tensors' dtypes, and holds them against the static shapes."""

    def __init__(self, tensors: Sequence[Tensor], device: Device) -> None:
        self._device = device
        self.tensors = tensors
        # An array of objects may hold anything.
        self._dtypes = [None if x.dtype is dtypes.string else x.dtype.numpy for x in tensors]
        self._accepted: list[tuple[int, ...] | None] = [None] * len(tensors)
        self.shortcut: Shortcut | None = None  # for the shapes that were last accepted

    def convert(self, values: Iterable[Any]) -> list[Array]:
        arrays = []
        for position, value in enumerate(values):
            if type(value) is not np.ndarray or value.dtype is not self._dtypes[position]:
                value = _to_array(self.tensors[position], value, self._device)
            if value.shape != self._accepted[position]:
                tensor = self.tensors[position]
                if not algebra.compatible(tensor.dims, value.shape):
                    raise ValueError(
                        f"cannot feed a value of shape {algebra.show(value.shape)} "
                        f"to '{tensor.name}', which is {tensor.spec}"
                    )
                self._accepted[position], self.shortcut = value.shape, None
            arrays.append(value)
        return arrays

    def accept(self, values: Sequence[Array]) -> None:
        """Take these as the run's values, implicit feeds last. Their static shapes are only claims."""
        if not self.accepted_last(values):
            self._accepted, self.shortcut = [value.shape for value in values], None

    def accepted_last(self, values: Sequence[Array]) -> bool:
        """It may not be so after a run during which a signal handler has run another."""
        return [value.shape for value in values] == self._accepted

    def convert_stacks(self, values: Iterable[Any]) -> list[Array]:
        """Values that each have a further first axis, of one length."""
        stacks = [_to_array(x, v, self._device) for x, v in zip(self.tensors, values, strict=True)]
        lengths = {stack.shape[:1] for stack in stacks}
        if len(lengths) > 1 or not lengths.isdisjoint([(), (0,)]):
            shapes = ", ".join(algebra.show(stack.shape) for stack in stacks)
            raise ValueError(
                f"each feed needs a first axis with an entry for each step, but got {shapes}"
            )
        self.convert(stack[0, ...] for stack in stacks)
        return stacks


def _is_on_gpu(value: Any) -> bool:
    try:
        return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _GPU_MEMORY
    except BufferError:  # a JAX array on several devices
        return False


def _check_real(kind: str, tensor: Tensor) -> None:
    if kind == "c" and not tensor.dtype.is_complex:
        raise TypeError("it is complex, and would lose its imaginary part")


def _to_array(tensor: Tensor, value: Any, device: Device) -> Array:
    if isinstance(value, Symbolic | Operation):
        raise TypeError(f"the value fed to '{tensor.name}' must be data, but got {value!r}")
    try:
        if tensor.dtype is dtypes.string:
            return as_strings(value)
        if not isinstance(value, np.ndarray | np.generic | float | int):
            if _is_on_gpu(value):
                array = device.borrow(value.detach() if hasattr(value, "detach") else value)
                if array.dtype == tensor.dtype.numpy:
                    return array
                _check_real(array.dtype.kind, tensor)
                return device.call(array.astype, tensor.dtype.numpy)
            kind = np.asarray(value := as_numpy(value)).dtype.kind
            if kind in "SU" or (kind == "O" and any(leaf is None for leaf in nest.flatten(value))):
                raise TypeError(f"it holds something other than numbers: {value!r:.80}")
            _check_real(kind, tensor)
        elif isinstance(value, np.ndarray | np.generic):
            _check_real(value.dtype.kind, tensor)
        with np.errstate(all="ignore"):
            return np.asarray(value, tensor.dtype.numpy)
    except (BufferError, OverflowError, TypeError, ValueError) as error:
        kind_of_error = ValueError if isinstance(error, ValueError) else TypeError
        raise kind_of_error(
            f"cannot feed that to '{tensor.name}' ({tensor.spec}): {error}"
        ) from None


class Request:
    """One combination of fetches and feed keys, checked, and planned when it first runs."""

    def __init__(
        self, graph: Graph, fetches: Sequence[Any], feed_keys: Sequence[Any], device: Device
    ) -> None:
        # By whether the results stay on the device: the plan for any feeds, and those for some.
        self.plans: dict[bool, Plan] = {}
        self.special: dict[bool, list[Plan]] = {False: [], True: []}
        self.tally = Tally()
        self._shortcut_places: list[int] = []  # of its results, among the fetches
        self.compounds = list(fetches) if any(isinstance(x, Compound) for x in fetches) else []
        parts = [x.components if isinstance(x, Compound) else [x] for x in fetches]
        self.fetches = [resolve_fetch(graph, fetch) for part in parts for fetch in part]
        self.feeds = Feeds([resolve_feed(graph, key) for key in feed_keys], device)
        implicit = graph.has_implicit_feeds and ImplicitFeeds(self.fetches, self.feeds.tensors)
        self.implicit = implicit if implicit and implicit.ops else None
        self.rules_version = graph._feed_rules_version
        self.tensor_places = [
            n for n, fetch in enumerate(self.fetches) if isinstance(fetch, Tensor)
        ]
        self.computes = not set(self.fetches).issubset(self.feeds.tensors)

    def _assemble(self, results: list[Any]) -> list[Any]:
        """One result for each fetch that was asked for."""
        values = iter(results)
        return [
            x.assemble([next(values) for _ in x.components])
            if isinstance(x, Compound)
            else next(values)
            for x in self.compounds
        ]

    def plan(
        self, executor: Executor, on_device: bool = False, values: Sequence[Array] | None = None
    ) -> Plan:
        """A plan that suits these fed values, or any."""
        special = self.special[on_device]
        for plan in special if values is not None else ():
            if hold(plan.program.assumptions, values or ()):
                return plan
        if on_device in self.plans:
            return self.plans[on_device]
        values = values if len(special) < _MOST_SPECIAL_PLANS else None
        feeds, done = list(self.feeds.tensors), set[Operation]()
        if self.implicit:
            feeds, done = feeds + self.implicit.tensors, set(self.implicit.ops)
        plan = executor.plan(feeds, self.fetches, done, on_device, values, tally=self.tally)
        if plan.program.assumptions:
            special.append(plan)
        else:
            self.plans[on_device] = plan
        return plan

    def plan_in_use(self, executor: Executor, values: Sequence[Array]) -> Plan:
        """That of runs whose results stay on the device, if there have been no others."""
        is_used = [
            on_device in self.plans or bool(self.special[on_device]) for on_device in (False, True)
        ]
        return self.plans.get(is_used == [False, True]) or self.plan(
            executor, is_used == [False, True], values
        )

    def close(self) -> None:
        for plan in [*self.plans.values(), *self.special[False], *self.special[True]]:
            plan.close()
        self.plans, self.special, self.feeds.shortcut = {}, {False: [], True: []}, None

    def look_for_shortcut(self, plan: Plan, values: Sequence[Array]) -> None:
        if (shortcut := plan.shortcut()) and self.feeds.accepted_last(values):
            self._shortcut_places = [self.tensor_places[n] for n in shortcut.places]
            self.feeds.shortcut = shortcut

    def take_shortcut(self, values: Sequence[Array]) -> list[Any] | None:
        """What `results` would give, if there is a shortcut and it serves."""
        if not (shortcut := self.feeds.shortcut):
            return None
        places, tally = self._shortcut_places, self.tally
        tally.tier, start = 0, perf_counter() - tally.compile_seconds
        if (arrays := shortcut(values)) is None:
            return None
        results: list[Any] = [None] * len(self.fetches)
        for number, place in enumerate(places):
            value = arrays[number]
            results[place] = np.ascontiguousarray(value) if value.ndim else value[()]
        tally.add(1, perf_counter() - tally.compile_seconds - start)
        return self._assemble(results) if self.compounds else results

    def results(self, device: Device, values: list[Array], on_device: bool = False) -> list[Any]:
        """None for an op, a NumPy scalar for a scalar, and otherwise an array in C order."""
        results: list[Any] = [None] * len(self.fetches)
        if on_device:
            for place, value in zip(self.tensor_places, device.hand_over(values), strict=True):
                results[place] = value
        else:
            for number, place in enumerate(self.tensor_places):
                value = device.download(values[number])
                results[place] = np.ascontiguousarray(value) if value.ndim else value[()]
            device.return_borrowed()
        return self._assemble(results) if self.compounds else results
