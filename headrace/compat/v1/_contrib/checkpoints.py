"""`contrib.framework`: filling variables from a checkpoint."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import headrace as hr

__all__ = [
    "assign_from_checkpoint",
    "assign_from_checkpoint_fn",
    "init_from_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
]

init_from_checkpoint, list_variables = hr.train.init_from_checkpoint, hr.train.list_variables
load_checkpoint, load_variable = hr.train.load_checkpoint, hr.train.load_variable


def _assignment(
    model_path: Any, var_list: Any, may_lack: bool, may_reshape: bool
) -> tuple[Any, dict[Any, Any]]:
    reader = hr.train.NewCheckpointReader(model_path)
    named = var_list if isinstance(var_list, Mapping) else {x.op.name: x for x in var_list}
    assigns, feeds = [], {}
    for name, variable in named.items():
        if not reader.has_tensor(name):
            if not may_lack:
                raise ValueError(f"{model_path} has no variable '{name}'")
            warnings.warn(
                f"{model_path} has no variable '{name}', so it is left as it is", stacklevel=4
            )
            continue
        value = reader.get_tensor(name)
        if not may_reshape and not variable.shape.is_compatible_with(np.shape(value)):
            raise ValueError(
                f"'{name}' has shape {np.shape(value)} in {model_path}, but {variable.shape} here"
            )
        fed = hr.placeholder(variable.dtype.base_dtype, variable.shape)
        feeds[fed] = np.reshape(value, variable.shape.as_list())
        assigns.append(variable.assign(fed))
    return hr.group(*assigns), feeds


def assign_from_checkpoint(
    model_path: Any, var_list: Any, ignore_missing_vars: bool = False
) -> tuple[Any, dict[Any, Any]]:
    """An op that assigns the checkpoint's values, and what to feed it."""
    return _assignment(model_path, var_list, ignore_missing_vars, may_reshape=False)


def assign_from_checkpoint_fn(
    model_path: Any,
    var_list: Any,
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
) -> Callable[[Any], Any] | None:
    """A function of a session that restores the variables, or None if the checkpoint has none of them."""
    if not var_list:
        raise ValueError("var_list cannot be empty")
    assign, feeds = _assignment(model_path, var_list, ignore_missing_vars, reshape_variables)
    return (lambda session: session.run(assign, feeds)) if feeds else None
