"""`case` and `switch_case`, as nested `cond`s."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..graph import ops
from ..graph.scopes import control_dependencies, name_scope
from ..graph.tensor import Tensor
from ..shape import dtypes
from ..shape.errors import ShapeError
from .branch import check_predicate, cond

Branch = Callable[[], Any]


def case(
    pred_fn_pairs: Any,
    default: Branch | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str | None = "case",
) -> Any:
    """What the first function whose predicate holds returns, or else what `default` does.

    `pred_fn_pairs` is a list of pairs, or a dict, which goes in the order of insertion. It is an error
    at run time if none holds and there is no `default`, or with `exclusive`, if several do.
    """
    pairs = _pairs(pred_fn_pairs, "case")
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError(f"case needs pairs of a predicate and a function, but got {pairs!r}")
    branches = _functions([fn for _, fn in pairs], default, "case")
    with name_scope(name, "case", [pred for pred, _ in pairs]):
        preds = [ops.convert_to_tensor(pred) for pred, _ in pairs]
        for pred in preds:
            check_predicate(pred.spec)
        holds = ops.stack([ops.reshape(pred, []) for pred in preds])
        count, checks = ops.reduce_sum(ops.cast(holds, dtypes.int32)), []
        if exclusive:
            checks.append(ops.Assert(count < 2, ["at most one predicate may hold", holds], -1))
        if default is None:
            checks.append(ops.Assert(count > 0, ["no predicate holds, and there is no default"]))
        first = ops.reduce_min(ops.where_v2(holds, ops.range(len(preds)), len(preds)))
        with control_dependencies(checks):
            return _tensors(_chosen(first, branches, 0, strict), len(branches))


def switch_case(
    branch_index: Any,
    branch_fns: Any,
    default: Branch | None = None,
    name: str | None = "switch_case",
) -> Any:
    """What function number `branch_index` returns. Out of range, it is `default`, or else the last.

    `branch_fns` is a list of functions, or a dict or list of pairs that numbers them from 0.
    """
    pairs = _pairs(branch_fns, "switch_case")
    if all(map(callable, pairs)):
        pairs = list(enumerate(pairs))
    if not all(
        isinstance(x, tuple | list) and len(x) == 2 and isinstance(x[0], int) for x in pairs
    ):
        raise TypeError(f"switch_case needs functions, or numbered ones, but got {pairs!r}")
    numbers = sorted(number for number, _ in pairs)
    if numbers != list(range(len(pairs))):
        raise ValueError(f"the branches must be numbered from 0, each once, but got {numbers}")
    branches = _functions([dict(pairs)[n] for n in numbers], default, "switch_case")
    with name_scope(name, "switch_case", [branch_index]):
        index = ops.convert_to_tensor(branch_index)
        if not index.dtype.is_integer:
            raise TypeError(f"branch_index must be an integer, but is {index.dtype}")
        if index.dims not in (None, ()):
            raise ShapeError(f"branch_index must be a scalar, but is {index.spec}")
        index = ops.cast(index, dtypes.int64)
        index = ops.where_v2(index < 0, len(branches), index)
        return _tensors(_chosen(index, branches, 0, True), len(branches))


def _pairs(given: Any, who: str) -> list[Any]:
    if not isinstance(given, list | tuple | Mapping):
        raise TypeError(f"{who} needs a list or a dict of branches, but got {given!r}")
    if not given:
        raise ValueError(f"{who} needs at least one branch")
    return list(given.items() if isinstance(given, Mapping) else given)


def _functions(branches: list[Any], default: Any, who: str) -> list[Branch]:
    branches = branches if default is None else [*branches, default]
    for branch in branches:
        if not callable(branch):
            raise TypeError(f"each branch of {who} must be a function, but got {branch!r}")
    return branches


def _tensors(result: Any, count: int) -> Any:
    """A lone branch ran outside any `cond`, so one still has to convert its result and gate it."""
    return result if count > 1 else cond(True, lambda: result, lambda: result, strict=True)


def _chosen(index: Tensor, branches: Sequence[Branch], first: int, strict: bool) -> Any:
    """Halving keeps the nesting shallow. An index past the end takes the last branch."""
    if len(branches) == 1:
        result = branches[0]()
        is_lone = not strict and type(result) in (list, tuple) and len(result) == 1
        return result[0] if is_lone else result
    half = len(branches) // 2
    return cond(
        index < first + half,
        lambda: _chosen(index, branches[:half], first, strict),
        lambda: _chosen(index, branches[half:], first + half, strict),
        strict=True,
    )
