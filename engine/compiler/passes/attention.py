"""Finding attention that is written out in plain ops, with its gradient, for a GPU's tiled kernel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....graph.ops.elementwise import Pointwise
from ....graph.ops.pointwise import MUL, SUB
from ....graph.ops.products import MatMul
from ....graph.ops.reductions import Sum, SumTo
from ....graph.ops.softmax import Softmax
from ....graph.ops.views import BroadcastTo, Identity, Reshaping, Transpose
from ....shape import dtypes
from ....shape.symbolic import is_symbolic, typical
from ...plan.program import Instruction
from ..attention import MAX_FEATURES, PlainAttention, PlainAttentionGrad, Step
from ..region import Region, Rewriter

_MOST_STEPS = 8
# A block takes up to 64 queries through all the keys, or keys through all the queries. That pays if
# there are enough blocks, or if it is over as soon as the launches that it replaces.
_SHORTEST, _QUICK, _ENOUGH_ROWS = 8, 128, 64 * 64


class _Matrix(NamedTuple):
    value: int
    is_turned: bool = False

    @property
    def turned(self) -> _Matrix:
        return _Matrix(self.value, not self.is_turned)


class _Chain(NamedTuple):
    steps: tuple[Step, ...]
    others: list[int]
    end: int


class _Match(NamedTuple):
    inputs: tuple[_Matrix, ...]  # q, k and v
    scores: _Chain
    results: dict[str, _Matrix]  # those of y, dq, dk and dv that the region computes
    dy: _Matrix | None = None
    slopes: _Chain | None = None


class _Finder:
    """Sees through views that change nothing."""

    def __init__(self, region: Region) -> None:
        self.specs = region.specs
        self.places = {y: n for n, x in enumerate(region.instructions) for y in x.outputs}
        self.producers: dict[int, Instruction] = {}
        self._origins: dict[int, int] = {}
        self._readers: dict[int, list[Instruction | None]] = defaultdict(list)
        for instruction in region.instructions:
            inputs = tuple(self._origins.get(x, x) for x in instruction.inputs)
            is_view = isinstance(instruction.primitive, Reshaping | BroadcastTo | SumTo)
            if is_view and self.specs[inputs[0]].shape == self.specs[instruction.outputs[0]].shape:
                self._origins[instruction.outputs[0]] = inputs[0]
                continue
            instruction = instruction._replace(inputs=inputs)
            self.producers.update(dict.fromkeys(instruction.outputs, instruction))
            for x in inputs:
                self._readers[x].append(instruction)
        for y in region.outputs:
            self._readers[self._origins.get(y, y)].append(None)

    def _only_reader(self, value: int) -> Instruction | None:
        readers = self._readers[value]
        return readers[0] if len(readers) == 1 else None

    def _chain(self, value: int) -> _Chain:
        """The pointwise ops from `value` on, as far as nothing else reads what they give."""
        steps: list[Step] = []
        others: list[int] = []
        while len(steps) < _MOST_STEPS and (reader := self._only_reader(value)):
            if not isinstance(reader.primitive, Pointwise):
                break
            old, new = self.specs[value], self.specs[reader.outputs[0]]
            if (old.dtype, old.shape) != (new.dtype, new.shape):
                break
            steps.append(Step(reader.primitive, reader.inputs.index(value), len(reader.inputs)))
            others += [x for x in reader.inputs if x != value]
            value = reader.outputs[0]
        return _Chain(tuple(steps), others, value)

    def _products(self, left: _Matrix) -> Iterator[tuple[_Matrix, _Matrix]]:
        """The right factor and the result of each product `left @ right`, or of its transpose."""
        for reader in self._readers[left.value]:
            if reader and (factors := _factors(reader)) and factors[0].value != factors[1].value:
                if factors[0] == left:
                    yield factors[1], _Matrix(reader.outputs[0])
                elif factors[1] == left.turned:
                    yield factors[0].turned, _Matrix(reader.outputs[0], True)

    def _is_last_axis(self, value: int, axes: Sequence[int] | None) -> bool:
        return tuple(axes or ()) in ((-1,), (len(self.specs[value].sizes) - 1,))

    def _softmax_gradient(self, p: int) -> tuple[int, int] | None:
        """The `dp` and the result of `(dp - sum(dp * p)) * p`."""
        products = [x for x in self._readers[p] if x and x.primitive is MUL]
        if len(products) != 2:
            return None
        first, last = products
        dp = first.inputs[first.inputs[0] == p]
        total = self._only_reader(first.outputs[0])
        if not (total and isinstance(total.primitive, Sum) and total.primitive.keep_dims):
            return None
        difference = self._only_reader(total.outputs[0])
        is_found = (
            self._is_last_axis(p, total.primitive.axes)
            and difference is not None
            and difference.primitive is SUB
            and difference.inputs == (dp, total.outputs[0])
            and self._only_reader(difference.outputs[0]) is last
            and len(self._readers[dp]) == 2
            and self.specs[dp].shape == self.specs[p].shape
        )
        return (dp, last.outputs[0]) if is_found else None

    def match(self, product: Instruction) -> _Match | None:
        """The attention that starts with this product, if nothing else reads a matrix of scores."""
        if not (factors := _factors(product)):
            return None
        q, k, scores = factors[0], factors[1].turned, self._chain(product.outputs[0])
        softmax = self._only_reader(scores.end)
        if not softmax or type(softmax.primitive) is not Softmax:
            return None
        if not self._is_last_axis(scores.end, [softmax.primitive.axis]):
            return None
        (p,) = softmax.outputs
        results, v, dy, slopes = {}, None, None, None
        for right, result in self._products(_Matrix(p)):
            v, results["y"] = right, result
        for right, result in self._products(_Matrix(p, True)):
            dy, results["dv"] = right, result
        read = len(results)
        if gradient := self._softmax_gradient(p):
            dp, slopes, read = self.producers.get(gradient[0]), self._chain(gradient[1]), read + 2
            factors = _factors(dp) if dp else None
            if not factors or dy not in (None, factors[0]) or v not in (None, factors[1].turned):
                return None
            dy, v = factors[0], factors[1].turned
            for name, is_turned, other in (("dq", False, k), ("dk", True, q)):
                for right, result in self._products(_Matrix(slopes.end, is_turned)):
                    if right == other:
                        results[name] = result
            if len(self._readers[slopes.end]) != len(results.keys() & {"dq", "dk"}):
                return None
        if v is None or len(self._readers[p]) != read:
            return None
        match = _Match((q, k, v), scores, results, dy, slopes)
        return match if self._suits(match) and self._is_in_time(match) else None

    def _width(self, x: _Matrix) -> int:
        return self.specs[x.value].sizes[-2 if x.is_turned else -1]

    def _suits(self, match: _Match) -> bool:
        """Halves are left alone: every tier rounds their scores and weights, and the kernel cannot."""
        scores = self.specs[match.scores.end]
        *batch, queries, keys = scores.sizes
        short, long = sorted(map(typical, (queries, keys)))
        count = typical(math.prod(batch))
        return (
            scores.dtype in (dtypes.float32, dtypes.float64)
            and all(self.specs[y.value].sizes[:-2] == tuple(batch) for y in match.results.values())
            and (not match.dy or self._width(match.dy) == self._width(match.inputs[2]))
            and all(
                not is_symbolic(width) and 0 < width <= MAX_FEATURES
                for width in map(self._width, match.inputs)
            )
            and short >= _SHORTEST
            and (count * short >= _ENOUGH_ROWS or (count > 0 and long <= _QUICK))
        )

    def first_place(self, match: _Match, *names: str) -> int:
        return min(self.places[y.value] for name, y in match.results.items() if name in names)

    def _is_in_time(self, match: _Match) -> bool:
        """Whether each kernel's operands can be had before the first of its results."""
        start = self.first_place(match, *match.results)
        if self.places.get(match.inputs[2].value, -1) >= start:
            return False
        if not match.dy:
            return True
        start = self.first_place(match, "dq", "dk", "dv")
        return all(self._can_have(x, start) for x in (match.slopes.others if match.slopes else ()))

    def _can_have(self, value: int, place: int, depth: int = _MOST_STEPS) -> bool:
        source = self.repeatable(value) if depth else None
        return self.places.get(value, -1) < place or (
            source is not None and all(self._can_have(x, place, depth - 1) for x in source.inputs)
        )

    def repeatable(self, value: int) -> Instruction | None:
        """What computes it, if that is a broadcast or elementwise, and cannot fail."""
        source = self.producers.get(value)
        if not source or source.primitive.can_fail([self.specs[x].dtype for x in source.inputs]):
            return None
        is_cheap = source.primitive.is_elementwise or isinstance(source.primitive, BroadcastTo)
        return source if is_cheap and not source.primitive.is_stateful else None


def _factors(instruction: Instruction) -> tuple[_Matrix, _Matrix] | None:
    product = instruction.primitive
    if not isinstance(product, MatMul):
        return None
    a, b = instruction.inputs
    return _Matrix(a, product.transpose_a), _Matrix(b, product.transpose_b)


class _Writer(Rewriter):
    def __init__(self, region: Region, finder: _Finder) -> None:
        super().__init__(region)
        self._finder = finder
        self._forward: dict[int, tuple[PlainAttention, list[int], list[int]]] = {}  # by scores
        self._backward: dict[int, list[int]] = {}

    def _turned(self, like: Instruction, x: _Matrix) -> int:
        order = (*range(len(self.specs[x.value].sizes) - 2), -1, -2)
        return self.emit(like, Transpose(order), [x.value]) if x.is_turned else x.value

    def _batched(self, like: Instruction, match: _Match, x: _Matrix) -> int:
        value = self._turned(like, x)
        shape = *self.specs[match.scores.end].sizes[:-2], *self.specs[value].sizes[-2:]
        return self.emit(like, BroadcastTo(), [value, self.constant(shape)])

    def _unspread(self, value: int, depth: int = _MOST_STEPS) -> int:
        """A mask computed here, and from what it was before any broadcast, which keeps it small."""
        source = self._finder.repeatable(value) if depth else None
        if not source:
            return value
        if isinstance(source.primitive, BroadcastTo):
            return self._unspread(source.inputs[0], depth - 1)
        inputs = [self._unspread(x, depth - 1) for x in source.inputs]
        return self.emit(source, source.primitive, inputs)

    def _call(
        self, like: Instruction, primitive: PlainAttention | PlainAttentionGrad, inputs: list[int]
    ) -> list[int]:
        outputs = list(map(self.value, primitive.infer(*[self.specs[x] for x in inputs])))
        self.instructions.append(
            like._replace(primitive=primitive, inputs=tuple(inputs), outputs=tuple(outputs))
        )
        return outputs

    def replace(self, product: Instruction, match: _Match, name: str) -> None:
        """Take the product's result from the forward or backward kernel, which is added when first needed."""
        key = match.scores.end
        if key not in self._forward:
            inputs = [self._batched(product, match, x) for x in match.inputs]
            inputs += map(self._unspread, match.scores.others)
            forward = PlainAttention(match.scores.steps)
            self._forward[key] = forward, inputs, self._call(product, forward, inputs)
        forward, inputs, kept = self._forward[key]
        if name != "y" and key not in self._backward:
            assert match.dy
            steps, others, _ = match.slopes or _Chain((), [], key)
            operands = [*inputs[:3], *kept, self._batched(product, match, match.dy), *inputs[3:]]
            operands += map(self._unspread, others)
            self._backward[key] = self._call(product, PlainAttentionGrad(forward, steps), operands)
        value = kept[0] if name == "y" else self._backward[key][("dq", "dk", "dv").index(name)]
        value = self._turned(product, match.results[name]._replace(value=value))
        self.instructions.append(product._replace(primitive=Identity(), inputs=(value,)))


def recognize_attention(region: Region) -> Region:
    """Replace the products that end an attention. What led to them is then left for `prune`."""
    if not any(isinstance(x.primitive, Softmax) for x in region.instructions):
        return region
    finder = _Finder(region)
    matches = filter(None, map(finder.match, finder.producers.values()))
    ends: dict[int, tuple[_Match, str]] = {}
    for match in matches:
        if all(y.value not in ends for y in match.results.values()):
            ends |= {y.value: (match, name) for name, y in match.results.items()}
    writer = _Writer(region, finder)
    for instruction in region.instructions:
        if instruction.outputs and instruction.outputs[0] in ends:
            writer.replace(instruction, *ends[instruction.outputs[0]])
        else:
            writer.instructions.append(instruction)
    return writer.finish()
