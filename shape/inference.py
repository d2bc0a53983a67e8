"""The inference pass over a DiGraph of shape rules.

A node holds `op`, whose `infer(specs)` is its shape rule, and `claims`, the shapes that a user
has asserted for its outputs. The pass writes `specs` and `shapes`. An edge holds `data`, its pairs
of output index and input index.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import networkx as nx

from .dtypes import tape
from .errors import ShapeError
from .spec import Spec
from .tensor_shape import TensorShape


def annotate(node: dict[str, Any], specs: Sequence[Spec]) -> None:
    node["specs"] = tuple(specs)
    node["shapes"] = tuple([TensorShape(spec.shape) for spec in specs if spec.dtype is not tape])


def infer_shapes(digraph: nx.DiGraph[str]) -> None:
    """Annotate every node afresh. If any rule fails, nothing is changed."""
    inferred: dict[str, list[Spec]] = {}
    for name in nx.topological_sort(digraph):
        node = digraph.nodes[name]
        operands = {
            position: inferred[source][output]
            for source, edge in digraph.pred[name].items()
            for output, position in edge["data"]
        }
        specs = list(node["op"].infer([operands[position] for position in sorted(operands)]))
        for output, claim in node["claims"]:
            try:
                specs[output] = specs[output].refined(claim)
            except ShapeError as error:
                message = f"the shape set on '{name}:{output}' no longer holds: {error}"
                raise ShapeError(message) from None
        inferred[name] = specs
    for name, specs in inferred.items():
        annotate(digraph.nodes[name], specs)
