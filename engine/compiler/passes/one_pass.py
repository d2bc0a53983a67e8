"""Two reductions of which the second needs the first, as reductions that share one sweep.

These pay where an array is too large to stay on the chip between the sweeps.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from ....graph.ir.expr import (
    Apply,
    Expr,
    Load,
    ScalarFunction,
    Source,
    apply,
    convert,
    literal,
    load,
    rewrite,
)
from ....graph.ir.index import Index
from ....graph.ir.stage import ELEMENT, REDUCED, Map, Reduce, Stage, element
from ....graph.operation import Operation
from ....graph.ops.pointwise import ADD, DIV, EXP, MAXIMUM, MUL, SQUARE, SUB
from ....shape.dtypes import float32, float64, uint64
from ....shape.symbolic import typical
from ..jobs import Job, Template
from ..schedule import Target

# A running maximum, and the sum of exponentials relative to it, are the halves of one word.
_TERM = ScalarFunction("ExpSumOf", "exp_sum_of({0})")
_MERGE = ScalarFunction("MergeExpSums", "merge_exp_sums({0}, {1})", cost=EXP.function.cost + 6)
_TOP = ScalarFunction("TopOfExpSum", "top_of_exp_sum({0})")
_TOTAL = ScalarFunction("TotalOfExpSum", "total_of_exp_sum({0})", cost=3)
_NO_TERMS = 0xFF800000  # a maximum of minus infinity, and a sum of 0

_CACHED = 1 << 22  # elements, up to which a second sweep finds them in the cache


def sum_exponentials_online(jobs: Sequence[Job], target: Target) -> list[Job]:
    """Find a long row's maximum and the sum of `exp(x - maximum)` together."""
    if not target.sums_exponentials_online:
        return list(jobs)
    replaced: dict[Source, list[Job]] = {}
    running: dict[Source, Reduce] = {}  # by the maximum
    ops = {job.target: job.ops for job in jobs}
    for job, total in _sums(jobs):
        if typical(total.extent) <= target.longest_resident_row:
            continue
        power = _arguments(job.body, EXP.function)
        shifted = _arguments(power[0], SUB.function) if power else ()
        top = _reduction_of(shifted[0], shifted[1], total, MAXIMUM.function) if shifted else None
        if top is None:
            continue
        if top not in running:
            terms, empty = apply(_TERM, uint64, shifted[0]), literal(_NO_TERMS, uint64)
            both = running[top] = Reduce(total.size, uint64, terms, total.extent, _MERGE, empty)
            highest = _map(apply(_TOP, float32, _at(both)), top, ops[top])
            replaced[top] = [Job(both, terms, both, job.ops), highest]
        replaced[total] = [_map(apply(_TOTAL, float32, _at(running[top])), total, job.ops)]
    return [new for job in jobs for new in replaced.get(job.target, [job])]


def sum_squares_with_mean(jobs: Sequence[Job], target: Target) -> list[Job]:
    """Sum the squares of long columns about their first elements, and then move them to the mean.

    An element is at most sqrt(n) deviations from the mean, so that move cancels at most log2(n)
    bits. The sums are float64, which has 29 to spare.
    """
    if not target.has_fast_doubles:
        return list(jobs)
    replaced: dict[Source, list[Job]] = {}
    for job, total in _sums(jobs):
        if job.template is not Template.COLUMN or typical(total.size * total.extent) <= _CACHED:
            continue
        factors = _arguments(job.body, SQUARE.function) or _arguments(job.body, MUL.function)
        centred = _arguments(factors[0], SUB.function) if len(set(factors)) == 1 else ()
        if not centred or not _is_per_result(centred[1], total):
            continue
        x, mean = centred
        scaled = _arguments(mean, DIV.function) or _arguments(mean, MUL.function)
        if scaled and _reduction_of(x, scaled[0], total, ADD.function):
            replaced[total] = _about_first(job, total, x, mean)
    return [new for job in jobs for new in replaced.get(job.target, [job])]


def _about_first(job: Job, total: Reduce, x: Expr, mean: Expr) -> list[Job]:
    wide = functools.partial(convert, dtype=float64)
    first = wide(rewrite(x, {REDUCED: Index()}))
    gap, move = SUB.scalar(wide(x), first), SUB.scalar(wide(mean), first)
    gaps, squares = (
        Reduce(total.size, float64, body, total.extent, ADD.function, literal(0, float64))
        for body in (gap, MUL.scalar(gap, gap))
    )
    # In this form a mean that has overflowed gives infinity, as it does in two sweeps.
    slope = SUB.scalar(
        MUL.scalar(literal(total.extent, float64), move), ADD.scalar(_at(gaps), _at(gaps))
    )
    moved = convert(ADD.scalar(_at(squares), MUL.scalar(move, slope)), float32)
    return [*[Job(y, y.body, y, job.ops) for y in (gaps, squares)], _map(moved, total, job.ops)]


def _sums(jobs: Sequence[Job]) -> Iterator[tuple[Job, Reduce]]:
    for job in jobs:
        stage = job.stage
        if type(stage) is Reduce and stage.combine is ADD.function and stage.dtype is float32:
            yield job, stage


def _defined(value: Expr) -> Expr:
    """The formula behind a load of a pointwise stage."""
    while isinstance(value, Load) and isinstance(value.source, Map) and not value.args:
        value = rewrite(value.source.body, {ELEMENT: value.index})
    return value


def _arguments(value: Expr, function: ScalarFunction) -> tuple[Expr, ...]:
    value = _defined(value)
    return value.args if isinstance(value, Apply) and value.function is function else ()


def _is_per_result(value: Expr, total: Reduce) -> bool:
    return isinstance(value, Load) and not value.args and value.index == element(total.size)


def _reduction_of(x: Expr, value: Expr, like: Reduce, combine: ScalarFunction) -> Reduce | None:
    """The reduction that `value` loads, if it combines `x` over the same elements as `like`."""
    stage = value.source if isinstance(value, Load) else None
    if type(stage) is not Reduce or not _is_per_result(value, like):
        return None
    wanted = like.size, like.extent, combine, x
    return stage if (stage.size, stage.extent, stage.combine, stage.body) == wanted else None


def _at(stage: Stage) -> Expr:
    return load(stage, element(stage.size))


def _map(body: Expr, target: Stage, ops: list[Operation]) -> Job:
    return Job(Map(target.size, target.dtype, body), body, target, ops)
