"""`contrib.framework`: making variables, and finding them by name."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import headrace as hr

from .. import _placement
from .scopes import add_arg_scope
from .utils import smart_cond, smart_constant_value

__all__ = [
    "add_model_variable",
    "argsort",
    "assign_from_values",
    "assign_from_values_fn",
    "create_global_step",
    "filter_variables",
    "get_global_step",
    "get_local_variables",
    "get_model_variables",
    "get_name_scope",
    "get_or_create_global_step",
    "get_trainable_variables",
    "get_unique_variable",
    "get_variable_full_name",
    "get_variables",
    "get_variables_by_name",
    "get_variables_by_suffix",
    "get_variables_to_restore",
    "global_variable",
    "is_tensor",
    "local_variable",
    "model_variable",
    "smart_cond",
    "smart_constant_value",
    "sort",
    "variable",
]

_KEYS = hr.GraphKeys
create_global_step, get_global_step = hr.train.create_global_step, hr.train.get_global_step
get_or_create_global_step = hr.train.get_or_create_global_step
argsort, sort, is_tensor = hr.argsort, hr.sort, hr.is_tensor


@add_arg_scope
def variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Any = None,
    caching_device: Any = None,
    device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    use_resource: Any = None,
) -> Any:
    keys = None if collections is None else list(dict.fromkeys(collections))
    return _placement.get_variable(
        name,
        shape,
        dtype,
        initializer,
        regularizer,
        trainable,
        keys,
        caching_device,
        partitioner,
        use_resource=use_resource,
        custom_getter=custom_getter,
    )


@add_arg_scope
def model_variable(
    name: str,
    shape: Any = None,
    dtype: Any = hr.float32,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Any = None,
    caching_device: Any = None,
    device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    use_resource: Any = None,
) -> Any:
    keys = [*(collections or ()), _KEYS.GLOBAL_VARIABLES, _KEYS.MODEL_VARIABLES]
    return variable(
        name,
        shape=shape,
        dtype=dtype,
        initializer=initializer,
        regularizer=regularizer,
        trainable=trainable,
        collections=keys,
        partitioner=partitioner,
        custom_getter=custom_getter,
        use_resource=use_resource,
    )


def _untrained(key: str) -> Callable[..., hr.Variable]:
    def make(
        initial_value: Any,
        validate_shape: bool = True,
        name: str | None = None,
        use_resource: Any = None,
    ) -> hr.Variable:
        return hr.Variable(
            initial_value, False, [key], validate_shape, name=name, use_resource=use_resource
        )

    return make


local_variable, global_variable = (
    _untrained(_KEYS.LOCAL_VARIABLES),
    _untrained(_KEYS.GLOBAL_VARIABLES),
)


def add_model_variable(var: Any) -> None:
    if not any(var is x for x in hr.get_collection(_KEYS.MODEL_VARIABLES)):
        hr.add_to_collection(_KEYS.MODEL_VARIABLES, var)


def get_variables(
    scope: Any = None, suffix: str | None = None, collection: Any = _KEYS.GLOBAL_VARIABLES
) -> list[Any]:
    pattern = scope.name if isinstance(scope, hr.VariableScope) else scope
    if suffix is not None:
        pattern = f"{pattern or ''}.*{suffix}{'' if ':' in suffix else ':'}"
    return hr.get_collection(collection, pattern)


get_model_variables = functools.partial(get_variables, collection=_KEYS.MODEL_VARIABLES)
get_local_variables = functools.partial(get_variables, collection=_KEYS.LOCAL_VARIABLES)
get_trainable_variables = functools.partial(get_variables, collection=_KEYS.TRAINABLE_VARIABLES)


def get_variables_to_restore(include: Any = None, exclude: Any = None) -> list[Any]:
    if isinstance(include, str) or isinstance(exclude, str):
        raise TypeError("include and exclude are lists of scopes, not strings")
    wanted = [x for scope in ([None] if include is None else include) for x in get_variables(scope)]
    unwanted = {x for scope in exclude or () for x in get_variables(scope)}
    return [x for x in wanted if x not in unwanted]


def get_variables_by_suffix(suffix: str, scope: Any = None) -> list[Any]:
    return get_variables(scope, suffix)


def get_variables_by_name(given_name: str, scope: Any = None) -> list[Any]:
    return get_variables(scope, f"/{given_name}:|^{given_name}:")


def get_variable_full_name(var: Any) -> str:
    return str(var.op.name)


def get_unique_variable(var_op_name: str) -> Any:
    for candidate in get_variables():
        if candidate.op.name == var_op_name:
            return candidate
    raise ValueError(f"there is no variable '{var_op_name}'")


def filter_variables(
    var_list: Iterable[Any],
    include_patterns: Any = None,
    exclude_patterns: Any = None,
    reg_search: bool = True,
) -> list[Any]:
    def matches(x: Any, patterns: Iterable[str]) -> bool:
        return any((re.search if reg_search else re.match)(pattern, x.name) for pattern in patterns)

    wanted = [x for x in var_list if include_patterns is None or matches(x, include_patterns)]
    return [x for x in wanted if not matches(x, exclude_patterns or ())]


def get_name_scope() -> str:
    return hr.get_default_graph().get_name_scope()


def assign_from_values(var_names_to_values: Mapping[str, Any]) -> tuple[Any, dict[Any, Any]]:
    """An op that assigns the values, and what to feed it."""
    assigns, feeds = [], {}
    for name, value in var_names_to_values.items():
        target = get_unique_variable(name.removesuffix(":0"))
        fed = hr.placeholder(target.dtype.base_dtype, target.shape)
        feeds[fed] = np.reshape(value, target.shape.as_list())
        assigns.append(target.assign(fed))
    return hr.group(*assigns), feeds


def assign_from_values_fn(var_names_to_values: Mapping[str, Any]) -> Callable[[Any], Any]:
    assign, feeds = assign_from_values(var_names_to_values)
    return lambda session: session.run(assign, feeds)
