"""Index arithmetic: sums of multiples of loop variables and of their digits.

Every term has a known range, which lets most divisions cancel as the index is built.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...shape.symbolic import (
    divides,
    gcd,
    is_one,
    is_symbolic,
    is_zero,
    present,
    surely_less,
    typical,
    whole_times,
)


class Axis(NamedTuple):
    """A loop variable that runs over `range(extent)`."""

    name: str
    extent: int


class Digit(NamedTuple):
    """`base // divisor % extent`. The base is never negative, so C's division agrees."""

    base: Index
    divisor: int
    extent: int

    @property
    def wraps(self) -> bool:
        """Whether the remainder is needed at all."""
        return not surely_less(self.base.high, self.divisor * self.extent)

    @property
    def name(self) -> str:
        return f"({self.base!r})/{self.divisor}%{self.extent}"

    def __str__(self) -> str:
        base = str(self.base) if str(self.base).isidentifier() else f"({self.base})"
        quotient = base if is_one(self.divisor) else f"{base} / {self.divisor}"
        return f"{quotient} % {self.extent}" if self.wraps else quotient


Term = Axis | Digit
# Each reshape of a transpose can double an index's length. Past this, storing the array is cheaper.
MAX_LENGTH = 40


class Index:
    """`constant + sum(coefficient * term)` in a canonical form, with its lowest and highest value."""

    __slots__ = ("_hash", "constant", "high", "length", "low", "terms")

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Term, int]] = ()) -> None:
        self.constant = self.low = self.high = constant
        self.terms = tuple(terms)
        self.length = len(self.terms)  # when written out, those within digits included
        for term, coefficient in self.terms:
            if isinstance(term, Digit):
                self.length += term.base.length
            if coefficient > 0:
                self.high += coefficient * (term.extent - 1)
            else:
                self.low += coefficient * (term.extent - 1)
        self._hash = hash((constant, self.terms))

    @staticmethod
    def of(term: Term) -> Index:
        return Index(0, [(term, 1)] if is_symbolic(term.extent) or term.extent > 1 else ())

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.constant + other, self.terms)
        return _combine(self.constant, [(self - self.constant, 1), (other, 1)])

    def __sub__(self, other: int) -> Index:
        return self + -other

    def __mul__(self, factor: int) -> Index:
        return _combine(0, [(self, factor)])

    def __floordiv__(self, divisor: int) -> Index:
        if is_one(divisor):
            return self
        whole, rest = self._divide(divisor)
        if surely_less(rest.high, divisor):
            return whole
        factor = rest._carry_free_factor(divisor)
        if not is_one(factor):
            return whole + rest._divide(factor)[0] // (divisor // factor)
        inner = rest._lone_digit()
        if inner and not inner.wraps:
            return whole + inner.base // (inner.divisor * divisor)
        if inner and divides(divisor, inner.extent):
            return whole + inner.base // (inner.divisor * divisor) % (inner.extent // divisor)
        return whole + Index.of(Digit(rest, divisor, rest.high // divisor + 1))

    def __mod__(self, modulus: int) -> Index:
        rest = self._divide(modulus)[1]
        if surely_less(rest.high, modulus):
            return rest
        factor = rest._carry_free_factor(modulus)
        if not is_one(factor):
            upper, lower = rest._divide(factor)
            return upper % (modulus // factor) * factor + lower
        inner = rest._lone_digit()
        if inner and (not inner.wraps or divides(modulus, inner.extent)):
            return Index.of(Digit(inner.base, inner.divisor, modulus))
        return Index.of(Digit(rest, 1, modulus))

    def _divide(self, divisor: int) -> tuple[Index, Index]:
        """Split into `whole * divisor + rest`, where the rest starts at 0 or a little above."""
        multiples, others = [], []
        for term, coefficient in self.terms:
            if divides(divisor, coefficient):
                multiples.append((term, coefficient // divisor))
            else:
                others.append((term, coefficient))
        rest = Index(self.constant, others)
        carry = whole_times(rest.low, divisor)
        return Index(carry, multiples), rest if is_zero(carry) else rest - carry * divisor

    def _carry_free_factor(self, divisor: int) -> int:
        """A factor of `divisor` that the small terms cannot add up to, or 1."""
        for _, coefficient in self.terms:
            factor = gcd(coefficient, divisor)
            if not is_one(factor) and surely_less(self._divide(factor)[1].high, factor):
                return factor
        return 1

    def _lone_digit(self) -> Digit | None:
        if is_zero(self.constant) and len(self.terms) == 1:
            term, coefficient = self.terms[0]
            if is_one(coefficient) and isinstance(term, Digit):
                return term
        return None

    def substitute(self, values: Mapping[str, Index]) -> Index:
        """Replace the axes named in `values`."""
        parts = []
        for term, coefficient in self.terms:
            if isinstance(term, Digit):
                part = term.base.substitute(values) // term.divisor % term.extent
            else:
                part = values.get(term.name) or Index.of(term)
            parts.append((part, coefficient))
        if is_zero(self.constant) and len(parts) == 1 and is_one(parts[0][1]):
            return parts[0][0]
        return _combine(self.constant, parts)

    def at(self, point: Mapping[str, int]) -> int:
        """The value at a point. Axes that it does not name are 0, and digits take present sizes."""
        total = self.constant
        for term, coefficient in self.terms:
            if isinstance(term, Digit):
                base = present(term.base.at(point))
                total += coefficient * (base // present(term.divisor) % present(term.extent))
            else:
                total += coefficient * point.get(term.name, 0)
        return total

    def stride(self, axis: str) -> int:
        """How far the first step along an axis moves."""
        return self.at({axis: 1}) - self.at({})

    def axes(self) -> set[str]:
        """The names of those that it depends on."""
        return {
            name
            for term, _ in self.terms
            for name in (term.base.axes() if isinstance(term, Digit) else [term.name])
        }

    def digits(self) -> Iterator[Digit]:
        """Every digit, inner ones first."""
        for term, _ in self.terms:
            if isinstance(term, Digit):
                yield from term.base.digits()
                yield term

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Index)
            and self._hash == other._hash
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        parts = []
        for term, coefficient in self.terms:
            text = str(term) if isinstance(term, Digit) else term.name
            parts.append(text if is_one(coefficient) else f"{text} * {coefficient}")
        return " + ".join(
            [*parts, str(self.constant)] if not (parts and is_zero(self.constant)) else parts
        )

    def __repr__(self) -> str:
        return "+".join([f"{c}*{term.name}" for term, c in self.terms] + [str(self.constant)])


def _combine(constant: int, parts: Iterable[tuple[Index, int]]) -> Index:
    """The canonical form of `constant + sum(index * factor)`."""
    total: dict[Term, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for term, coefficient in index.terms:
            total[term] = total.get(term, 0) + coefficient * factor
    terms = [(term, coefficient) for term, coefficient in total.items() if not is_zero(coefficient)]
    digits = [(term, coefficient) for term, coefficient in terms if isinstance(term, Digit)]
    for low, weight in digits:
        for high, high_weight in digits:
            # Neighbouring digits join up again, which is how a reshape and its inverse cancel.
            if (
                is_zero(high.divisor - low.divisor * low.extent)
                and is_zero(high_weight - weight * low.extent)
                and high.base == low.base
            ):
                joined = low.base // low.divisor % (low.extent * high.extent)
                others = Index(0, [pair for pair in terms if pair[0] not in (low, high)])
                return _combine(constant, [(others, 1), (joined, weight)])
    if len(terms) > 1:
        terms.sort(key=lambda pair: (-abs(typical(pair[1])), pair[0].name))
    return Index(constant, terms)


def flatten(index: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major offset of a position."""
    parts, stride = [], 1
    for position, size in zip(reversed(index), reversed(shape), strict=True):
        parts.append((position, stride))
        stride *= size
    return _combine(0, parts)


def unflatten(offset: Index, shape: Sequence[int]) -> list[Index]:
    """The position at a row-major offset."""
    index, stride = [], 1
    for size in reversed(shape):
        index.append(offset // stride % size)
        stride *= size
    return index[::-1]
