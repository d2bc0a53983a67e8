"""Moving the first level of column sums into a kernel that has the same values at hand.

A norm's backward pass then makes its scale's and its shift's partial gradients on the way, and an
activation's makes those of the bias before it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ....graph.ir.expr import Source, loads
from ....graph.ir.index import Index
from ....graph.ir.stage import REDUCED, Reduce, element, reduced
from ....shape.symbolic import is_symbolic
from ..jobs import Template
from ..schedule import Target
from .fuse import MAX_ARRAYS, Group

_LEAST_SHARES = 128  # a share of the rows is worked through in turn, so there must be many
_LEAST_POINTS = 1 << 16  # of a column kernel, for it to keep a GPU as busy as a map does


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
        elif group.template is Template.MAP and _is_exact(group):
            for array in group.defines:
                hosts[array].append(group)
    kept = []
    for group in groups:
        candidates = (host for array in group.reads for host in hosts.get(array, ()))
        host = next((x for x in candidates if _fits(group, x, followers[group])), None)
        if host is None:
            kept.append(group)
            continue
        if host.template is Template.ROW:
            host.partials += group.jobs
        else:
            host.columns = _columns(group, host)
            host.template, host.rows, host.extent = Template.COLUMN, group.rows, group.extent
            host.jobs += group.jobs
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


def in_share(point: Index, step: Index, share: int, columns: int) -> Index:
    """The element that a point of a column kernel has reached, going down its share of the rows."""
    return (point // columns * share + step) * columns + point % columns


def _columns(group: Group, host: Group) -> int:
    """The width of the host's arrays, as the group's sums see them."""
    if host.template is Template.ROW:
        return host.extent
    reads = [x for x in loads(*[job.body for job in group.jobs]) if x.source in host.defines]
    return host.columns or reads[0].index.stride(REDUCED)


def _has_room(group: Group, host: Group, columns: int) -> bool:
    """Whether the host's loops can be the group's, and still keep a GPU busy."""
    share = group.extent
    if host.template is Template.ROW:
        return (
            host.rows % share == 0
            and host.rows // share >= _LEAST_SHARES
            and group.rows == host.rows // share * columns
            and all(job.extent == share for job in host.partials)
        )
    if host.template is Template.COLUMN:  # a map that has taken in other sums
        return (host.rows, host.extent) == (group.rows, share)
    return (
        group.rows >= _LEAST_POINTS
        and host.rows == group.rows * share
        and columns > 1
        and group.rows % columns == 0
    )


def _fits(group: Group, host: Group, followers: Sequence[Group]) -> bool:
    if not (
        group.template is Template.COLUMN
        and _is_exact(group)
        and all(isinstance(job.stage, Reduce) for job in group.jobs)
        and _has_room(group, host, _columns(group, host))
        and len(host.reads) + len(host.defines) + len(group.reads) <= MAX_ARRAYS
        # Edges must still lead from lower ranks to higher ones.
        and all(source.rank <= host.rank for source in group.after)
        and all(follower.rank > host.rank for follower in followers)
    ):
        return False
    share, columns = group.extent, _columns(group, host)
    row = element(group.rows) // columns * share + reduced(share)
    whole = in_share(element(group.rows), reduced(share), share, columns)
    taken = {job.target for job in host.partials}
    if host.template is Template.COLUMN:
        taken = {job.target for job in host.jobs if not host.sweeps(job)}
    for read in loads(*[job.body for job in group.jobs]):
        if read.source in host.writes or read.source in taken:
            return False
        is_row = host.template is Template.ROW and read.source.size == host.rows
        if read.source in host.defines and (read.args or read.index != (row if is_row else whole)):
            return False
    return True
