"""`Picture`: boxes and arrows, which Graphviz lays out."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..shape.extras import require

COLOURS = ("#dbe9f6", "#fde6c8", "#dcefd6", "#f1dff0", "#fbf5c4", "#f8d9d7", "#eeeeee", "#ffffff")
MOST_BOXES = 1500  # past which a layout takes minutes, and nobody could read it
_FONT = {"fontname": "Helvetica", "fontsize": "11"}


def shortened(name: str, length: int = 44) -> str:
    return name if len(name) <= length else "..." + name[3 - length :]


def _text(value: str) -> str:
    """Graphviz reads backslashes, and takes what is in angle brackets for HTML."""
    printable = "".join(x if x.isprintable() or x == "\n" else "?" for x in value)
    return " " * value.startswith("<") + printable.replace("\\", "\\\\")


@dataclass
class Picture:
    title: str = ""
    boxes: dict[Hashable, tuple[dict[str, str], tuple[str, ...]]] = field(default_factory=dict)
    # None is dashed.
    edges: dict[tuple[Hashable, Hashable], str | None] = field(default_factory=dict)

    def add(
        self,
        key: Hashable,
        lines: Sequence[str],
        colour: int,
        tip: str = "",
        frames: Sequence[str] = (),
    ) -> None:
        """`frames` are the nested outlines that the box lies in."""
        label = "\n".join(filter(None, lines))
        look = {
            "label": _text(label),
            "fillcolor": COLOURS[colour % len(COLOURS)],
            "tooltip": _text(tip[:1000] or label),
        }
        self.boxes[key] = look, tuple(frames)

    def svg(self) -> str:
        if len(self.boxes) > MOST_BOXES:
            raise ValueError(
                f"the picture would have {len(self.boxes):,} boxes, past the limit of {MOST_BOXES:,}"
            )
        graphviz = require("pygraphviz", "draw", "drawing")
        top = graphviz.AGraph(
            directed=True,
            label=_text(self.title),
            labelloc="t",
            ranksep="0.25",
            nslimit="8",
            **_FONT,
        )
        top.node_attr.update(
            shape="box",
            style="rounded,filled",
            color="#777777",
            height="0.3",
            margin="0.14,0.05",
            **_FONT,
        )
        top.edge_attr.update(
            color="#666666",
            arrowsize="0.6",
            fontname="Helvetica",
            fontsize="9",
            fontcolor="#555555",
        )
        frames: dict[tuple[str, ...], Any] = {(): top}
        names = {key: f"box{number}" for number, key in enumerate(self.boxes)}
        for key, (look, path) in self.boxes.items():
            for depth in range(1, len(path) + 1):
                if path[:depth] not in frames:
                    frames[path[:depth]] = frames[path[: depth - 1]].add_subgraph(
                        name=f"cluster{len(frames)}",
                        label=_text(path[depth - 1]),
                        labeljust="l",
                        style="rounded",
                        color="#bbbbbb",
                    )
            frames[path].add_node(names[key], **look)
        for (source, target), label in self.edges.items():
            look = (
                {"style": "dashed"}
                if label is None
                else {"label": f" {_text(label)}" if label else ""}
            )
            top.add_edge(names[source], names[target], **look)
        text: str = top.draw(format="svg", prog="dot").decode()
        return text

    def for_notebook(self) -> str | None:
        """None has the notebook show plain text instead."""
        try:
            return self.svg()
        except (ImportError, ValueError) as error:
            warnings.warn(str(error), stacklevel=3)
            return None
