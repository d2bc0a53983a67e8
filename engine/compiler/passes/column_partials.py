"""Moving the first level of column sums into a row kernel that has the same values at hand.

A norm's backward pass then makes its scale's and its shift's partial gradients on the way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ....graph.ir.expr import Source, loads
from ....graph.ir.stage import Reduce, element, reduced
from ....shape.symbolic import is_symbolic
from ..jobs import Template
from ..schedule import Target
from .fuse import MAX_ARRAYS, Group

_LEAST_SHARES = 128  # a share of the rows is worked through in turn, so there must be many


def move_column_partials(groups: Sequence[Group], target: Target) -> list[Group]:
    if not target.makes_column_partials:
        return list(groups)
    hosts: dict[Source, list[Group]] = defaultdict(list)
    followers: dict[Group, list[Group]] = defaultdict(list)
    for group in groups:
        for source in group.after:
            followers[source].append(group)
        if (
            group.template is Template.ROW
            and _is_exact(group)
            and group.extent <= target.longest_resident_row
        ):
            for array in (*group.reads, *group.defines):
                if array.size == group.rows * group.extent:
                    hosts[array].append(group)
    kept = []
    for group in groups:
        candidates = (host for array in group.reads for host in hosts.get(array, ()))
        host = next((x for x in candidates if _fits(group, x, followers[group])), None)
        if host is None:
            kept.append(group)
            continue
        host.partials += group.jobs
        host.defines |= group.defines
        host.reads |= dict.fromkeys(group.reads, False)
        host.after |= {source: None for source in group.after if source is not host}
        for source in group.after:
            followers[source].append(host)
        for follower in followers[group]:
            follower.after.pop(group, None)
            follower.after[host] = None
    return kept


def _is_exact(group: Group) -> bool:
    return not is_symbolic(group.rows * group.extent)


def _fits(group: Group, host: Group, followers: Sequence[Group]) -> bool:
    share, columns = group.extent, host.extent
    if not (
        group.template is Template.COLUMN
        and _is_exact(group)
        and all(isinstance(job.stage, Reduce) for job in group.jobs)
        and host.rows % share == 0
        and host.rows // share >= _LEAST_SHARES
        and group.rows == host.rows // share * columns
        and all(job.extent == share for job in host.partials)
        and len(host.reads) + len(host.defines) + len(group.reads) <= MAX_ARRAYS
        # Edges must still lead from lower ranks to higher ones.
        and all(source.rank <= host.rank for source in group.after)
        and all(follower.rank > host.rank for follower in followers)
    ):
        return False
    row = element(group.rows) // columns * share + reduced(share)
    whole = row * columns + element(group.rows) % columns
    taken = {job.target for job in host.partials}
    for read in loads(*[job.body for job in group.jobs]):
        if read.source in host.writes or read.source in taken:
            return False
        at = row if read.source.size == host.rows else whole
        if read.source in host.defines and (read.args or read.index != at):
            return False
    return True
