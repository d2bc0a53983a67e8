"""A graph as a picture, with its name scopes folded until it is small enough to read."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..shape import algebra
from .operation import Operation
from .ops.constants import Const, Placeholder
from .ops.state import ReadVariableOp, VarHandleOp, is_initializer
from .picture import Picture, shortened
from .tensor import Tensor

Path = tuple[str, ...]
READABLE_BOXES = 48
_SCOPE, _INPUT, _OUTPUT, _OP = 0, 1, 2, 7  # colours
_UNREMARKABLE = {"Cast", "ExpandDims", "Identity", "Reshape", "Shape", "StridedSlice"}


def parameters(op: Operation) -> int:
    """The elements of a variable, or of a constant that is large enough to be weights."""
    count = algebra.count(op.results[0].dims) or 0 if op.results else 0
    is_weights = isinstance(op.primitive, Const) and count > 16 and not op.results[0].dtype.is_bool
    return count if is_weights or isinstance(op.primitive, VarHandleOp) else 0


def _is_stored(op: Operation) -> bool:
    return isinstance(op.primitive, Const | VarHandleOp | ReadVariableOp)


def _without_initializers(ops: Sequence[Operation]) -> list[Operation]:
    dropped: set[Operation] = set()
    for op in reversed(ops):
        users = [user for y in op.results for user in y.consumers()]
        if is_initializer(op) or (users and dropped.issuperset(users) and not _is_stored(op)):
            dropped.add(op)
    return [
        op
        for op in ops
        if op not in dropped and not (op.control_inputs and dropped.issuperset(op.control_inputs))
    ]


def _boxes(paths: Mapping[Operation, Path], depth: int | None) -> dict[Operation, Path]:
    """Scopes are opened level by level, and of those that differ only by a number, just the first."""
    if depth is not None:
        return {op: path[:depth] for op, path in paths.items()}
    boxes = {op: path[:1] for op, path in paths.items()}
    for level in range(1, max(map(len, paths.values()), default=0)):
        members: dict[Path, list[Operation]] = defaultdict(list)
        for op, box in boxes.items():
            members[box].append(op)
        count, kinds = len(members), set()
        for box, ops in members.items():
            inner = {paths[op][: level + 1] for op in ops}
            kind = *box[:-1], box[-1].rstrip("0123456789_."), len(inner)
            has_scopes = len(inner) < len(ops) or len(members) < READABLE_BOXES // 4
            if (
                len(box) == level
                and kind not in kinds
                and has_scopes
                and count + len(inner) - 1 <= READABLE_BOXES
            ):
                boxes.update({op: paths[op][: level + 1] for op in ops})
                count += len(inner) - 1
            kinds.add(kind)
    return boxes


def _sources(op: Operation) -> Iterable[Operation]:
    return [
        x.op.inputs[0].op if isinstance(x.op.primitive, ReadVariableOp) else x.op for x in op.inputs
    ]


def graph_picture(
    ops: Sequence[Operation], outputs: Mapping[str, Tensor] | None = None, depth: int | None = None
) -> Picture:
    """Weights and constants get no box, and are counted in those that read them."""
    shown = [op for op in _without_initializers(ops) if not _is_stored(op)]
    boxes = _boxes({op: tuple(op.name.split("/")) for op in shown}, depth)
    members: dict[Path, list[Operation]] = defaultdict(list)
    for op, box in boxes.items():
        members[box].append(op)
    # A scope that holds one box only lengthens that box's name.
    sharing = Counter(box[:length] for box in members for length in range(len(box) + 1))
    picture = Picture()
    for box, inside in members.items():
        cuts = [
            0,
            *[
                n
                for n in range(1, len(box))
                if sharing[box[:n]] > sharing[box[: n + 1]] and sharing[box[:n]] > 1
            ],
        ]
        frames = ["/".join(box[a:b]) for a, b in itertools.pairwise(cuts)]
        weights = sum(map(parameters, {source for op in inside for source in _sources(op)}))
        kinds = Counter(op.type for op in inside if op.type not in _UNREMARKABLE) or Counter(
            op.type for op in inside
        )
        is_input = isinstance(inside[0].primitive, Placeholder) and len(inside) == 1
        summary = (
            f"{len(inside)} ops"
            if len(inside) > 1
            else str(inside[0].results[0].spec)
            if is_input
            else inside[0].type
        )
        name = "/".join(box[cuts[-1] :])
        details = [summary] if not name.endswith(summary) else []
        if weights:
            details.append(f"{weights:,} parameters")
        lines = [shortened(name), ", ".join(details)]
        tip = f"{'/'.join(box)}: " + ", ".join(
            f"{count} {kind}" for kind, count in kinds.most_common()
        )
        picture.add(
            box, lines, _INPUT if is_input else _SCOPE if len(inside) > 1 else _OP, tip, frames
        )
    for op, box in boxes.items():
        edges = [(x.op, algebra.show(x.dims) if x.dims and any(x.dims) else "") for x in op.inputs]
        for source, label in [*edges, *[(control, None) for control in op.control_inputs]]:
            if boxes.get(source, box) != box:
                picture.edges.setdefault((boxes[source], box), label)
    for name, y in (outputs or {}).items():
        if isinstance(y, Tensor) and y.op in boxes:
            is_own = members[boxes[y.op]] == [y.op] and y.op.type == "Identity"
            picture.add(boxes[y.op] if is_own else name, [name, str(y.spec)], _OUTPUT)
            picture.edges.update({} if is_own else {(boxes[y.op], name): ""})
    return picture
