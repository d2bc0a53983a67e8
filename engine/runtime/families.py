"""One compilation for many sizes: which sizes become symbols, when, and which runs the code serves."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...graph.evaluation import SMALL
from ...shape import symbolic
from ...shape.algebra import is_defined
from ...shape.errors import InvalidArgumentError
from ...shape.spec import Spec
from ...shape.symbolic import LEAST, Coincidence, NotSymbolic, Scope, Size, evaluate, size_array
from ..compiler.symbolic_values import has_symbols
from .device import Code
from .tiering import EXACT_RUNS, FAMILY_RUNS, MAX_FAMILIES, Variant

Place = tuple[int, int | None]  # an input's position, and an axis or else None for its value
Build = Callable[[Sequence[Spec], Scope], Code]

_REMEMBERED = 64  # sets of shapes
_MOST_RETRIES = 12


class _Point(NamedTuple):
    """A variant's inputs, as the numbers that symbols may stand for, and all else that tells it apart."""

    numbers: list[int]
    kind: Hashable


class _Source(NamedTuple):
    """Where a symbol is read from: that number of a point is `symbol * scale + offset`."""

    number: int
    scale: int = 1
    offset: int = 0

    def read(self, numbers: Sequence[int]) -> int:
        return (numbers[self.number] - self.offset) // self.scale


class _Pattern(NamedTuple):
    """A point's numbers as sizes of one scope."""

    scope: Scope
    sources: list[_Source]
    numbers: list[int]

    @staticmethod
    def of(columns: Sequence[tuple[int, ...]], is_forced: Sequence[bool]) -> _Pattern:
        """A column has the values that a number has had, and last the present one."""
        pattern = _Pattern(Scope(), [], [])
        symbols: dict[tuple[int, ...], int] = {}
        for number, column in enumerate(columns):
            if column[-1] < LEAST or (len(set(column)) == 1 and not is_forced[number]):
                pattern.numbers.append(column[-1])
                continue
            if column not in symbols:
                symbols[column] = pattern.scope.symbol(column[-1])
                pattern.sources.append(_Source(number))
            pattern.numbers.append(symbols[column])
        return pattern

    def without(self, gap: Size) -> _Pattern:
        """A narrower pattern, in which `gap` is 0 or is nearer to being solved."""
        scope, values = Scope(), self.scope.values
        solution, cycle = symbolic.solved(gap), symbolic.period(gap)
        if solution or not cycle or values[cycle[0]] // cycle[1] < LEAST:
            last = max(symbolic.symbols_of(gap))
            gone, size = solution or (last, values[last])
            symbols = [0 if n == gone else scope.symbol(x) for n, x in enumerate(values)]
            symbols[gone] = evaluate(size, symbols)
            sources = [x for n, x in enumerate(self.sources) if n != gone]
        else:  # with a fixed remainder, the division comes out
            which, step = cycle
            symbols = [
                scope.symbol(x // step) * step + x % step if n == which else scope.symbol(x)
                for n, x in enumerate(values)
            ]
            sources = list(self.sources)
            number, scale, offset = sources[which]
            sources[which] = _Source(number, scale * step, offset + values[which] % step * scale)
        return _Pattern(scope, sources, [evaluate(x, symbols) for x in self.numbers])


class Family:
    """Code that was compiled for symbolic sizes, and what must hold for it to serve a run."""

    def __init__(self, kind: Hashable, pattern: _Pattern, code: Code) -> None:
        self._kind, self._pattern, self.code = kind, pattern, code
        self._holds = symbolic.satisfies(pattern.scope.guards)

    def sizes(self, point: _Point) -> list[int] | None:
        """The values of the symbols, if it serves this point."""
        if point.kind != self._kind:
            return None
        sizes = [source.read(point.numbers) for source in self._pattern.sources]
        try:
            serves = min(sizes) >= LEAST and self._holds(sizes)
            numbers = [evaluate(x, sizes) for x in self._pattern.numbers]
        except ZeroDivisionError:
            return None
        return sizes if serves and numbers == point.numbers else None

    def results(self, sizes: Sequence[int]) -> list[Spec]:
        results = []
        for x in self.code.schedule.outputs:
            shape, value = tuple([evaluate(size, sizes) for size in x.shape]), x.value
            if has_symbols(value):
                entries = [evaluate(entry, sizes) for entry in value.flat]
                value = np.array(entries, x.dtype.numpy).reshape(shape)
            results.append(Spec(x.dtype, shape, value))
        return results


class Families:
    """A segment's families. Symbols are the numbers that have differed between its runs, or are `forced`.

    `varying` are the inputs that are no constants or variables. `keyed` are those whose values
    shapes depend on.
    """

    def __init__(
        self,
        varying: Sequence[int],
        keyed: Sequence[int],
        least_runs: int,
        forced: Collection[Place] = (),
    ) -> None:
        self._varying, self._keyed, self._forced = varying, keyed, forced
        self._patience = max(least_runs, FAMILY_RUNS)
        self._met: deque[_Point] = deque(maxlen=_REMEMBERED)
        self._families: list[Family] = []
        self._lone: list[
            _Point
        ] = []  # edge cases, such as a slice that takes all, which use no attempt
        self._attempts = self._unserved_runs = self._exact_sizes = 0

    def _places(self, specs: Sequence[Spec]) -> list[Place]:
        """An input that is keyed has a place for each of its entries, if they can be symbols."""
        places: list[Place] = []
        for n in self._varying:
            spec = specs[n]
            if n not in self._keyed:
                places += [(n, axis) for axis in range(spec.rank or 0)]
            elif spec.dtype.is_integer and spec.value.size <= SMALL:
                places += [(n, None)] * spec.value.size
        return places

    def _point(self, specs: Sequence[Spec]) -> _Point:
        numbers: list[int] = []
        places = self._places(specs)
        for n, axis in dict.fromkeys(places):
            numbers += (
                specs[n].value.reshape(-1).tolist() if axis is None else [specs[n].sizes[axis]]
            )
        rest = [
            (specs[n].shape, (n, None) in places or specs[n].value.tobytes()) for n in self._keyed
        ]
        return _Point(numbers, (*places, *rest))

    def _specs(self, specs: Sequence[Spec], numbers: Sequence[int]) -> list[Spec]:
        """The inverse of `_point`."""
        places, result = self._places(specs), list(specs)
        for n, is_value in {(n, axis is None) for n, axis in places}:
            own, spec = [x for x, (m, _) in zip(numbers, places, strict=True) if m == n], specs[n]
            if is_value:
                value = size_array(own, spec.dtype.numpy).reshape(spec.sizes)
                result[n] = Spec(spec.dtype, spec.shape, value)
            else:
                result[n] = spec.with_shape(tuple(own))
        return result

    def _serving(self, specs: Sequence[Spec]) -> tuple[Family, list[int]] | None:
        if self._families and all(is_defined(specs[n].shape) for n in self._varying):
            point = self._point(specs)
            for family in self._families:
                if sizes := family.sizes(point):
                    return family, sizes
        return None

    def results(self, specs: Sequence[Spec]) -> list[Spec] | None:
        """The specs of the segment's results, if a family serves these inputs."""
        found = self._serving(specs)
        return found[0].results(found[1]) if found else None

    def code(self, specs: Sequence[Spec]) -> Code | None:
        found = self._serving(specs)
        return found[0].code if found else None

    @property
    def is_awaited(self) -> bool:
        return any(family.code.waiting_runs for family in self._families)

    def stop_waiting(self) -> None:
        for family in self._families:
            family.code.waiting_runs = 0

    def count_run(self, variant: Variant) -> bool:
        """Count a run that has no code yet. Returns whether it is time for a family's."""
        if self._serving(variant.specs):
            return True
        if self._attempts >= MAX_FAMILIES:
            return False
        if variant.runs <= 1:
            self._met.append(self._point(variant.specs))
        self._unserved_runs += len(self._met) > 1
        return self._unserved_runs >= self._patience * (1 + self._attempts)

    def has_outgrown(self, variant: Variant) -> bool:
        """Count a run on a family's code. Returns whether it is time for code of its own."""
        variant.runs += 1
        is_due = variant.runs >= EXACT_RUNS * (1 + self._exact_sizes)
        self._exact_sizes += is_due
        return is_due

    def load(self, specs: Sequence[Spec], build: Build) -> tuple[Code, Sequence[int]] | None:
        """A family's code for these inputs and its symbols' values, or None if only exact code will do."""
        if found := self._serving(specs):
            return found[0].code, found[1]
        point, self._unserved_runs = self._point(specs), 0
        rows = [x.numbers for x in (*self._met, point) if x.kind == point.kind]
        is_forced = [place in self._forced for place in self._places(specs)]
        pattern = _Pattern.of(list(zip(*rows, strict=True)), is_forced)
        if not pattern.sources or point in self._lone or self._attempts >= MAX_FAMILIES:
            return None
        self._attempts += 1
        for _ in range(_MOST_RETRIES):
            try:
                code = build(self._specs(specs, pattern.numbers), pattern.scope)
            except Coincidence as coincidence:
                pattern = pattern.without(coincidence.gap)
                if not pattern.sources:
                    if len(self._lone) < _REMEMBERED:
                        self._lone.append(point)
                        self._attempts -= 1
                    break
            except (
                NotSymbolic,
                InvalidArgumentError,
            ):  # if it is a real error, exact code reports it
                break
            else:
                self._families.append(Family(point.kind, pattern, code))
                return code, pattern.scope.values
        return None

    def clear(self) -> None:
        self._families.clear()
        self._lone.clear()
        self._attempts = self._unserved_runs = 0
