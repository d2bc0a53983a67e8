"""`Session`: runs parts of a graph, and holds its variables."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from time import perf_counter
from typing import Any, Self

import numpy as np

from ...graph import nest
from ...graph.defaults import pushed, stacks
from ...graph.graph import Graph, get_default_graph
from ...graph.tensor import Compound
from ...shape.errors import (
    FailedPreconditionError,
    GraphMutatedError,
    InvalidArgumentError,
    ResourceExhaustedError,
)
from ...shape.spec import Array, Spec
from ..native.device import CpuDevice
from ..plan.dependencies import missing_initializer
from ..runtime.executor import Executor
from ..runtime.out_of_memory import exhausted
from ..runtime.resources import Resources, closed_error
from .config import ConfigProto, DeviceAttributes, RunMetadata, RunOptions
from .explain import Explanation, explain
from .options import choose_options, open_device
from .partial_run import PartialRun
from .profile import Profile, profile
from .request import Feeds, Request, flatten_feeds
from .run_steps import run_steps
from .stats import PlanStats, stats_of

MAX_PLANS = 256
_handles = itertools.count()


class Session:
    """Runs `graph`, by default the default graph.

    `device` is "auto", "cpu", "cuda" or "cuda:N", and `compile` is "auto", "always" or "never".
    `precision` is "float32", "tf32", "mixed_bfloat16" or "mixed_float16". These default to
    HEADRACE_DEVICE, HEADRACE_COMPILE and HEADRACE_PRECISION, and then to the first of each list.
    On a GPU a step uses up to `streams` streams, and with `capture` is replayed as one CUDA graph.
    """

    def __init__(
        self,
        target: str = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        *,
        device: str | None = None,
        compile: str | None = None,
        precision: str | None = None,
        streams: int = 4,
        capture: bool = True,
    ) -> None:
        if isinstance(target, Graph):
            raise TypeError("pass the graph by keyword: Session(graph=graph)")
        if target:
            raise ValueError(
                f"a session runs in this process, so `target` must be empty, not {target!r}"
            )
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"expected a Graph, but got {graph!r}")
        if not isinstance(config := config or ConfigProto(), ConfigProto):
            raise TypeError(f"expected a ConfigProto, but got {config!r}")
        options = choose_options(compile, precision, streams, capture, config)
        self._open(
            Executor(open_device(device, options, config), options), graph or get_default_graph()
        )
        if config.log_device_placement:
            print(f"headrace: every op runs on {self._device_name}", file=sys.stderr)

    @classmethod
    def _beside(cls, resources: Resources, graph: Graph, lane: int = 0) -> Self:
        """One that runs a part of another's input pipeline, on one core. It is never closed."""
        options = replace(resources.options, precision="float32", max_threads=1, lane=lane)
        session = cls.__new__(cls)
        session._open(Executor(CpuDevice(), options, resources), graph)
        return session

    def _open(self, executor: Executor, graph: Graph) -> None:
        self._executor: Executor | None = executor
        self._device_name, self._graph = executor.device.name, graph
        self._watch = self._graph._watch()
        self._requests: OrderedDict[Hashable, Request] = OrderedDict()
        self._partial_runs: dict[str, PartialRun] = {}
        self._entered: dict[int, list[ExitStack]] = {}  # by thread

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def graph_def(self) -> Any:
        """`graph.as_graph_def()`."""
        return self._graph.as_graph_def()

    @property
    def device(self) -> str:
        """Where the session runs: "cpu" or "cuda:N"."""
        return self._device_name

    def list_devices(self) -> list[DeviceAttributes]:
        """The CPU, and the session's GPU if it has one, each with a `name` and a `device_type`."""
        kinds = ["CPU"] if self.device == "cpu" else ["CPU", "GPU"]
        # TensorFlow numbers a session's GPUs from 0, whichever of the machine's they are.
        host = "/job:localhost/replica:0/task:0"
        return [DeviceAttributes(f"{host}/device:{kind}:0", kind) for kind in kinds]

    @property
    def loss_scale(self) -> float | None:
        """What gradients are scaled by under "mixed_float16", once a step has run."""
        executor = self._usable()
        with executor.lock:
            scale = executor.device.call(executor.variables.hidden_values).get("loss scale")
        return None if scale is None else float(scale)

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: RunOptions | None = None,
        run_metadata: RunMetadata | None = None,
        *,
        on_device: bool = False,
    ) -> Any:
        """Compute `fetches`, with the tensors in `feed_dict` replaced by the given values.

        A fetch is a tensor, an op, a variable or a name, or any nesting of lists, tuples and dicts
        of those. The result has the same form, and its arrays belong to the caller. With
        `on_device`, a GPU's results are CuPy arrays. A feed may be any GPU array that has DLPack.
        """
        executor = self._usable()
        leaves = nest.flatten(fetches)
        with executor.lock:
            request, values = self._request(leaves, feed_dict)
            try:
                results = self._run(executor, request, values, on_device)
            except FailedPreconditionError as error:
                first = missing_initializer(request.fetches, request.feeds.tensors, error.op)
                if first is None:
                    raise
                self.run(first, feed_dict)
                return self.run(fetches, feed_dict, on_device=on_device)
        return nest.rebuild(fetches, iter(results))

    def run_steps(
        self,
        fetches: Any,
        stacked_feeds: Mapping[Any, Any] | None = None,
        *,
        steps: int | None = None,
        on_device: bool = False,
    ) -> Any:
        """Run once for each entry along the feeds' first axis, or with no feeds, `steps` times.

        Each result gains that axis too. On a GPU, the next batch is uploaded while this one computes.
        If a step fails, no later one writes anything, and the error's `step` says which it was.
        """
        executor = self._usable()
        with executor.lock:
            request, stacks = self._request(nest.flatten(fetches), stacked_feeds, are_stacked=True)
            count = stacks[0].shape[0] if stacks else steps
            if not isinstance(count, int | np.integer) or count < 1 or steps not in (None, count):
                wanted = f"the length of the feeds, {count}" if stacks else "1 or more"
                raise ValueError(f"`steps` must be {wanted}, but is {steps!r}")
            results = executor.device.call(
                self._execute, executor, request, stacks, on_device, count
            )
        return nest.rebuild(fetches, iter(results))

    @property
    def _is_closed(self) -> bool:
        return self._executor is None

    def _usable(self) -> Executor:
        if self._executor is None:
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
        return self._executor

    def _request(
        self, fetches: Sequence[Any], feed_dict: Mapping[Any, Any] | None, are_stacked: bool = False
    ) -> tuple[Request, list[Array]]:
        convert = Feeds.convert_stacks if are_stacked else Feeds.convert
        feed_dict = {} if feed_dict is None else feed_dict
        try:
            key = (*fetches, None, *feed_dict)
            request = self._requests[key]
            if request.rules_version == self._graph._feed_rules_version:
                self._requests.move_to_end(key)
                return request, convert(request.feeds, feed_dict.values())
        except (KeyError, TypeError, ValueError):
            pass  # checking it in full says what is wrong, if anything is
        if not isinstance(feed_dict, Mapping):
            raise TypeError(f"feed_dict must be a dict, but got {type(feed_dict).__name__}")
        if any(isinstance(feed_key, tuple | Compound) for feed_key in feed_dict):
            return self._request(fetches, flatten_feeds(feed_dict), are_stacked)
        if not self._graph.version:
            raise RuntimeError("the session's graph is empty; add ops to it before running")
        request = Request(self._graph, fetches, list(feed_dict), self._usable().device)
        if earlier := self._requests.pop(key, None):
            request.plans, request.special = earlier.plans, earlier.special
            request.tally = earlier.tally
        self._requests[key] = request
        if len(self._requests) > MAX_PLANS:
            self._requests.popitem(last=False)[1].close()
        return request, convert(request.feeds, feed_dict.values())

    def _sync_version(self) -> None:
        if self._watch.version != self._graph._version:
            self._graph._absorb(self._watch)
            self._usable()

    def _with_implicit_feeds(
        self, request: Request, values: list[Array], keep: bool = False
    ) -> list[Array]:
        """Other threads run while this one waits, since they may be what fills its queue."""
        if not request.implicit:
            return values
        self._sync_version()
        executor = self._usable()
        with executor.unlocked():
            values = values + request.implicit.pull(executor.resources, values, keep)
        if self._is_closed:
            raise closed_error()
        request.feeds.accept(values)
        return values

    def _run(
        self, executor: Executor, request: Request, values: list[Array], on_device: bool = False
    ) -> list[Any]:
        if request.implicit:
            values = self._with_implicit_feeds(request, values)
        try:
            if self._watch.version == self._graph._version and not on_device:
                results = request.take_shortcut(values)
                if results is not None:
                    return results
        except (MemoryError, ResourceExhaustedError) as error:
            failure = exhausted(error, executor.variables)
        else:
            return executor.device.call(self._execute, executor, request, values, on_device)
        raise failure

    def _execute(
        self,
        executor: Executor,
        request: Request,
        values: list[Array],
        on_device: bool,
        steps: int = 0,
    ) -> list[Any]:
        """With `steps`, the values are stacks."""
        if self._watch.version != self._graph._version and request.computes:
            self._sync_version()
        device = executor.device
        on_device, tally = on_device and device.xp is not np, request.tally
        tally.tier, start = 0, perf_counter() - tally.compile_seconds
        try:
            plan = request.plans.get(on_device) or request.plan(
                executor, on_device, None if steps else values
            )
            if steps:
                pull = functools.partial(self._with_implicit_feeds, request)
                results = run_steps(plan, device, values, steps, pull if request.implicit else None)
            else:
                results = plan.run(values)
            results = request.results(device, results, on_device)
            tally.add(steps or 1, perf_counter() - tally.compile_seconds - start)
            if not steps and not on_device:
                request.look_for_shortcut(plan, values)
            return results
        except (MemoryError, ResourceExhaustedError) as error:
            failure = exhausted(error, executor.variables)
        raise failure  # from here, so that no traceback keeps the failed run's arrays alive

    def explain(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Explanation:
        """Describe how this run executes once it is hot, without running or compiling it."""
        executor = self._usable()

        def describe(request: Request, values: list[Array]) -> Explanation:
            self._sync_version()
            values = self._with_implicit_feeds(request, values, keep=True)
            return explain(
                request.plan_in_use(executor, values), list(map(Spec.of, values)), self._device_name
            )

        with executor.lock:
            return executor.device.call(describe, *self._request(nest.flatten(fetches), feed_dict))

    def profile(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, runs: int = 10
    ) -> Profile:
        """Time each kernel of this run as it executes once hot, as the median of `runs` steps.

        Variables and random streams are put back as they were, so no other thread should be
        training meanwhile. Callbacks do run.
        """
        if runs < 1:
            raise ValueError(f"runs must be at least 1, not {runs}")
        executor = self._usable()

        def measure(request: Request, values: list[Array]) -> Profile:
            self._sync_version()
            values = self._with_implicit_feeds(request, values, keep=True)
            return profile(request.plan_in_use(executor, values), values, executor, runs)

        with executor.lock:
            return executor.device.call(measure, *self._request(nest.flatten(fetches), feed_dict))

    def stats(self) -> list[PlanStats]:
        """The runs, compilations and time so far of each set of fetches and feeds, the costliest first.

        Only the 256 sets that were used last are kept. Time is what the caller waited.
        """
        with self._usable().lock:
            found = list(map(stats_of, self._requests.values()))
        return sorted(found, key=lambda x: -sum(x.seconds.values(), x.compile_seconds))

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None
    ) -> Callable[..., Any]:
        """A function that runs `fetches`, taking the values of `feed_list` by position."""
        if feed_list is not None and not isinstance(feed_list, list | tuple):
            raise TypeError(f"feed_list must be a list or a tuple, but got {feed_list!r}")
        executor, keys = self._usable(), list(feed_list or ())
        leaves = nest.flatten(fetches)
        fetches = nest.rebuild(fetches, iter(leaves))  # the caller may change theirs
        Request(self._graph, leaves, nest.flatten(keys), executor.device)
        if feed_list is None:
            with executor.lock:
                self._sync_version()

        key, graph, requests = (*leaves, None, *keys), self._graph, self._requests
        is_flat = type(fetches) is list and list(map(id, fetches)) == list(map(id, leaves))

        def call(*values: Any) -> Any:
            if len(values) != len(keys):
                raise TypeError(f"this callable takes {len(keys)} values, but got {len(values)}")
            executor = self._usable()
            with executor.lock:
                request = requests.get(key)
                if request and request.rules_version == graph._feed_rules_version:
                    requests.move_to_end(key)
                    arrays = request.feeds.convert(values)
                else:
                    request, arrays = self._request(leaves, dict(zip(keys, values, strict=True)))
                results = self._run(executor, request, arrays)
            return results if is_flat else nest.rebuild(fetches, iter(results))

        return call

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> str:
        """Declare one execution, to be completed over several calls of `partial_run`.

        Returns its handle, which expires when all of `feeds` are fed and all of `fetches` fetched.
        """
        executor = self._usable()
        request = Request(
            self._graph,
            nest.flatten(fetches),
            [] if feeds is None else nest.flatten(feeds),
            executor.device,
        )
        with executor.lock:
            self._sync_version()
            handle = f"partial run {next(_handles)}"
            self._partial_runs[handle] = PartialRun(request.fetches, request.feeds.tensors)
        return handle

    def partial_run(
        self, handle: str, fetches: Any, feed_dict: Mapping[Any, Any] | None = None
    ) -> Any:
        """Feed and fetch some more of a declared execution. No op runs twice in it."""
        executor, feed_dict = self._usable(), flatten_feeds(feed_dict or {})
        request = Request(self._graph, nest.flatten(fetches), list(feed_dict), executor.device)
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
                values = run.step(executor, request.fetches, feeds)
            finally:
                if run.is_finished:
                    del self._partial_runs[handle]
            return request.results(executor.device, values)

        with executor.lock:
            return nest.rebuild(fetches, iter(executor.device.call(step)))

    def as_default(self) -> AbstractContextManager[Session]:
        """Make this the session that `eval` and `Operation.run` use, without closing it after."""
        return pushed(stacks.sessions, self)

    def close(self) -> None:
        """Free the variables and the compiled code. Closing twice is harmless."""
        executor = self._executor
        if executor is not None:
            with executor.lock:
                self._executor = None
                self._graph._unwatch(self._watch)
                self._partial_runs.clear()
                while self._requests:
                    self._requests.popitem()[1].close()
            executor.resources.close()  # without the lock, which its threads may be waiting for

    def __enter__(self) -> Self:
        defaults = ExitStack()
        defaults.enter_context(self._graph.as_default())
        defaults.enter_context(self.as_default())
        self._entered.setdefault(threading.get_ident(), []).append(defaults)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered[threading.get_ident()].pop().close()
        self.close()


class InteractiveSession(Session):
    """A session that is this thread's default, with its graph if one is given, until it is closed."""

    def __init__(
        self, target: str = "", graph: Graph | None = None, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(target, graph, *args, **kwargs)
        self._defaults: list[tuple[list[Any], Any]] = [(stacks.sessions, self)]
        self._defaults += [(stacks.graphs, graph)] if graph else []
        for stack, item in self._defaults:
            stack.append(item)

    def close(self) -> None:
        super().close()
        while self._defaults:
            stack, item = self._defaults.pop()
            stack.remove(item)
