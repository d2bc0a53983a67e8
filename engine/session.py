"""`Session`: runs parts of a graph, and holds its variables."""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

import numpy as np

from ..graph import nest
from ..graph.defaults import pushed, stacks
from ..graph.graph import Graph, get_default_graph
from ..graph.tensor import Tensor
from ..shape.errors import GraphMutatedError, InvalidArgumentError
from ..shape.spec import Array, Spec
from . import settings
from .explain import Explanation, explain
from .interpreter import Interpreter
from .partial import PartialRun
from .planner import plan_run
from .profile import Profile, profile
from .request import Feeds, flatten_feeds, resolve_feed, resolve_fetch
from .runtime import Plan, Runtime

MAX_PLANS = 256
_handles = itertools.count()


class _Request:
    """One combination of fetches and feed keys, checked, and planned when it first runs."""

    def __init__(self, graph: Graph, fetches: Sequence[Any], feed_keys: Sequence[Any]) -> None:
        self.plan: Plan | None = None
        self.fetches = [resolve_fetch(graph, fetch) for fetch in fetches]
        self.feeds = Feeds([resolve_feed(graph, key) for key in feed_keys])
        self.rules_version = graph._feed_rules_version
        self.tensor_places = [
            n for n, fetch in enumerate(self.fetches) if isinstance(fetch, Tensor)
        ]
        self.computes = not set(self.fetches).issubset(self.feeds.tensors)


class Session:
    """Runs `graph`, by default the default graph.

    `device` is "auto", "cpu", "cuda" or "cuda:N", and `compile` is "auto", "always" or "never".
    They default to HEADRACE_DEVICE and HEADRACE_COMPILE, and then to "auto".
    """

    def __init__(
        self,
        target: str = "",
        graph: Graph | None = None,
        *,
        device: str | None = None,
        compile: str | None = None,
    ) -> None:
        if isinstance(target, Graph):
            raise TypeError("pass the graph by keyword: Session(graph=graph)")
        if target:
            raise ValueError(
                f"a session runs in this process, so `target` must be empty, not {target!r}"
            )
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"expected a Graph, but got {graph!r}")
        mode = settings.compile_mode(compile)
        self._graph = graph or get_default_graph()
        self._runtime: Runtime | None = Runtime(settings.open_device(device), mode)
        self._device_name = self._runtime.device.name
        self._watch = self._graph._watch()
        self._requests: OrderedDict[Hashable, _Request] = OrderedDict()
        self._partial_runs: dict[str, PartialRun] = {}
        self._entered: dict[int, list[ExitStack]] = {}  # by thread

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def device(self) -> str:
        """Where the session runs: "cpu" or "cuda:N"."""
        return self._device_name

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """Compute `fetches`, with the tensors in `feed_dict` replaced by the given values.

        A fetch is a tensor, an op, a variable or a name, or any nesting of lists, tuples and dicts
        of those. The result has the same form, and its arrays belong to the caller.
        """
        runtime = self._usable()
        leaves = nest.flatten(fetches)
        with runtime.lock:
            request, values = self._request(leaves, feed_dict)
            results = runtime.device.call(self._execute, runtime, request, values)
        return nest.rebuild(fetches, iter(results))

    def _usable(self) -> Runtime:
        if self._runtime is None:
            raise RuntimeError("the session has been closed")
        mutation = self._watch.mutation
        if mutation:
            raise GraphMutatedError(
                mutation.op.node_def,
                mutation.op,
                f"{mutation.op} was changed by {mutation.edit} after a session had run it, so that "
                f"session can no longer run anything.\n  edited at {mutation.site}\n"
                "  Make the edit before the session's first run, or open a new session.",
            )
        return self._runtime

    def _request(
        self, fetches: Sequence[Any], feed_dict: Mapping[Any, Any] | None
    ) -> tuple[_Request, list[Array]]:
        feed_dict = {} if feed_dict is None else feed_dict
        try:
            key = (*fetches, None, *feed_dict)
            request = self._requests[key]
            if request.rules_version == self._graph._feed_rules_version:
                self._requests.move_to_end(key)
                return request, request.feeds.convert(feed_dict.values())
        except (KeyError, TypeError, ValueError):
            pass  # checking it in full says what is wrong, if anything is
        if not isinstance(feed_dict, Mapping):
            raise TypeError(f"feed_dict must be a dict, but got {type(feed_dict).__name__}")
        if any(isinstance(feed_key, tuple) for feed_key in feed_dict):
            return self._request(fetches, flatten_feeds(feed_dict))
        if not self._graph.version:
            raise RuntimeError("the session's graph is empty; add ops to it before running")
        request = _Request(self._graph, fetches, list(feed_dict))
        earlier = self._requests.pop(key, None)
        request.plan = earlier.plan if earlier else None
        self._requests[key] = request
        if len(self._requests) > MAX_PLANS and (
            evicted := self._requests.popitem(last=False)[1].plan
        ):
            evicted.close()
        return request, request.feeds.convert(feed_dict.values())

    def _absorb(self) -> None:
        if self._watch.version != self._graph._version:
            self._graph._absorb(self._watch)
            self._usable()

    def _execute(self, runtime: Runtime, request: _Request, values: list[Array]) -> list[Any]:
        if self._watch.version != self._graph._version and request.computes:
            self._absorb()
        if request.plan is None:
            request.plan = Plan(
                plan_run(runtime.cells, request.feeds.tensors, request.fetches), runtime
            )
        return _results(runtime, request, request.plan.run(values))

    def explain(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Explanation:
        """Describe how this run executes once it is hot, without running or compiling it."""
        runtime = self._usable()

        def describe(request: _Request, values: list[Array]) -> Explanation:
            self._absorb()
            interpreter = Interpreter(runtime.device)
            runtime.load(
                plan_run(runtime.cells, request.feeds.tensors, request.fetches), interpreter
            )
            return explain(interpreter, [Spec.of(value) for value in values], runtime)

        with runtime.lock:
            return runtime.device.call(describe, *self._request(nest.flatten(fetches), feed_dict))

    def profile(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, runs: int = 10
    ) -> Profile:
        """Time each kernel of this run as it executes once hot, as the median of `runs` steps.

        Variables and random streams are put back as they were, so no other thread should be
        training meanwhile. Callbacks do run.
        """
        if runs < 1:
            raise ValueError(f"runs must be at least 1, not {runs}")
        runtime = self._usable()

        def measure(request: _Request, values: list[Array]) -> Profile:
            self._absorb()
            return profile(
                plan_run(runtime.cells, request.feeds.tensors, request.fetches),
                values,
                runtime,
                runs,
            )

        with runtime.lock:
            return runtime.device.call(measure, *self._request(nest.flatten(fetches), feed_dict))

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None
    ) -> Callable[..., Any]:
        """A function that runs `fetches`, taking the values of `feed_list` by position."""
        if feed_list is not None and not isinstance(feed_list, list | tuple):
            raise TypeError(f"feed_list must be a list or a tuple, but got {feed_list!r}")
        runtime, keys = self._usable(), list(feed_list or ())
        fetches = nest.rebuild(fetches, iter(nest.flatten(fetches)))  # the caller may change theirs
        _Request(self._graph, nest.flatten(fetches), nest.flatten(keys))
        if feed_list is None:
            with runtime.lock:
                self._absorb()

        def call(*values: Any) -> Any:
            if len(values) != len(keys):
                raise TypeError(f"this callable takes {len(keys)} values, but got {len(values)}")
            return self.run(fetches, dict(zip(keys, values, strict=True)))

        return call

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> str:
        """Declare one execution, to be completed over several calls of `partial_run`.

        Returns its handle, which expires when all of `feeds` are fed and all of `fetches` fetched.
        """
        runtime = self._usable()
        request = _Request(
            self._graph, nest.flatten(fetches), [] if feeds is None else nest.flatten(feeds)
        )
        with runtime.lock:
            self._absorb()
            handle = f"partial run {next(_handles)}"
            self._partial_runs[handle] = PartialRun(request.fetches, request.feeds.tensors)
        return handle

    def partial_run(
        self, handle: str, fetches: Any, feed_dict: Mapping[Any, Any] | None = None
    ) -> Any:
        """Feed and fetch some more of a declared execution. No op runs twice in it."""
        runtime, feed_dict = self._usable(), flatten_feeds(feed_dict or {})
        request = _Request(self._graph, nest.flatten(fetches), list(feed_dict))
        feeds = dict(
            zip(request.feeds.tensors, request.feeds.convert(feed_dict.values()), strict=True)
        )

        def step() -> list[Any]:
            if not isinstance(handle, str) or handle not in self._partial_runs:
                raise InvalidArgumentError(
                    None, None, f"{handle!r} is no partial run, or it has finished"
                )
            run = self._partial_runs[handle]
            try:
                values = run.step(runtime, request.fetches, feeds)
            finally:
                if run.is_finished:
                    del self._partial_runs[handle]
            return _results(runtime, request, values)

        with runtime.lock:
            return nest.rebuild(fetches, iter(runtime.device.call(step)))

    def as_default(self) -> AbstractContextManager[Session]:
        """Make this the session that `eval` and `Operation.run` use, without closing it after."""
        return pushed(stacks.sessions, self)

    def close(self) -> None:
        """Free the variables and the compiled code. Closing twice is harmless."""
        runtime = self._runtime
        if runtime is not None:
            with runtime.lock:
                self._runtime = None
                self._graph._unwatch(self._watch)
                self._partial_runs.clear()
                while self._requests:
                    if plan := self._requests.popitem()[1].plan:
                        runtime.device.call(plan.close)

    def __enter__(self) -> Self:
        defaults = ExitStack()
        defaults.enter_context(self._graph.as_default())
        defaults.enter_context(self.as_default())
        self._entered.setdefault(threading.get_ident(), []).append(defaults)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered[threading.get_ident()].pop().close()
        self.close()


def _results(runtime: Runtime, request: _Request, values: list[Array]) -> list[Any]:
    """None for an op, a NumPy scalar for a scalar, and otherwise an array in C order."""
    results: list[Any] = [None] * len(request.fetches)
    for number, place in enumerate(request.tensor_places):
        value = runtime.device.download(values[number])
        results[place] = np.ascontiguousarray(value) if value.ndim else value[()]
    return results
