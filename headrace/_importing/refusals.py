"""What cannot be imported: unsupported ops, which one error names, and malformed or huge models."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar

from .._models.model import DEEPEST_NESTING
from .._src.graph.tensor import Tensor
from .._src.shape.errors import InvalidArgumentError, UnimplementedError

MOST_NODES = 500_000  # with every call written out
REFUSED: Any = object()  # stands for a value that an unsupported op would have made
# What building ops from an untrusted description may raise.
MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
_KeyT = TypeVar("_KeyT", bound=Hashable)


def unsupported(what: str) -> NoReturn:
    """With no text, it says that the cause has been noted already."""
    raise UnimplementedError(None, None, what)


def invalid(what: str, error: Exception | str) -> InvalidArgumentError:
    problem = str(error).partition("  built at")[0].strip()
    return InvalidArgumentError(None, None, f"{what} is invalid: {problem}")


class NotStatic(UnimplementedError):
    """The model would import if these tensors, or the inputs' shapes, were known."""

    inputs: Sequence[str] = ()

    def __init__(self, message: str, tensors: Sequence[Tensor]) -> None:
        super().__init__(None, None, message)
        self.tensors = tensors

    def __reduce__(self) -> tuple[Any, ...]:
        return UnimplementedError, (None, None, self.message)


class Refusals:
    """An import goes on past what it cannot do, so that `check` can name all of that."""

    def __init__(self, problems: Iterable[str] = ()) -> None:
        self._problems = dict.fromkeys(problems)
        self._not_static: list[Tensor] = []

    def add(self, problem: str) -> None:
        self._problems[problem] = None

    def note(self, error: UnimplementedError, op: str = "") -> None:
        self._not_static += error.tensors if isinstance(error, NotStatic) else []
        if error.message:
            self.add(f"{op} with {error.message}" if op else error.message)

    def attempt(self, make: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return make(*arguments)
        except UnimplementedError as error:
            self.note(error)
            return REFUSED

    def check(self) -> None:
        if self._problems:
            message = f"headrace cannot import {'; '.join(self._problems)}"
            if self._not_static and all("is imported" in x for x in self._problems):
                raise NotStatic(message, self._not_static)
            unsupported(message)


def check_count(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise InvalidArgumentError(
            None, None, f"the model is past the limit of {MOST_NODES:,} nodes"
        )


def check_depth(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise InvalidArgumentError(
            None, None, f"functions nest past the limit of {DEEPEST_NESTING}"
        )


def check_size(root: _KeyT, survey: Callable[[_KeyT], tuple[int, Iterable[_KeyT]]]) -> None:
    """A few functions that each call the last twice would otherwise take for ever.

    `survey` gives a function's own number of nodes, and the callee of each of its calls.
    """
    sizes: dict[_KeyT, int] = {}

    def size(key: _KeyT, depth: int) -> int:
        check_depth(depth)
        if key not in sizes:
            count, callees = survey(key)
            sizes[key] = count + sum(size(callee, depth + 1) for callee in callees)
        return sizes[key]

    check_count(size(root, 0))
