"""Variables that are made or found by name, within nested scopes."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ..shape import algebra, dtypes
from ..shape.dtypes import as_dtype
from ..shape.tensor_shape import as_dims
from . import initializers, ops
from .defaults import pushed
from .graph import Graph, GraphKeys, get_default_graph
from .scopes import graph_of
from .tensor import Tensor
from .variables import Variable


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE


@dataclasses.dataclass
class VariableScope:
    """A name prefix and the defaults for `get_variable`."""

    name: str = ""
    reuse: bool | _Reuse = False
    initializer: Any = None
    regularizer: Callable[[Tensor], Tensor | None] | None = None
    dtype: Any = dtypes.float32
    custom_getter: Callable[..., Any] | None = None
    constraint: Callable[[Tensor], Tensor] | None = None
    original_name_scope: str = ""
    use_resource: bool | None = None

    def reuse_variables(self) -> None:
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def get_collection(self, name: Any) -> list[Any]:
        return get_default_graph().get_collection(
            name, re.escape(_inside(self, "") + ("/" if self.name else ""))
        )

    def trainable_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)


@dataclasses.dataclass
class _Store:
    variables: dict[str, Variable] = dataclasses.field(default_factory=dict)
    opened: set[str] = dataclasses.field(default_factory=set)


def _store(graph: Graph) -> _Store:
    holder = graph.get_collection_ref(_Store)
    if not holder:
        holder.append(_Store())
    store: _Store = holder[0]
    return store


def get_variable_scope() -> VariableScope:
    """The innermost variable scope of the default graph, in this thread."""
    stack = get_default_graph().outermost._scopes.variables
    if not stack:
        stack.append(VariableScope())
    scope: VariableScope = stack[-1]
    return scope


def variable_name(name: str) -> str:
    """A name within the current variable scope."""
    return _inside(get_variable_scope(), name)


def _inside(scope: VariableScope, name: str) -> str:
    return f"{scope.name}/{name}" if scope.name and name else scope.name or name


@contextmanager
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Sequence[Any] | None = None,
    initializer: Any = None,
    regularizer: Callable[[Tensor], Tensor | None] | None = None,
    caching_device: Any = None,
    *,
    custom_getter: Callable[..., Any] | None = None,
    reuse: bool | _Reuse | None = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Callable[[Tensor], Tensor] | None = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Prefix the names of variables and ops. `default_name` is made unique; a name is not.

    With `reuse=True` variables must exist already, and with `AUTO_REUSE` they may.
    `custom_getter(getter, name, **options)` stands in for `get_variable`, and may return any tensor.
    """
    graph = graph_of(values or ())
    with graph.as_default():
        outer, store = get_variable_scope(), _store(graph)
        if isinstance(name_or_scope, VariableScope):
            scope, label = dataclasses.replace(name_or_scope), name_or_scope.name.split("/")[-1]
        else:
            if name_or_scope is None:
                if default_name is None:
                    raise TypeError("variable_scope needs a name or a default_name")
                names = (f"{default_name}_{n}" if n else default_name for n in itertools.count())
                name_or_scope = next(n for n in names if _inside(outer, n) not in store.opened)
            label = name_or_scope
            scope = dataclasses.replace(outer, name=_inside(outer, label))
        scope.reuse = reuse or scope.reuse
        scope.initializer = scope.initializer if initializer is None else initializer
        scope.regularizer = regularizer or scope.regularizer
        scope.dtype = dtype or scope.dtype
        scope.constraint = constraint or scope.constraint
        scope.use_resource = scope.use_resource if use_resource is None else use_resource
        scope.custom_getter = _chained(custom_getter, scope.custom_getter)
        label = label if auxiliary_name_scope else ""
        before = set(store.opened) if isinstance(name_or_scope, VariableScope) else None
        store.opened.add(scope.name)
        try:
            with (
                pushed(graph.outermost._scopes.variables, scope),
                graph.name_scope(label or graph._scopes.names[-1]) as prefix,
            ):
                scope.original_name_scope = (
                    scope.original_name_scope if before is not None else prefix
                )
                yield scope
        finally:
            # Default names count afresh when a scope is opened again, so reuse finds the same ones.
            kept = {name for name in store.opened if not name.startswith(scope.name + "/")}
            store.opened = kept if before is None else before


@contextmanager
def repeatable() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Gives a context in which the block's code can run again, and find the variables that it made."""
    graph = get_default_graph()
    store = _store(graph)
    opened = set(store.opened)

    @contextmanager
    def again() -> Iterator[None]:
        count, store.opened = len(graph.get_collection(GraphKeys.GLOBAL_VARIABLES)), set(opened)
        scope = dataclasses.replace(get_variable_scope(), reuse=AUTO_REUSE)
        with pushed(graph.outermost._scopes.variables, scope):
            yield
        if made := graph.get_collection(GraphKeys.GLOBAL_VARIABLES)[count:]:
            raise ValueError(
                f"a step that changes the shape of its state is traced twice, which made a second "
                f"variable, '{made[0].op.name}'; use get_variable, or start from the final shape"
            )

    yield again


def _chained(inner: Callable[..., Any] | None, outer: Callable[..., Any] | None) -> Any:
    if inner is None or outer is None:
        return inner or outer
    return lambda getter, *args, **options: inner(
        functools.partial(outer, getter), *args, **options
    )


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Callable[[Tensor], Tensor | None] | None = None,
    trainable: bool | None = None,
    collections: Sequence[Any] | None = None,
    caching_device: Any = None,
    *,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Callable[..., Any] | None = None,
    constraint: Callable[[Tensor], Tensor] | None = None,
) -> Variable:
    """Make the variable of this name in the current scope, or find it if the scope reuses.

    `initializer` is an initializer, or the initial value itself. The default is Glorot uniform.
    """
    scope = get_variable_scope()
    custom = custom_getter or scope.custom_getter
    initializer = scope.initializer if initializer is None else initializer
    is_value = initializer is not None and not (
        callable(initializer) or isinstance(initializer, str)
    )
    return (functools.partial(custom, _get_variable) if custom else _get_variable)(
        name=_inside(scope, name),
        shape=shape,
        dtype=dtype if dtype or is_value or (scope.reuse and not custom) else scope.dtype,
        initializer=initializer,
        regularizer=regularizer or scope.regularizer,
        reuse=scope.reuse,
        trainable=trainable is None or trainable,
        collections=collections,
        validate_shape=validate_shape,
        constraint=constraint or scope.constraint,
        use_resource=scope.use_resource if use_resource is None else use_resource,
    )


def _get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    trainable: bool = True,
    collections: Any = None,
    **options: Any,
) -> Variable:
    graph = get_default_graph().outermost
    dims, variables = as_dims(shape), _store(graph).variables
    if name in variables:
        found = variables[name]
        if not reuse:
            raise ValueError(
                f"variable '{name}' exists already; to share it, set reuse in its scope"
            )
        if not algebra.compatible(found.dims, dims) or (dtype and found.dtype != dtype):
            asked = f"{as_dtype(dtype or found.dtype)}{algebra.show(dims)}"
            raise ValueError(f"variable '{name}' is {found.spec}, but was asked for as {asked}")
        return found
    if reuse is True:
        raise ValueError(f"variable '{name}' does not exist, so it cannot be reused")
    if initializer is None or callable(initializer) or isinstance(initializer, str):
        if not algebra.is_defined(dims):
            raise ValueError(f"variable '{name}' needs a known shape, not {algebra.show(dims)}")
        dtype = as_dtype(dtype or get_variable_scope().dtype)
        value: Any = _deferred(initializer, list(dims or ()), dtype)
    elif shape is not None:
        raise ValueError(f"variable '{name}' has a value as its initializer, so pass no shape")
    else:
        value = initializer
    with graph.name_scope(None):
        variable = variables[name] = Variable(
            value, trainable, collections, name=name, dtype=dtype, **options
        )
    with (
        graph.as_default(),
        graph.control_dependencies(None),
        graph.name_scope(f"{name}/Regularizer/"),
    ):
        if regularizer and (penalty := regularizer(variable.read_value())) is not None:
            graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, penalty)
    return variable


def make_template(name_: str, func_: Callable[..., Any], **kwargs: Any) -> Callable[..., Any]:
    """`func_`, making its variables in a scope of its own when first called, and then reusing them."""
    scopes: list[VariableScope] = []

    def template(*args: Any, **more: Any) -> Any:
        with variable_scope(scopes[0] if scopes else None, name_, reuse=bool(scopes)) as scope:
            scopes[:] = scopes or [scope]
            return func_(*args, **kwargs, **more)

    return template


def _deferred(initializer: Any, shape: list[Any], dtype: dtypes.DType) -> Callable[[], Tensor]:
    if initializer is None:
        floating = dtype.is_floating
        initializer = (
            initializers.glorot_uniform_initializer if floating else initializers.zeros_initializer
        )
    if isinstance(initializer, str):
        initializer = initializers.named(initializer)
    build = initializer() if initializer in initializers.FACTORIES else initializer
    return lambda: ops.convert_to_tensor(build(shape, dtype=dtype))
