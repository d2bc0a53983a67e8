"""`Size`: an integer that is known only when a step runs, as a polynomial in that step's symbols.

A size goes wherever an int does. A question about it that has no one answer gets the answer for the
symbols' present values, and leaves a guard, so code that was compiled on that answer runs only where it
holds. Whatever needs the number itself raises `NotSymbolic`. A choice that affects only speed should
ask about `typical(size)`, which leaves no guard.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

LEAST = 2  # of any symbol, since sizes of 0 and 1 change what ops mean
_LEAST_TYPICAL = 32  # so that code that is first compiled for a tiny size suits larger ones


class NotSymbolic(Exception):
    """This step can be compiled only for exact sizes."""


class Coincidence(NotSymbolic):
    """`gap` is 0 now and has to be always. Equal sizes must be one polynomial, so a symbol must go."""

    def __init__(self, gap: Size) -> None:
        super().__init__(f"{gap} has to be 0")
        self.gap = gap


class Guard(NamedTuple):
    size: Size
    relation: str  # with 0: "!=" or ">="


@dataclass(eq=False)
class Scope:
    """The symbols of one step, and all that has been assumed about them."""

    values: list[int] = field(default_factory=list)
    guards: dict[Guard, None] = field(default_factory=dict)
    # While shapes are inferred, sizes that are equal now must be so always. Later it is mere chance.
    equates: bool = True

    sizes: dict[frozenset[Any], Size] = field(default_factory=dict, repr=False)  # each made once
    atoms: dict[str, int] = field(default_factory=dict, repr=False)  # by their text

    def symbol(self, value: int) -> int:
        assert value >= LEAST
        self.values.append(value)
        return _atom(self, len(self.values) - 1)

    def parameters(self, code: str) -> tuple[str, dict[str, int]]:
        """C code with a name for each quotient, and what all names stand for, so the host divides."""
        named: dict[str, int] = {}
        for text in sorted(self.atoms, key=len, reverse=True):
            if text.isidentifier():
                if re.search(rf"\b{text}\b", code):
                    named[text] = self.atoms[text]
            elif text in code:
                name = f"quotient{len(named)}"
                code, named[name] = code.replace(text, name), self.atoms[text]
        return code, named


def _remembered(operation: Callable[[Size, int], int]) -> Callable[[Size, int], int]:
    """A step asks for the same few sums and products many thousands of times."""

    def method(self: Size, other: Any) -> int:
        if not isinstance(other, Size | int | np.integer):
            raise NotSymbolic(f"{self} is combined with a {type(other).__name__}")
        key = operation, other._text if type(other) is Size else int(other)
        if key not in self._results:
            self._results[key] = operation(
                self, cast(int, other if type(other) is Size else int(other))
            )
        return self._results[key]

    return method


class _Quotient(NamedTuple):
    dividend: int
    divisor: int


Atom = int | _Quotient  # an int is a symbol's number
Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


class Size:
    """It is never constant: arithmetic that cancels gives an int. Callers see it typed as one too."""

    def __init__(self, scope: Scope, terms: Terms) -> None:
        self.scope = scope
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0]), reverse=True))
        self._text = _text(self.terms, "floordiv_i64({}, {})", "size{}")
        self._results: dict[Any, int] = {}

    @_remembered
    def __add__(self, other: int) -> int:
        total = Counter(self.terms)
        total.update(_terms(other))
        return _made(self.scope, total)

    @_remembered
    def __mul__(self, other: int) -> int:
        return _made(self.scope, _product(self.terms, _terms(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return self * (1 if self >= 0 else -1)

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    @_remembered
    def __floordiv__(self, other: int) -> int:
        return _floor_divide(self.scope, cast(int, self), other)

    @_remembered
    def __rfloordiv__(self, other: int) -> int:
        return _floor_divide(self.scope, other, cast(int, self))

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __ge__(self, other: int) -> bool:
        if isinstance(other, float):
            return other < 0 if math.isinf(other) else self >= math.ceil(other)
        gap = self - other
        if surely_less(-1, gap) or surely_less(gap, 0):
            return surely_less(-1, gap)
        holds = present(gap) >= 0
        self.scope.guards[Guard(cast(Size, gap if holds else -1 - gap), ">=")] = None
        return holds

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __gt__(self, other: int) -> bool:
        return self >= other + 1

    def __le__(self, other: int) -> bool:
        return not self > other

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Size | int | np.integer):
            return False
        if isinstance(other, Size) and (other.scope is not self.scope or other._text == self._text):
            return other.scope is self.scope
        gap, is_edge = self - cast(int, other), not isinstance(other, Size) and -1 <= other <= 1
        if not (is_edge or self.scope.equates) or surely_less(0, gap) or surely_less(gap, 0):
            return False
        if not present(gap):
            raise Coincidence(cast(Size, gap))
        if is_edge:
            self.scope.guards[Guard(cast(Size, gap), "!=")] = None
        return False

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self._text)

    def __index__(self) -> NoReturn:
        raise NotSymbolic(f"the value of {self} is needed")

    def __repr__(self) -> str:
        """As C."""
        return self._text

    @functools.cached_property
    def function(self) -> Callable[[Sequence[int]], int]:
        """Its value, from those of the symbols. The text holds nothing but numbers of ours."""
        return cast(Callable[[Sequence[int]], int], eval(f"lambda s: {_python(self)}"))

    @functools.cached_property
    def lowest(self) -> float:
        """A bound that it is never below, which may be minus infinity."""
        shifted: Counter[Monomial] = Counter()
        for monomial, coefficient in self.terms.items():
            product: Terms = {(): coefficient}
            for atom in monomial:
                if isinstance(atom, _Quotient) and not surely_less(-1, atom.dividend):
                    return -math.inf
                product = _product(product, {(atom,): 1, (): LEAST if isinstance(atom, int) else 0})
            shifted.update(product)
        constant = shifted.pop((), 0)
        return constant if min(shifted.values()) >= 0 else -math.inf


def _rank(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), [str(atom) for atom in monomial]


def _text(terms: Terms, quotient: str, symbol: str) -> str:
    def atom_text(atom: Atom) -> str:
        if isinstance(atom, int):
            return symbol.format(atom)
        return quotient.format(*[_text(_terms(x), quotient, symbol) for x in atom])

    parts = [
        " * ".join(
            [*map(atom_text, monomial), *([] if monomial and factor == 1 else [str(factor)])]
        )
        for monomial, factor in terms.items()
    ]
    text = " + ".join(parts) or "0"
    is_atom = [(len(monomial), factor) for monomial, factor in terms.items()] == [(1, 1)]
    return f"({text})" if " " in text and not is_atom else text


def _python(size: Size) -> str:
    return _text(size.terms, "({} // {})", "s[{}]")


def _terms(x: Any) -> Terms:
    return x.terms if isinstance(x, Size) else {(): operator.index(x)}


def _made(scope: Scope, terms: Terms) -> int:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(kept):
        return kept.get((), 0)
    key = frozenset(kept.items())
    if key not in scope.sizes:
        scope.sizes[key] = Size(scope, kept)
    return cast(int, scope.sizes[key])


def _atom(scope: Scope, atom: Atom) -> int:
    size = _made(scope, {(atom,): 1})
    return scope.atoms.setdefault(str(size), size)


def _product(a: Terms, b: Terms) -> Terms:
    total: Counter[Monomial] = Counter()
    for left, x in a.items():
        for right, y in b.items():
            total[tuple(sorted((*left, *right), key=str))] += x * y
    return total


def _divide(scope: Scope, dividend: int, divisor: int) -> tuple[int, int]:
    """A whole polynomial quotient, and the rest."""
    (lead, weight), *_ = _terms(divisor).items()
    quotient = 0
    while True:
        for monomial, factor in _terms(dividend).items():
            if factor and factor % weight == 0 and Counter(lead) <= Counter(monomial):
                left = tuple((Counter(monomial) - Counter(lead)).elements())
                step = _made(scope, {left: factor // weight})
                quotient, dividend = quotient + step, dividend - step * divisor
                break
        else:
            return quotient, dividend


def _floor_divide(scope: Scope, dividend: int, divisor: int) -> int:
    if not divisor > 0:
        if not divisor:
            raise NotSymbolic("a size is divided by zero")
        dividend, divisor = -dividend, -divisor
    quotient, rest = _divide(scope, dividend, divisor)
    if not is_symbolic(rest) and not is_symbolic(divisor):
        return quotient + rest // divisor
    for carry in (0, -1):
        left = rest - carry * divisor
        if surely_less(-1, left) and (is_zero(left) or surely_less(left, divisor)):
            return quotient + carry
    return quotient + _atom(scope, _Quotient(rest, divisor))


def is_symbolic(x: object) -> bool:
    return type(x) is Size


def is_zero(x: Any) -> bool:
    """Whether it always is."""
    return type(x) is not Size and not x


def is_one(x: Any) -> bool:
    """Whether it always is."""
    return type(x) is not Size and bool(x == 1)


def is_unit(x: Any) -> bool:
    """Whether it is always 1, or always -1."""
    return type(x) is not Size and bool(abs(x) == 1)


def surely_less(a: int, b: int) -> bool:
    """Whether `a < b` whatever the symbols are, as far as that is plain."""
    gap: Any = b - a
    return bool(gap.lowest > 0 if type(gap) is Size else gap > 0)


def divides(divisor: Any, x: Any) -> bool:
    """Whether it always does."""
    if type(x) is not Size:
        return not x if type(divisor) is Size else not x % divisor
    return bool(_has_factor(x, divisor))


@_remembered
def _has_factor(x: Size, divisor: int) -> int:
    return is_zero(_divide(x.scope, cast(int, x), divisor)[1])


def whole_times(x: Any, divisor: Any) -> int:
    """`x // divisor`, or less where that keeps it a plain polynomial."""
    if type(x) is not Size and type(divisor) is not Size:
        return cast(int, x // divisor)
    scope = cast(Size, x if is_symbolic(x) else divisor).scope
    quotient, rest = _divide(scope, x, divisor)
    return quotient if surely_less(-1, rest) else cast(int, x // divisor)


def gcd(a: Any, b: Any) -> int:
    """A common factor, which for ints is the greatest."""
    if type(a) is not Size and type(b) is not Size:
        return math.gcd(a, b)
    for factor, other in ((a, b), (b, a)):
        if not is_zero(factor) and divides(factor, other):
            return cast(int, abs(factor))
    terms = [*_terms(a).items(), *_terms(b).items()]
    shared = functools.reduce(operator.and_, [Counter(monomial) for monomial, _ in terms])
    scope = cast(Size, a if is_symbolic(a) else b).scope
    return _made(scope, {tuple(shared.elements()): math.gcd(*[factor for _, factor in terms])})


def evaluate(x: Any, values: Sequence[int]) -> int:
    return x.function(values) if type(x) is Size else cast(int, x)


def present(x: Any) -> int:
    """Its value for the sizes that the step is being compiled for."""
    return x.function(x.scope.values) if type(x) is Size else cast(int, x)


def typical(x: Any) -> int:
    if type(x) is not Size:
        return cast(int, x)
    try:
        larger = x.function([max(value, _LEAST_TYPICAL) for value in x.scope.values])
    except ZeroDivisionError:  # those values need not satisfy the guards
        return present(x)
    return max(larger, present(x))


def scope_of(*sizes: object) -> Scope | None:
    return next((x.scope for x in sizes if isinstance(x, Size)), None)


def symbols_of(x: object) -> set[int]:
    atoms = {atom for monomial in x.terms for atom in monomial} if isinstance(x, Size) else set()
    return {
        n
        for a in atoms
        for n in ([a] if isinstance(a, int) else symbols_of(a[0]) | symbols_of(a[1]))
    }


def solved(gap: Size) -> tuple[int, int] | None:
    """A symbol's number, and the size in the others that it must be for `gap` to be 0."""
    for number in sorted(symbols_of(gap), reverse=True):
        weight = gap.terms.get((number,), 0)
        rest = gap - _atom(gap.scope, number) * weight
        if number not in symbols_of(rest) and divides(weight, rest):
            return number, -rest // weight
    return None


def period(gap: Size) -> tuple[int, int] | None:
    """A symbol's number and a constant that it is divided by."""
    for atom in [atom for monomial in gap.terms for atom in monomial]:
        if isinstance(atom, _Quotient) and isinstance(atom.dividend, Size):
            if inner := period(atom.dividend):
                return inner
            if not is_symbolic(atom.divisor):
                weights = [weight for monomial, weight in atom.dividend.terms.items() if monomial]
                return max(symbols_of(atom.dividend)), atom.divisor // math.gcd(
                    atom.divisor, *weights
                )
    return None


def satisfies(guards: Iterable[Guard]) -> Callable[[Sequence[int]], bool]:
    tests = [f"{_python(size)} {relation} 0" for size, relation in guards]
    return cast(Callable[[Sequence[int]], bool], eval(f"lambda s: {' and '.join(tests) or True}"))


def as_size(scalar: Any) -> int:
    """Like `int`, for a scalar array that may hold a size."""
    return (
        cast(int, scalar.item())
        if getattr(scalar, "dtype", None) == np.dtype(object)
        else int(scalar)
    )


def size_array(sizes: Any, dtype: Any) -> Any:
    """An array of `dtype`, or of objects if any of the sizes is symbolic."""
    array = np.array(sizes, object)
    return array if any(map(is_symbolic, array.flat)) else array.astype(dtype)
