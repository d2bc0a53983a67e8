"""Calls, TensorFlow 2's branches and loops, assertions, and the nodes that only pass values on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._src.graph import ops
from ..._src.graph.operation import Operation
from ..._src.graph.scopes import control_dependencies
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..looping import branch, loop
from ..nodes import Output, unaliased
from ..values import Either, Items, waiting
from .common import Site, converts, plain


def _identity(*xs: Any) -> list[Any]:
    return list(map(waiting, xs))


plain(
    {
        "Enter LoopCond NextIteration": lambda x: [x],
        "Identity IdentityN RefIdentity Snapshot GuaranteeConst DebugIdentityV2": _identity,
        "NoOp ControlTrigger DisableCopyOnRead": lambda handle=None: ops.no_op(),
    }
)
converts("Switch", "output_false output_true")(lambda x, predicate: [x, x])


@converts("PreventGradient")
def _prevent_gradient(x: Any, *, message: str = "") -> Tensor:
    return ops.identity(x)  # ours can be differentiated again


@converts("Assert")
def _assert(condition: Any, *data: Any, summarize: int = 3) -> Operation:
    def shown(x: Any) -> Any:
        is_text = x.dtype is dtypes.string and x.spec.constant is not None
        return b" ".join(x.spec.constant.flat).decode(errors="replace") if is_text else x

    return ops.Assert(condition, list(map(shown, data)), summarize)


@converts("PartitionedCall StatefulPartitionedCall")
def _call(*arguments: Any, site: Site, f: str) -> Any:
    return site.scope.importer.call(site.scope, f, arguments)


def _results(site: Site, name: str, arguments: Sequence[Any]) -> list[Any]:
    """With one more, which waits for the function's effects."""
    results = site.scope.importer.call(site.scope, name, arguments)
    if isinstance(results, Operation):
        with control_dependencies([results]):
            return [ops.constant(True)]
    return results  # type: ignore[no-any-return]


def _choice(site: Site, tests: Sequence[Any], names: Sequence[str], arguments: Any) -> list[Any]:
    if not tests:
        return _results(site, names[0], arguments)
    sides = [
        lambda: _results(site, names[0], arguments),
        lambda: _choice(site, tests[1:], names[1:], arguments),
    ]
    return branch(tests[0], sides)


@converts("If StatelessIf")
def _if(predicate: Any, *arguments: Any, site: Site, then_branch: str, else_branch: str) -> Any:
    return _choice(site, [predicate], [then_branch, else_branch], arguments)


@converts("Case StatelessCase")
def _case(index: Any, *arguments: Any, site: Site, branches: Sequence[str]) -> Any:
    return _choice(
        site, [ops.equal(index, n) for n in range(len(branches) - 1)], branches, arguments
    )


@converts("While StatelessWhile")
def _while(*starts: Any, site: Site, cond: str, body: str) -> list[Any]:
    """What the body only hands on is not carried, so that a constant stays one."""
    step = site.scope.importer.definition(body)
    pairs = enumerate(zip(step.results, step.nodes.arguments, strict=True))
    moving = [n for n, (y, x) in pairs if unaliased(y) != Output(x, 0)]

    def merged(state: Sequence[Any]) -> list[Any]:
        found = dict(zip(moving, state, strict=True))
        return [found.get(n, x) for n, x in enumerate(starts)]

    def turn(state: list[Any]) -> list[Any]:
        results = _results(site, body, merged(state))
        return [results[n] for n in moving]

    return merged(
        loop(lambda x: _results(site, cond, merged(x)), turn, [starts[n] for n in moving])
    )


# A branch hands its gradient what that needs in optionals, which are lists of one element or none.


@converts("OptionalFromValue")
def _some(x: Any) -> Any:
    return Items.new(0).push(x)


plain({"OptionalNone": lambda: Items.new(0)})


@converts("OptionalGetValue")
def _content(optional: Items | Either, *, output_types: Sequence[Any] = (None,)) -> Any:
    (dtype,) = output_types
    return optional.content(dtype) if isinstance(optional, Either) else optional.pop(dtype)[1]


@converts("FakeParam")
def _fake(*, dtype: Any, shape: Any) -> Any:
    return ops.zeros([size or 0 for size in shape or ()], dtype) if dtype else Items.new(0)
