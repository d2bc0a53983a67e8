"""`Graph`: ops in a networkx DiGraph, with their names, scopes, collections and version."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import networkx as nx

from ..shape import inference
from ..shape.algebra import Dims
from ..shape.errors import InvalidArgumentError, ShapeError
from ..shape.tensor_shape import as_dims
from .defaults import pushed, stacks
from .edges import EdgeStore
from .forking import give_lock
from .library import Definition, Library
from .names import NameTable, qualify
from .operation import Operation
from .primitive import Primitive
from .readonly import read_only_view
from .site import Site, user_site
from .tensor import Compound, Symbolic, Tensor


class GraphKeys:
    """The names of the standard collections."""

    GLOBAL_VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    GLOBAL_STEP = "global_step"
    REGULARIZATION_LOSSES = "regularization_losses"
    UPDATE_OPS = "update_ops"
    LOSSES = "losses"
    SUMMARIES = "summaries"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    METRIC_VARIABLES = "metric_variables"
    TABLE_INITIALIZERS, QUEUE_RUNNERS = "table_initializer", "queue_runners"
    SAVEABLE_OBJECTS = "saveable_objects"
    WEIGHTS, BIASES, ACTIVATIONS, TRAIN_OP = "weights", "biases", "activations", "train_op"
    VARIABLES = GLOBAL_VARIABLES


@dataclass(frozen=True)
class Mutation:
    op: Operation
    edit: str
    site: Site


@dataclass(eq=False)
class Watch:
    """One session's view of the graph: how many ops it has seen, and the first edit to one."""

    seen: int = 0
    version: int = -1
    mutation: Mutation | None = None


@dataclass
class _ControlScope:
    waits_for: list[Operation]
    members: set[Operation] = field(default_factory=set)


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.names = [""]
        self.devices = [""]
        self.controls: list[list[_ControlScope]] = [[]]
        self.variables: list[Any] = []
        self.gradient_rules: list[Any] = []  # each gives a new op its own rule, or None


class Graph(EdgeStore):
    """A dataflow graph. Adding ops is always safe; editing one stops the sessions that saw it."""

    outer: Graph | None = None  # for the body of a function, the graph that it is traced in
    has_implicit_feeds = False
    _lock: threading.RLock
    _describe: ClassVar[Callable[[Graph], Any]]  # set by the layer that knows `GraphDef`

    def __init__(self) -> None:
        super().__init__()
        self._library = Library()
        self.seed: int | None = None
        self._ops: list[Operation] = []
        self._names = NameTable()
        self._scopes = _Scopes()
        give_lock(self, "_lock", threading.RLock)
        self._collections: dict[Any, list[Any]] = {}
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._unfeedable: set[Tensor] = set()
        self._unfetchable: set[Operation] = set()
        self._version = 0
        self._initializing_reads: set[Operation] = set()  # see `Variable.initialized_value`
        self._feed_rules_version = 0  # grows when what may be fed or fetched narrows
        self._random_ops = 0
        self._may_have_cycle = False
        self._finalized = False

    @property
    def version(self) -> int:
        """A number that grows with every added op and every edit."""
        return self._version

    @property
    def digraph(self) -> nx.DiGraph[str]:
        """A live, read-only view of the DiGraph that stores this graph."""
        return read_only_view(self._store)

    @property
    def outermost(self) -> Graph:
        """The graph that owns the variables, the seed and the functions."""
        return self.outer.outermost if self.outer else self

    @property
    def finalized(self) -> bool:
        return self._finalized

    def finalize(self) -> None:
        """Refuse all further additions and edits."""
        self._finalized = True

    def _check_open(self) -> None:
        if self._finalized:
            raise RuntimeError("the graph is finalized and cannot be changed")

    def as_graph_def(self, add_shapes: bool = False) -> Any:
        """The ops so far as TensorFlow's `GraphDef`, which is made when it is first looked into."""
        return Graph._describe(self)

    def as_default(self) -> AbstractContextManager[Self]:
        """Make this the graph that new ops join, in this thread."""
        return pushed(stacks.graphs, self)

    def _repr_svg_(self) -> str | None:
        from .drawing import graph_picture  # it looks at the ops' types

        return graph_picture(self.get_operations()).for_notebook()

    # Adding ops

    def add_op(
        self, primitive: Primitive, inputs: Sequence[Tensor] = (), name: str | None = None
    ) -> Operation:
        """Add one op under the scopes in force. If it is refused, the graph stays as it was."""
        self._check_open()
        inputs = [self.adopt(tensor) for tensor in inputs]
        if any(tensor.dtype.is_complex for tensor in inputs):
            from .ops.complex_formulas import expanded  # few programs need it

            with self.as_default():
                if last := expanded(primitive, inputs, name):
                    return last
        wanted = qualify(self._scopes.names[-1], name or primitive.type)
        with self._lock:
            name = wanted[:-1] if wanted.endswith("/") else self._names.propose(wanted)
            if name in self._store:
                name = self._names.propose(name)
            op = Operation(self, name, primitive, inputs, user_site())
            if rules := self.outermost._scopes.gradient_rules:
                op._gradient_rule = rules[-1](op)
            specs = op.infer([tensor.spec for tensor in inputs])
            self._store.add_node(self._names.take(name), op=op, claims=())
            op._node = self._store.nodes[name]
            inference.annotate(op._node, specs)
            op._outputs = tuple([Tensor(op, index) for index in range(len(specs))])
            op._device = self._scopes.devices[-1]
            for position, tensor in enumerate(inputs):
                self._link_data(tensor, op, position)
            self._apply_control_scopes(op)
            op._id = len(self._ops)
            self._ops.append(op)
            self._version += 1
        return op

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """If the block fails, its ops, names, functions and entries in collections are taken back."""
        self._check_open()
        with self._lock:
            count, names, library = len(self._ops), self._names.copy(), self._library.copy()
            collections = {key: list(items) for key, items in self._collections.items()}
            try:
                yield
            except BaseException:
                for op in self._ops[count:]:
                    for source in op.control_inputs:
                        self._unlink_control(source, op)
                self._store.remove_nodes_from([op.name for op in self._ops[count:]])
                del self._ops[count:]
                self._names, self._library = names, library
                self._collections.clear()
                self._collections.update(collections)
                raise

    def _rename(self, op: Operation, name: str) -> None:
        """Give a free name to an op that no session has seen."""
        store = self._store
        edges = [(source, name, data) for source, _, data in store.in_edges(op.name, data=True)]
        edges += [(name, target, data) for _, target, data in store.out_edges(op.name, data=True)]
        store.add_node(self._names.take(name), **op._node)
        store.remove_node(op.name)
        store.add_edges_from(edges)
        op._name, op._node = name, store.nodes[name]

    def adopt(self, tensor: Tensor) -> Tensor:
        """The tensor by which an op of this graph reads `tensor`."""
        if tensor.graph is not self:
            where = (
                "a branch, loop or function that has ended"
                if tensor.graph.outer
                else "another graph"
            )
            raise ValueError(f"'{tensor.name}' belongs to {where}")
        return tensor

    def origin(self, tensor: Tensor) -> Tensor:
        """The outside tensor that one of this graph's stands for, or else that one itself."""
        return tensor

    def lifted(self, tensor: Tensor) -> Tensor | None:
        """A tensor of the outermost graph with the value of one of this graph's, if there can be one."""
        return tensor

    def next_random_op(self) -> int:
        """Number a random op, so that each draws its own stream from the graph's seed."""
        with self._lock:
            self._random_ops += 1
            return self._random_ops

    def _apply_control_scopes(self, op: Operation) -> None:
        for scope in self._scopes.controls[-1]:
            producers = {tensor.op for tensor in op.inputs}
            if scope.members.isdisjoint(producers):  # otherwise data flow implies the edges
                for source in scope.waits_for:
                    if source not in producers:
                        self._link_control(source, op)
            scope.members.add(op)

    # Scopes, each kept per thread

    @contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Prefix new ops' names. A name that ends in a slash is used as it is; None is the top."""
        scope = qualify(self._scopes.names[-1], name) if name else ""
        if scope and not scope.endswith("/"):
            with self._lock:
                scope = self._names.take(self._names.propose(scope)) + "/"
        with pushed(self._scopes.names, scope):
            yield scope

    def get_name_scope(self) -> str:
        return self._scopes.names[-1].removesuffix("/")

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        with self._lock:
            name = self._names.propose(self._scopes.names[-1] + name)
            return self._names.take(name) if mark_as_used else name

    def device(self, device_name: str | None) -> AbstractContextManager[Any]:
        """Record a device hint on new ops."""
        return pushed(self._scopes.devices, str(device_name or ""))

    def control_dependencies(
        self, control_inputs: Iterable[Any] | None
    ) -> AbstractContextManager[Any]:
        """Make new ops wait for `control_inputs`. None hides the enclosing scopes."""
        controls = self._scopes.controls
        if control_inputs is None:
            return pushed(controls, [])
        sources = [op for item in control_inputs for op in self._control_sources(item)]
        return pushed(controls, [*controls[-1], _ControlScope(sources)])

    def _control_sources(self, item: Any) -> list[Operation]:
        if isinstance(item, Compound):
            return [op for x in item.components for op in self._control_sources(x)]
        element = self.as_graph_element(item.op if isinstance(item, Symbolic) else item)
        return [element if isinstance(element, Operation) else element.op]

    # Looking things up

    def get_operations(self) -> list[Operation]:
        return list(self._ops)

    def get_operation_by_name(self, name: str) -> Operation:
        if not isinstance(name, str):
            raise TypeError(f"an op's name is a string, but got {name!r}")
        if ":" in name:
            raise ValueError(f"'{name}' names a tensor; an op's name has no colon")
        if name not in self._store:
            raise KeyError(f"the graph has no op named '{name}'")
        op: Operation = self._store.nodes[name]["op"]
        return op

    def get_tensor_by_name(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name is a string, but got {name!r}")
        op_name, _, index = name.partition(":")
        if not index.isdecimal():
            raise ValueError(f"'{name}' is not a tensor's name, which looks like '{op_name}:0'")
        outputs = self.get_operation_by_name(op_name).values()
        if int(index) >= len(outputs):
            raise KeyError(f"there is no tensor '{name}': '{op_name}' has {len(outputs)} outputs")
        return outputs[int(index)]

    def as_graph_element(self, obj: Any) -> Tensor | Operation:
        """The tensor or op of this graph that a name, a variable or an element stands for."""
        if isinstance(obj, str):
            return self.get_tensor_by_name(obj) if ":" in obj else self.get_operation_by_name(obj)
        element = obj.element if isinstance(obj, Symbolic) else obj
        if not isinstance(element, Tensor | Operation):
            raise TypeError(f"expected a tensor, an op, a variable or a name, but got {obj!r}")
        if element.graph is not self:
            raise ValueError(f"'{element.name}' is not an element of this graph")
        return element

    # Collections

    def add_to_collection(self, name: Any, value: Any) -> None:
        self._check_open()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def _track(self, items: list[Any]) -> None:
        """Note a list that repeats entries of collections, so that a scan restates those in it too."""

    def clear_collection(self, name: Any) -> None:
        self._check_open()
        self._collections.pop(name, None)

    def get_collection_ref(self, name: Any) -> list[Any]:
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A copy of a collection; with `scope`, the items whose names start with that pattern."""
        items = self._collections.get(name, [])
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    # Functions

    @property
    def functions(self) -> Mapping[str, Any]:
        """The library's functions by name."""
        return self.outermost._library.functions

    def add_function(self, fn: Definition, gradient: Definition | None = None) -> None:
        """Add a copy of `fn` and of all that it calls, or else nothing. Calling it does this too.

        `gradient` takes its inputs and then its outputs' gradients, and gives its inputs' gradients.
        """
        self._check_open()
        with self.outermost._lock:
            self.outermost._library.add(fn, gradient)

    def remove_function(self, name: str) -> None:
        """Take a function out of the library. Calls that exist keep their definition."""
        self._check_open()
        with self.outermost._lock:
            self.outermost._library.remove(name)

    # Feeding and fetching

    def prevent_feeding(self, tensor: Tensor) -> None:
        if tensor not in self._unfeedable:
            self._unfeedable.add(tensor)
            self._feed_rules_version += 1

    def is_feedable(self, tensor: Tensor) -> bool:
        return tensor not in self._unfeedable

    def prevent_fetching(self, op: Operation) -> None:
        self._unfetchable.add(op)
        self._feed_rules_version += 1

    def is_fetchable(self, tensor_or_op: Tensor | Operation) -> bool:
        op = tensor_or_op.op if isinstance(tensor_or_op, Tensor) else tensor_or_op
        return op not in self._unfetchable

    # Shapes

    def infer_shapes(self) -> None:
        """Annotate every op afresh, as is wanted after edits. `set_shape` claims are kept."""
        with self._lock:
            self._check_acyclic()
            inference.infer_shapes(self._store)
            self._feed_rules_version += 1

    def _claim_shape(self, tensor: Tensor, dims: Dims) -> None:
        with self._lock:
            node = tensor.op._node
            specs = list(node["specs"])
            try:
                specs[tensor.value_index] = tensor.spec.refined(dims)
            except ShapeError as error:
                raise ShapeError(f"cannot set the shape of '{tensor.name}': {error}") from None
            if (tensor.value_index, dims) not in node["claims"]:
                node["claims"] += ((tensor.value_index, dims),)
                inference.annotate(node, specs)
                self._feed_rules_version += 1

    def set_tensor_shape(self, tensor: Tensor, dims: Sequence[int] | None) -> None:
        """Merge in a shape that writes an unknown size as -1. None is an unknown rank."""
        self._check_owns(tensor)
        try:
            sizes = None if dims is None else [None if size == -1 else size for size in dims]
            self._claim_shape(tensor, as_dims(sizes))
        except ShapeError as error:
            raise tensor.op.error(InvalidArgumentError, str(error)) from None

    def get_tensor_num_dims(self, tensor: Tensor) -> int:
        """The rank, or -1 if it is unknown."""
        self._check_owns(tensor)
        return -1 if tensor.dims is None else len(tensor.dims)

    def get_tensor_shape(self, tensor: Tensor, num_dims: int) -> list[int]:
        """The sizes, with -1 for an unknown one. `num_dims` must be the rank."""
        rank = self.get_tensor_num_dims(tensor)
        if num_dims != rank:
            raise tensor.op.error(InvalidArgumentError, f"has rank {rank}, not {num_dims}")
        return [-1 if size is None else size for size in tensor.dims or ()]

    def _check_owns(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected a Tensor, but got {tensor!r}")
        if tensor.graph is not self:
            raise tensor.op.error(InvalidArgumentError, "belongs to another graph")

    # Edits, and the sessions that they stop

    @contextmanager
    def _editing(
        self, op: Operation, edit: str, new_sources: Sequence[Operation] = ()
    ) -> Iterator[None]:
        self._check_open()
        with self._lock:
            mutation = Mutation(op, edit, user_site())
            for watch in self._watches:
                if watch.mutation is None and op.id < watch.seen:
                    watch.mutation = mutation
            self._version += 1
            yield
            # A cycle needs an edge against creation order, and any later edge may close it.
            self._may_have_cycle |= bool(new_sources)

    def _is_seen(self, op: Operation) -> bool:
        return any(op.id < watch.seen for watch in self._watches)

    def _watch(self) -> Watch:
        watch = Watch()
        with self._lock:
            self._watches.add(watch)
        return watch

    def _unwatch(self, watch: Watch) -> None:
        with self._lock:
            self._watches.discard(watch)

    def _absorb(self, watch: Watch) -> None:
        """Let a session see every op so far."""
        with self._lock:
            self._check_acyclic()
            watch.seen, watch.version = len(self._ops), self._version

    def _check_acyclic(self) -> None:
        if self._may_have_cycle and not nx.is_directed_acyclic_graph(self._store):
            loops = nx.strongly_connected_components(self._store)
            start = min(
                next((c for c in loops if len(c) > 1), nx.nodes_with_selfloops(self._store))
            )
            names = [edge[0] for edge in nx.find_cycle(self._store, start)]
            path = " -> ".join(f"'{name}'" for name in [*names, names[0]])
            op = self.get_operation_by_name(names[0])
            raise op.error(InvalidArgumentError, f"is part of a cycle: {path}")
        self._may_have_cycle = False


_global_graph = Graph()


def get_default_graph() -> Graph:
    """The graph that new ops join in this thread."""
    return stacks.graphs[-1] if stacks.graphs else _global_graph


def reset_default_graph() -> None:
    """Replace the global default graph with an empty one."""
    global _global_graph
    if stacks.graphs:
        raise AssertionError("cannot reset the default graph inside `as_default()` or a session")
    _global_graph = Graph()
