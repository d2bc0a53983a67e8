"""Variables. Their values belong to each session; the graph holds only reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..shape.dtypes import as_dtype
from ..shape.errors import ShapeError
from ..shape.spec import Spec
from ..shape.tensor_shape import as_dims
from . import nest, ops
from .defaults import Runner, run_in_session
from .graph import GraphKeys
from .operation import Operation
from .ops.constants import emit, integers
from .ops.scattering import ScatterRows, checked_rows
from .ops.state import Accumulate, AssignVariableOp, ReadVariableOp, VarHandleOp, VarIsInitializedOp
from .primitive import Primitive
from .scopes import get_collection, graph_of
from .tensor import Symbolic, Tensor


class Variable(Symbolic):
    """State that lasts between runs. Each use as an operand is a new read.

    Its shape is that of `initial_value`, which may be a function of no arguments. Pass `shape`, or
    `validate_shape=False`, for a variable whose shape may change. Optimizers apply `constraint` after
    each update. With `use_resource=False` it is TensorFlow 1's older kind; see tensorflow.md.
    """

    _uses_resource_by_default = True

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Sequence[Any] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        *,
        dtype: Any = None,
        expected_shape: Any = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        use_resource: bool | None = None,
        shape: Any = None,
    ) -> None:
        if initial_value is None:
            raise ValueError("a variable needs an initial_value")
        graph = graph_of([initial_value]).outermost
        with (
            graph.as_default(),
            graph.control_dependencies(None),
            graph.name_scope(name or "Variable") as scope,
        ):
            value = initial_value() if callable(initial_value) else initial_value
            if any(isinstance(x, Tensor) and x.graph.outer for x in nest.flatten(value)):
                value = nest.map_leaves(_outside_bodies, value)
            value = ops.convert_to_tensor(value, dtype and as_dtype(dtype), "initial_value")
            if value.dtype.is_host_only:
                raise TypeError(
                    f"a variable holds numbers, but '{scope[:-1]}' was given {value.spec}"
                )
            dims = as_dims(shape) if shape is not None else value.dims if validate_shape else None
            if shape is None and validate_shape and not value.shape.is_fully_defined():
                raise ShapeError(
                    f"the initial value of '{scope[:-1]}' is {value.spec}, but needs a fully known "
                    "shape; pass validate_shape=False for a variable whose shape may change"
                )
            if use_resource is None:
                use_resource = Variable._uses_resource_by_default
            self._handle = emit(VarHandleOp(value.dtype, dims, not use_resource), name=scope)
            first_write = AssignVariableOp(initializes=True)
            self.initializer = graph.add_op(first_write, [self._handle, value], "Assign")
        self.initial_value, self.constraint = value, constraint
        self.trainable = trainable is None or bool(trainable)
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        for key in dict.fromkeys(
            keys + ([GraphKeys.TRAINABLE_VARIABLES] if self.trainable else [])
        ):
            graph.add_to_collection(key, self)

    @classmethod
    def _of(cls, initializer: Operation, trainable: bool = False) -> Variable:
        """The variable whose ops exist already."""
        variable = cls._named(initializer.inputs[0])
        variable.initializer, variable.trainable = initializer, trainable
        variable.initial_value = initializer.inputs[1]
        return variable

    @classmethod
    def _named(cls, handle: Tensor) -> Variable:
        """A variable that is yet to be given its initializer."""
        variable = cls.__new__(cls)
        variable._handle, variable.trainable, variable.constraint = handle, False, None
        return variable

    def _start_from(self, value: Any) -> None:
        """Replace the initial value. An initializer that a session has seen must stay as it is."""
        graph, old = self._handle.graph, getattr(self, "initializer", None)
        with (
            graph.as_default(),
            graph.control_dependencies(None),
            graph.name_scope(f"{self._handle.op.name}/"),
        ):
            self.initial_value = ops.convert_to_tensor(value, self.dtype, "stored_value")
            if old and not graph._is_seen(old):
                old.update_input(1, self.initial_value)
            else:
                first_write = AssignVariableOp(initializes=True)
                self.initializer = graph.add_op(
                    first_write, [self._handle, self.initial_value], "Assign"
                )

    @property
    def handle(self) -> Tensor:
        """The tensor that reads, writes and gradients name this variable by."""
        return self._handle

    @property
    def element(self) -> Tensor:
        return self._handle

    def as_tensor(self) -> Tensor:
        return emit(ReadVariableOp(), self._handle)

    def read_value(self) -> Tensor:
        """A snapshot of the value, placed under the control scopes in force."""
        return self.as_tensor()

    value = read_value

    def initialized_value(self) -> Tensor:
        """The value. A run that needs it initializes the variable first, if that has no value."""
        value = self.as_tensor()
        value.graph._initializing_reads.add(value.op)
        return value

    def eval(self, session: Runner | None = None) -> Any:
        """The value in `session`, or in the default session."""
        return run_in_session(self, None, session)

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Write `value`. Returns the variable as of that write, or the bare op."""
        return self._write(None, [value], name or "AssignVariableOp", read_value)

    def assign_add(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Add `delta`, as `assign` writes."""
        return self._write(Accumulate(), [delta], name or "AssignAddVariableOp", read_value)

    def assign_sub(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Subtract `delta`, as `assign` writes."""
        return self._write(Accumulate(True), [delta], name or "AssignSubVariableOp", read_value)

    def load(self, value: Any, session: Runner | None = None) -> None:
        """Write a NumPy value at once, with no new op."""
        run_in_session(self.initializer, {self.initializer.inputs[1]: value}, session)

    def scatter_update(
        self, sparse_delta: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        """Put `IndexedSlices` in their rows."""
        return scatter_update(self, sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_add(
        self, sparse_delta: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        """Add `IndexedSlices` to their rows."""
        return scatter_add(self, sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_sub(
        self, sparse_delta: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        """Subtract `IndexedSlices` from their rows."""
        return scatter_sub(self, sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_mul(
        self, sparse_delta: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        """Multiply rows by `IndexedSlices`."""
        return scatter_by("mul", self, sparse_delta.indices, sparse_delta.values, name)

    def scatter_div(
        self, sparse_delta: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        """Divide rows by `IndexedSlices`."""
        return scatter_by("div", self, sparse_delta.indices, sparse_delta.values, name)

    def scatter_min(
        self, sparse_delta: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        """Lower rows to `IndexedSlices`."""
        return scatter_by("min", self, sparse_delta.indices, sparse_delta.values, name)

    def scatter_max(
        self, sparse_delta: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        """Raise rows to `IndexedSlices`."""
        return scatter_by("max", self, sparse_delta.indices, sparse_delta.values, name)

    def scatter_nd_update(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Put each update at its tuple of indices."""
        return scatter_nd_by("update", self, indices, updates, name)

    def scatter_nd_add(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Add each update at its tuple of indices."""
        return scatter_nd_by("add", self, indices, updates, name)

    def scatter_nd_sub(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Subtract each update at its tuple of indices."""
        return scatter_nd_by("sub", self, indices, updates, name)

    def is_initialized(self, name: str | None = None) -> Tensor:
        """Whether it has a value in the session that runs this."""
        if graph_of([self._handle]).outer:
            raise ValueError(
                f"a branch, a loop or a function cannot ask whether '{self.name}' is initialized; "
                "ask outside, and use the answer inside"
            )
        return emit(VarIsInitializedOp(), self._handle, name=name)

    def _write(
        self, update: Primitive | None, values: list[Any], name: str, read_value: bool
    ) -> Any:
        graph = graph_of([self._handle])
        with graph.as_default():
            inputs = [
                x.as_tensor() if isinstance(x, Symbolic) else ops.convert_to_tensor(x, self.dtype)
                for x in values
            ]
            write = graph.add_op(AssignVariableOp(update), [self._handle, *inputs], name)
        return _Written(self, write) if read_value else write


def _outside_bodies(value: Any) -> Any:
    lifted = value.graph.lifted(value) if isinstance(value, Tensor) else value
    if lifted is None:
        raise ValueError(
            "a variable outlives the branch, loop or function that makes it, so it cannot start "
            f"from '{value.name}', which has a value only there"
        )
    return lifted


class _Written(Variable):
    """A variable whose every use comes after one write. As a control input it is that write."""

    def __init__(self, variable: Variable, write: Operation) -> None:
        self.__dict__.update(variable.__dict__)
        self._after = write
        self._fetched = self.as_tensor()

    @property
    def op(self) -> Operation:
        return self._after

    @property
    def element(self) -> Tensor:
        return self._fetched

    @property
    def spec(self) -> Spec:
        return self._handle.spec

    def as_tensor(self) -> Tensor:
        with graph_of([self._after]).control_dependencies([self._after]):
            return super().as_tensor()

    def eval(self, session: Runner | None = None, feed_dict: Any = None) -> Any:
        return run_in_session(self, feed_dict, session)

    def _write(
        self, update: Primitive | None, values: list[Any], name: str, read_value: bool
    ) -> Any:
        with graph_of([self._after]).control_dependencies([self._after]):
            return super()._write(update, values, name, read_value)


def _variable(ref: Any) -> Variable:
    if not isinstance(ref, Variable):
        raise TypeError(f"only a variable can be assigned to, but got {ref!r}")
    return ref


def assign(
    ref: Variable,
    value: Any,
    validate_shape: Any = None,
    use_locking: Any = None,
    name: str | None = None,
) -> Any:
    """Write `value` to a variable, whose own shape says what fits. Every write is atomic."""
    return _variable(ref).assign(value, name=name)


def assign_add(ref: Variable, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Add `value` to a variable."""
    return _variable(ref).assign_add(value, name=name)


def assign_sub(ref: Variable, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Subtract `value` from a variable."""
    return _variable(ref).assign_sub(value, name=name)


def _scatter(adds: bool, ref: Variable, indices: Any, updates: Any, name: str) -> Any:
    with graph_of([_variable(ref)]).as_default():
        rows = checked_rows(integers(indices), ops.convert_to_tensor(updates, ref.dtype), ref)
        return ref._write(ScatterRows(adds), list(rows), name, True)


def scatter_update(
    ref: Variable, indices: Any, updates: Any, use_locking: Any = None, name: str | None = None
) -> Any:
    """Replace rows of a variable. Of several updates for one row, the last stays."""
    return _scatter(False, ref, indices, updates, name or "ScatterUpdate")


def scatter_add(
    ref: Variable, indices: Any, updates: Any, use_locking: Any = None, name: str | None = None
) -> Any:
    """Add to rows of a variable."""
    return _scatter(True, ref, indices, updates, name or "ScatterAdd")


def scatter_sub(
    ref: Variable, indices: Any, updates: Any, use_locking: Any = None, name: str | None = None
) -> Any:
    """Subtract from rows of a variable."""
    return _scatter(True, ref, indices, ops.tensors(ref, 0)[1] - updates, name or "ScatterSub")


def scatter_by(how: str, ref: Variable, indices: Any, updates: Any, name: str | None) -> Any:
    return scatter_nd_by(how, ref, ops.expand_dims(integers(indices, ref), -1), updates, name)


def scatter_nd_by(how: str, ref: Variable, indices: Any, updates: Any, name: str | None) -> Any:
    """The write holds the whole update, so that two in one run both count."""
    from .ops.combining import ScatterInto, numbered  # deferred

    with graph_of([_variable(ref)]).as_default():
        values = numbered(ref, integers(indices), ops.convert_to_tensor(updates, ref.dtype))
        return ref._write(ScatterInto(how), list(values), name or f"Scatter{how.title()}", True)


def local_variables(scope: str | None = None) -> list[Variable]:
    """The variables that are neither trained nor saved, such as those of metrics."""
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def local_variables_initializer() -> Operation:
    """An op that initialises every local variable made so far."""
    return variables_initializer(local_variables())


def global_variables(scope: str | None = None) -> list[Variable]:
    """The default graph's variables, in creation order."""
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Variable]:
    """The variables that optimizers train by default."""
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Operation:
    """An op that gives the variables their initial values, in creation order."""
    return ops.group([variable.initializer for variable in var_list], name=name)


def global_variables_initializer() -> Operation:
    """An op that initialises every variable made so far."""
    return variables_initializer(global_variables())
