"""`einsum` and `tensordot`, as transposes and matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...shape.algebra import resolve_axis
from ...shape.errors import ShapeError
from .. import ops
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import emit, static_int, static_ints
from .views import Flatten, known_rank

__all__ = ["einsum", "tensordot"]

# A tensor, with a label for each axis.
Term = tuple[Tensor, list[Any]]
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_TYPICAL_SIZE = 128  # stands for an unknown one, which is most often a batch's or a sequence's
_SEARCHED_TERMS = 8  # to try every order of n terms takes some 3**n steps


def einsum(equation: str, *inputs: Any, name: str | None = None, optimize: Any = None) -> Tensor:
    """Sums of products in Einstein's notation, such as "bij,bjk->bik".

    Up to eight operands join in the order that takes the fewest multiplications, and more do so greedily
    until eight are left. With `optimize="optimal"` none is greedy; with False they join left to right.
    """
    with name_scope(name, "einsum", inputs) as name:
        operands = ops.tensors(*inputs)
        left, arrow, right = "".join(equation.split()).partition("->")
        texts = left.split(",")
        if len(texts) != len(operands):
            raise ValueError(f"{equation!r} is for {len(texts)} operands, but got {len(operands)}")
        operands = [
            ops.ensure_shape(x, [None] * len(text)) if x.dims is None and "." not in text else x
            for x, text in zip(operands, texts, strict=True)
        ]
        terms = [
            (x, _labels(text, known_rank(x, "einsum")))
            for x, text in zip(operands, texts, strict=True)
        ]
        used = [label for _, labels in terms for label in labels]
        dots = sorted({label for label in used if isinstance(label, int)})
        if not arrow:
            right = "..." + "".join(
                sorted(x for x in used if isinstance(x, str) and used.count(x) == 1)
            )
        wanted = _labels(right, len(right.replace("...", "")) + len(dots))
        if len(set(wanted)) < len(wanted) or not set(wanted) <= set(used):
            raise ValueError(
                f"the result of {equation!r} must use labels of its operands, once each"
            )
        return ops.identity(_contract(terms, wanted, optimize), name)


def _labels(text: str, rank: int) -> list[Any]:
    """The axes of an ellipsis are numbered from its end, which is how they broadcast."""
    match = _TERM.fullmatch(text)
    spare = rank - len(text.replace("...", ""))
    if not match or spare < 0 or (spare and not match[2]):
        raise ShapeError(f"the einsum term {text!r} does not describe a tensor of rank {rank}")
    return [*match[1], *range(-spare, 0), *match[3]]


def _contract(terms: Sequence[Term], wanted: Sequence[Any], optimize: Any = False) -> Tensor:
    pending = dict(enumerate(map(_diagonals, terms)))
    for first, second in _order(list(pending.values()), wanted, optimize):
        a, b = pending.pop(first), pending.pop(second)
        later = {*wanted, *[label for _, labels in pending.values() for label in labels]}
        pending[first] = _product(_summed(a, {*later, *b[1]}), _summed(b, {*later, *a[1]}), later)
    return _arranged(_summed(pending[0], set(wanted)), wanted)


def _order(terms: Sequence[Term], wanted: Sequence[Any], optimize: Any) -> list[tuple[int, int]]:
    """The pairs of terms to multiply. Each product takes the place of the first of its pair."""
    written = [(0, n) for n in range(1, len(terms))]
    if len(terms) < 3 or optimize is False:
        return written
    shapes = [dict(zip(labels, x.dims or (), strict=True)) for x, labels in terms]
    spans = [{label for label, size in shape.items() if size != 1} for shape in shapes]
    sizes = dict.fromkeys(set().union(*spans), _TYPICAL_SIZE)
    for shape in shapes:
        sizes |= {label: size for label, size in shape.items() if size is not None and size != 1}
    # A size of 1 broadcasts only until its label is summed, so another order might not fit.
    if any(shape.get(label) == 1 for shape in shapes for label in sizes.keys() - wanted):
        return written
    limit = len(terms) if optimize in ("optimal", "dp") else _SEARCHED_TERMS
    return _cheapest(spans, set(wanted), sizes, limit)


def _cheapest(
    terms: Sequence[set[Any]], wanted: set[Any], sizes: Mapping[Any, int], limit: int
) -> list[tuple[int, int]]:
    """A group is a set of terms that have been multiplied together. A part is one to begin from."""

    @functools.cache
    def labels(group: frozenset[int]) -> set[Any]:
        outside = wanted.union(*[term for n, term in enumerate(terms) if n not in group])
        return {label for n in group for label in terms[n]} & outside

    def volume(*groups: frozenset[int]) -> int:
        return math.prod(sizes[label] for label in set().union(*map(labels, groups)))

    def greed(pair: tuple[frozenset[int], ...]) -> tuple[bool, int, int]:
        a, b = pair
        is_outer = labels(a).isdisjoint(labels(b))
        return is_outer, volume(a | b) - volume(a) - volume(b), volume(a, b)

    @functools.cache
    def best(parts: tuple[frozenset[int], ...]) -> tuple[int, list[tuple[int, int]]]:
        plans = []
        for count in range(1, len(parts)):  # of equal plans, the written order comes first
            for right in reversed(list(itertools.combinations(parts[1:], count))):
                left = tuple(part for part in parts if part not in right)
                a, b = frozenset().union(*left), frozenset().union(*right)
                (cost_a, steps_a), (cost_b, steps_b) = best(left), best(right)
                steps = [*steps_a, *steps_b, (min(a), min(b))]
                plans.append((cost_a + cost_b + volume(a, b), steps))
        return min(plans, key=lambda plan: plan[0], default=(0, []))

    parts, steps = [frozenset([n]) for n in range(len(terms))], []
    while len(parts) > limit:
        a, b = min(itertools.combinations(parts, 2), key=greed)
        parts = [a | b if part == a else part for part in parts if part != b]
        steps.append((min(a), min(b)))
    return steps + best(tuple(parts))[1]


def _arranged(term: Term, order: Sequence[Any]) -> Tensor:
    x, labels = term
    return (
        x if labels == list(order) else ops.transpose(x, [labels.index(label) for label in order])
    )


def _diagonals(term: Term) -> Term:
    x, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [n for n, label in enumerate(labels) if label == repeated[0]][:2]
        others = [n for n in range(len(labels)) if n not in pair]
        x = ops.matrix_diag_part(ops.transpose(x, others + pair))
        labels = [labels[n] for n in others + pair[:1]]
    return x, labels


def _summed(term: Term, kept: set[Any]) -> Term:
    x, labels = term
    axes = [n for n, label in enumerate(labels) if label not in kept]
    return (ops.reduce_sum(x, axes), [label for label in labels if label in kept]) if axes else term


def _product(a: Term, b: Term, kept: set[Any]) -> Term:
    both = [label for label in a[1] if label in b[1]]
    batch, inner = ([x for x in both if (x in kept) == is_kept] for is_kept in (True, False))
    rows, columns = ([x for x in labels if x not in both] for _, labels in (a, b))

    def sizes(term: Term, labels: Sequence[Any]) -> list[Any]:
        shape = ops.shape(term[0])
        return [shape[term[1].index(label)] for label in labels]

    def matrices(term: Term, down: Sequence[Any], across: Sequence[Any]) -> Tensor:
        sides = [ops.reduce_prod(sizes(term, side) or 1) for side in (down, across)]
        return ops.reshape(_arranged(term, [*batch, *down, *across]), [*sizes(term, batch), *sides])

    if len(inner) > 1:  # equal products of sizes would hide a mismatch
        wanted = ops.stack([sizes(a if x in inner else b, [x])[0] for x in b[1]])
        b = ops.reshape(emit(Flatten(), b[0], wanted), wanted), b[1]
    product = ops.matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    outer = [*sizes((product, batch), batch), *sizes(a, rows), *sizes(b, columns)]
    return ops.reshape(product, outer), batch + rows + columns


def _unranked_dot(a: Tensor, b: Tensor, count: int, name: str | None) -> Tensor:
    of_a, of_b, cut = ops.shape(a), ops.shape(b), ops.rank(a) - count
    rows, columns = of_a[:cut], of_b[count:]
    inner = [of_b[n] for n in range(count)]
    left = ops.reshape(a, [ops.reduce_prod(rows), *(of_a[n - count] for n in range(count))])
    right = ops.reshape(b, [*inner, ops.reduce_prod(columns)])
    return ops.reshape(tensordot(left, right, count), ops.concat([rows, columns], 0), name)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sum products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    with name_scope(name, "Tensordot", [a, b]) as name:
        a, b = ops.tensors(a, b)
        if None in (a.dims, b.dims) and not hasattr(axes, "__len__"):
            return _unranked_dot(a, b, static_int(axes, "axes"), name)
        left, right = (
            [(side, n) for n in range(known_rank(x, "tensordot"))] for side, x in enumerate((a, b))
        )
        if not hasattr(axes, "__len__"):
            count = static_int(axes, "axes")
            axes = list(range(-count, 0)), list(range(count))
        of_a, of_b = (static_ints(side, "axes") for side in axes)
        if len(of_a) != len(of_b):
            raise ValueError(
                f"tensordot needs as many axes of one operand as of the other, not {axes}"
            )
        for mine, theirs in zip(of_a, of_b, strict=True):
            right[resolve_axis(theirs, len(right))] = left[resolve_axis(mine, len(left))]
        wanted = [label for label in left + right if (label in left) != (label in right)]
        return ops.identity(_contract([(a, left), (b, right)], wanted), name)
