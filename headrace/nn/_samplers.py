"""Drawing candidate classes, for losses that cannot afford all of them."""

from __future__ import annotations

import codecs
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._ops.arrays import searchsorted
from .._ops.common import as_integers, checked, scoped
from .._src.function.loop import while_loop
from .._src.graph import ops
from .._src.graph.ops.constants import emit
from .._src.graph.ops.scattering import LastOccurrence
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable, scatter_add
from .._src.shape.dtypes import float32, float64, int32, int64
from .._src.shape.paths import as_path

__all__ = [
    "all_candidate_sampler", "compute_accidental_hits", "fixed_unigram_candidate_sampler",
    "learned_unigram_candidate_sampler", "log_uniform_candidate_sampler", "uniform_candidate_sampler",
]  # fmt: skip


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def true_matrix(true_classes: Any, num_true: int) -> Tensor:
    return ops.ensure_shape(as_integers(true_classes, int64), [None, num_true])


def _distinct(draw: Callable[[int], Tensor], count: int, classes: int) -> tuple[Tensor, Tensor]:
    """The first `count` distinct draws, and how many draws that took. No shape depends on them."""
    batch = 2 * count + 8  # so that one turn is usually enough

    def turn(chosen: Tensor, found: Tensor, tries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        draws = draw(batch)
        seen = ops.concat([ops.where_v2(ops.range(count) < found, chosen, classes), draws], 0)
        last = emit(LastOccurrence(), seen[::-1], ops.constant(classes + 1, int64))
        is_new = ops.equal(last, ops.range(count + batch, dtype=int64))[:batch][::-1]
        places = found + ops.cumsum(ops.cast(is_new, int32), exclusive=True)
        is_kept = is_new & (places < count)
        return (
            chosen + ops.unsorted_segment_sum(draws, ops.where_v2(is_kept, places, -1), count),
            found + ops.count_nonzero(is_kept, dtype=int32),
            tries + ops.count_nonzero(places < count),
        )

    start = ops.zeros([count], int64), ops.constant(0), ops.constant(0, int64)
    chosen, _, tries = while_loop(lambda chosen, found, tries: found < count, turn, start)
    return chosen, tries


def _sample(
    quantile: Callable[[Tensor], Tensor],
    chance: Callable[[Tensor], Tensor],
    true_classes: Tensor,
    count: int,
    unique: bool,
    classes: int,
    seed: int | None,
) -> Candidates:
    if count < 1 or classes < 1 or (unique and count > classes):
        raise ValueError(f"cannot draw {count}{' distinct' if unique else ''} of {classes} classes")

    def draw(size: int) -> Tensor:
        uniform = ops.random_uniform([size], dtype=float64, seed=seed)
        return ops.minimum(ops.cast(quantile(uniform), int64), classes - 1)

    sampled, tries = (
        _distinct(draw, count, classes) if unique else (draw(count), ops.constant(count, int64))
    )

    def expected(ids: Tensor) -> Tensor:
        at_least_once = -ops.expm1(ops.cast(tries, float64) * ops.log1p(-chance(ids)))
        return ops.cast(
            ops.where_v2(ops.equal(tries, count), chance(ids) * count, at_least_once), float32
        )

    is_inside = (true_classes >= 0) & (true_classes < classes)
    true_classes = checked(true_classes, is_inside, f"a true class is not in [0, {classes})")
    return Candidates(sampled, expected(true_classes), expected(sampled))


@scoped
def uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """Classes below `range_max`, and how often each true and each drawn one was expected to be drawn."""

    def chance(ids: Tensor) -> Tensor:
        return ops.ones_like(ids, float64) / range_max

    true = true_matrix(true_classes, num_true)
    return _sample(lambda u: u * range_max, chance, true, num_sampled, unique, range_max, seed)


@scoped
def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """`uniform_candidate_sampler` by Zipf's law, for classes in order of falling frequency."""
    whole = math.log1p(max(range_max, 0))

    def chance(ids: Tensor) -> Tensor:
        return ops.log1p(1 / ops.cast(ids + 1, float64)) / whole

    true = true_matrix(true_classes, num_true)
    return _sample(
        lambda u: ops.expm1(u * whole), chance, true, num_sampled, unique, range_max, seed
    )


def _last_column(path: str) -> list[float]:
    found, data = [], as_path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    for number, line in enumerate(data.splitlines(), 1):
        if line.strip():
            try:
                found.append(float(line.rpartition(b",")[2]))
            except ValueError:
                problem = f"line {number} of '{path}' must end in a weight, but is {line!r:.80}"
                raise ValueError(problem) from None
    return found


@scoped
def fixed_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Sequence[float] = (),
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """`uniform_candidate_sampler` by given weights, each to the power `distortion`.

    They are `unigrams`, or the last column of a CSV file. Reserved ids come first, and are never drawn.
    """
    if bool(vocab_file) == bool(len(unigrams)) or not 0 <= shard < num_shards:
        raise ValueError("needs one of vocab_file and unigrams, and a shard below num_shards")
    if vocab_file:
        unigrams = _last_column(vocab_file)
    weights = np.concatenate(
        [np.zeros(num_reserved_ids), np.array(unigrams, np.float64) ** distortion]
    )
    if len(weights) != range_max:
        raise ValueError(
            f"range_max is {range_max}, but there are {len(weights)} weights and reserved ids"
        )
    weights[np.arange(range_max) % num_shards != shard] = 0
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("the weights must be finite, and 0 or more")
    totals = np.cumsum(weights)
    if np.count_nonzero(np.diff(totals, prepend=0)) < (num_sampled if unique else 1):
        raise ValueError(f"too few classes have any weight to draw {num_sampled}")
    bounds, chances = ops.constant(totals / totals[-1]), ops.constant(weights / totals[-1])
    return _sample(
        lambda u: searchsorted(bounds, u, "right"),
        lambda ids: ops.gather(chances, ids),
        true_matrix(true_classes, num_true),
        num_sampled,
        unique,
        range_max,
        seed,
    )


@scoped
def learned_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """`uniform_candidate_sampler` by one more than how often each class was true in earlier runs.

    The counts are a global variable, so they must be initialized, and a `Saver` keeps them.
    """
    true = true_matrix(true_classes, num_true)
    tally = Variable(lambda: ops.ones([range_max], float64), False, name="counts")
    counts = tally.read_value()
    with true.graph.control_dependencies([counts]):
        learning = scatter_add(tally, true, 1.0)
    with true.graph.control_dependencies([learning]):
        counts = ops.identity(counts)
    totals = ops.cumsum(counts)
    return _sample(
        lambda u: searchsorted(totals, u * totals[-1], "right"),
        lambda ids: ops.gather(counts, ids) / totals[-1],
        true,
        num_sampled,
        unique,
        range_max,
        seed,
    )


@scoped
def all_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """Every class below `num_sampled` once, whatever `unique` and `seed` are."""
    ones = ops.ones_like(true_matrix(true_classes, num_true), float32)
    return Candidates(ops.range(num_sampled, dtype=int64), ones, ops.ones([num_sampled]))


class AccidentalHits(NamedTuple):
    indices: Tensor
    ids: Tensor
    weights: Tensor


@scoped
def compute_accidental_hits(
    true_classes: Any,
    sampled_candidates: Any,
    num_true: int,
    seed: int | None = None,
    name: str | None = None,
) -> AccidentalHits:
    """The row and the position of each candidate that is a true class, and a logit that removes it."""
    sampled = ops.ensure_shape(as_integers(sampled_candidates, int64), [None])
    hits = ops.where(ops.equal(true_matrix(true_classes, num_true)[:, :, None], sampled))
    return AccidentalHits(
        ops.cast(hits[:, 0], int32), hits[:, 2], ops.fill(ops.shape(hits)[:1], float32.min)
    )
