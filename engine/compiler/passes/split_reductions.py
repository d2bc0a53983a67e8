"""Long reductions in two levels, which gives idle threads work and keeps long sums accurate."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....graph.ir.expr import Apply, Expr, Source, apply, load, rewrite
from ....graph.ir.index import flatten, unflatten
from ....graph.ir.stage import ELEMENT, REDUCED, Contract, Map, Reduce, element, reduced
from ....shape.symbolic import is_symbolic, present, typical
from ..jobs import Job, Template
from ..schedule import Target

# Symbolic extents, up to which one level is accurate enough. A column is summed term by term.
_LONGEST_WHOLE, _LONGEST_WHOLE_COLUMN = 1 << 17, 1 << 15


def split_long_reductions(jobs: Sequence[Job], target: Target) -> list[Job]:
    return [part for job in jobs for part in _split(job, target)]


def _longest_chunk(job: Job, target: Target) -> int | None:
    stage, extent = job.stage, job.extent
    if not isinstance(stage, Reduce) or (
        isinstance(stage, Contract) and stage.size != stage.rows * stage.columns
    ):
        return None
    chunk = functools.partial(target.reduction_chunk, job.template, typical(stage.size))
    if not is_symbolic(extent):
        return chunk(extent)
    # Either way leaves a guard. Both reach well past the present extent, so few steps are compiled.
    limit = _LONGEST_WHOLE_COLUMN if job.template is Template.COLUMN else _LONGEST_WHOLE
    longest = chunk(present(extent) // 4)
    if longest is None and chunk(limit) and extent > limit:
        longest = chunk(present(extent))
    return longest if longest and extent > longest else None


def _split(job: Job, target: Target) -> Iterator[Job]:
    stage, template = job.stage, job.template
    longest = _longest_chunk(job, target)
    if longest is None or not isinstance(stage, Reduce):
        yield job
        return

    def reduction(size: int, body: Expr, extent: int, into: Source | None = None) -> Job:
        part = replace(stage, size=size, body=body, extent=extent)
        if not isinstance(body, Apply):  # the total of partial products is no product itself
            part = Reduce(size, stage.dtype, body, extent, stage.combine, stage.identity)
        return Job(part, body, into or part, job.ops)

    if is_symbolic(stage.extent):  # the rest is never empty, so that every size has the same parts
        chunk, count = longest, (stage.extent - 1) // longest
    else:
        divisors = (n for n in range(longest, longest // 4, -1) if stage.extent % n == 0)
        chunk = next(divisors, longest)
        count = stage.extent // chunk
    rest = stage.extent - count * chunk
    # The partial results are laid out so that both levels keep the original's template.
    if template is Template.ROW:
        at, number = unflatten(element(stage.size * count), (stage.size, count))
        index = flatten((element(stage.size), reduced(count)), (stage.size, count))
    else:
        number, at = unflatten(element(stage.size * count), (count, stage.size))
        index = flatten((reduced(count), element(stage.size)), (count, stage.size))
    body = rewrite(job.body, {ELEMENT: at, REDUCED: number * chunk + reduced(chunk)})
    partials = reduction(stage.size * count, body, chunk)
    yield partials
    total = reduction(stage.size, load(partials.target, index), count, None if rest else job.target)
    yield from _split(total, target)
    if rest:
        tail = reduction(
            stage.size, rewrite(job.body, {REDUCED: reduced(rest) + count * chunk}), rest
        )
        halves = [load(part.target, element(stage.size)) for part in (total, tail)]
        body = apply(stage.combine, stage.dtype, *halves)
        yield tail
        yield Job(Map(stage.size, stage.dtype, body), body, job.target, job.ops)
