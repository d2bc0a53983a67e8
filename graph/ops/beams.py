"""Beam search over the labellings of connectionist temporal classification."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.spec import Array, Spec
from ..primitive import (
    Case,
    CheckFailed,
    Gradients,
    Primitive,
    Vjp,
    from_host,
    primitive,
    same_dtype,
)

Labels = tuple[int, ...]


def _search(steps: Array, width: int) -> list[tuple[Labels, float]]:
    """The likeliest labellings first. Each is kept as its chances of ending in a blank and a label."""
    beam: dict[Labels, list[float]] = {(): [0.0, -np.inf]}
    for logs in steps:
        prefixes, (blank, label) = list(beam), np.array(list(beam.values())).T
        total = np.logaddexp(blank, label)
        longer = total[:, None] + logs[:-1]
        rows = {prefix: row for row, prefix in enumerate(prefixes)}
        for prefix, row in rows.items():
            if prefix:  # a label is repeated only across a blank
                longer[row, prefix[-1]] = blank[row] + logs[prefix[-1]]
        after: dict[Labels, list[float]] = defaultdict(lambda: [-np.inf, -np.inf])
        for prefix, row in rows.items():
            after[prefix][0] = total[row] + logs[-1]
            if prefix:
                after[prefix][1] = label[row] + logs[prefix[-1]]
                if prefix[:-1] in rows:
                    at = rows[prefix[:-1]], prefix[-1]
                    after[prefix][1], longer[at] = (
                        np.logaddexp(after[prefix][1], longer[at]),
                        -np.inf,
                    )
        for place in np.argsort(-longer, axis=None, kind="stable")[:width].tolist():
            row, new = divmod(place, longer.shape[1])
            if longer[row, new] > -np.inf:
                after[*prefixes[row], new][1] = longer[row, new]
        beam = dict(
            heapq.nlargest(width, after.items(), key=lambda item: np.logaddexp.reduce(item[1]))
        )
    return [(prefix, float(np.logaddexp.reduce(ends))) for prefix, ends in beam.items()]


@primitive(Case(np.float32(-np.arange(18).reshape(3, 2, 3) % 5 - 6), [3, 2], width=3, paths=2))
class CTCBeamSearch(Primitive):
    """From log-probabilities, labels as [path, batch, time] padded with -1, and [batch, path] scores."""

    width: int
    paths: int

    why_not_lowered = "it searches on the host"

    def infer(self, logs: Spec, lengths: Spec) -> tuple[Spec, Spec]:
        time, batch, _ = logs.refined((None,) * 3).shape or ()
        algebra.merge(lengths.shape, (batch,))
        same_dtype([lengths], dtypes.INTEGERS)
        scores = Spec(same_dtype([logs], dtypes.FLOATS), (batch, self.paths))
        return Spec(dtypes.int64, (self.paths, batch, time)), scores

    def reference(self, xp: Any, logs: Array, lengths: Array) -> tuple[Array, Array]:
        time, batch, _ = logs.shape
        steps = np.array(logs.tolist(), np.float64).reshape(logs.shape)
        labels = np.full((self.paths, batch, time), -1, np.int64)
        scores = np.zeros((batch, self.paths), logs.dtype)
        for row, length in enumerate(lengths.tolist()):
            found = _search(steps[:length, row], self.width)[: self.paths]
            if len(found) < self.paths:
                raise CheckFailed(f"sequence {row} has only {len(found)} of {self.paths} paths")
            for path, (prefix, score) in enumerate(found):
                labels[path, row, : len(prefix)], scores[row, path] = prefix, score
        return from_host(xp, labels), from_host(xp, scores)

    def gradient(self, vjp: Vjp) -> Gradients:
        return [None, None]
