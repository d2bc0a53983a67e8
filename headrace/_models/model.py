"""`Model`: what loading a file adds to a graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._src.engine.plan.dependencies import order_ops
from .._src.engine.session.session import Session
from .._src.graph import nest
from .._src.graph.graph import Graph
from .._src.graph.operation import Operation
from .._src.graph.ops.constants import Placeholder
from .._src.graph.ops.control import Unavailable
from .._src.graph.ops.state import AssignVariableOp
from .._src.graph.scopes import graph_of
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape.errors import DataLossError
from .._src.shape.paths import AnyPath
from .._src.shape.spec import Array

DEFAULT_SIGNATURE = "serving_default"
MOST_OPS = 2_000_000  # with every call written out
DEEPEST_NESTING = 32  # of functions, branches and loops
_TRAINING = re.compile(r"(^|/)gradients(_\d+)?/")


class Signature(NamedTuple):
    """Tensors by name. An output may also be an op, such as a training step."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Any]


def graph_for(inputs: Any, outputs: Any, session: Session | None) -> Graph:
    if session is not None and not isinstance(session, Session):
        raise TypeError(f"expected a Session, but got {session!r}")
    return session.graph if session else graph_of([nest.flatten(outputs), nest.flatten(inputs)])


def signature_of(graph: Graph, inputs: Any, outputs: Any) -> Signature:
    """Each is a dict, or else a list or one element, which go by their own names."""

    def named(given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            elements = map(graph.as_graph_element, nest.flatten(given))
            return {element.name.removesuffix(":0"): element for element in elements}
        if not all(isinstance(name, str) and name for name in given):
            raise TypeError(f"inputs and outputs are named by strings, but got {list(given)}")
        return {name: graph.as_graph_element(element) for name, element in given.items()}

    signature = Signature(named(inputs), named(outputs))
    if any(isinstance(x, Operation) for x in signature.inputs.values()):
        raise TypeError("an input must be a tensor, not an op")
    if len(set(signature.inputs.values())) < len(signature.inputs):
        raise ValueError("a tensor appears more than once among the inputs")
    if not signature.outputs:
        raise ValueError("a model needs at least one output")
    return signature


def open_signature(ops: Sequence[Operation], prefix: str, path: AnyPath) -> Signature:
    """For a graph that names no inputs or outputs: its placeholders, and the last results that follow
    from them with no write or gradient.
    """
    fed = {op for op in ops if type(op.primitive) is Placeholder}
    driven = set(fed)
    effects: set[Operation] = set()
    for op in ops[0].graph.get_operations() if ops else ():
        sources = [*[x.op for x in op.inputs], *op.control_inputs]
        is_write = isinstance(op.primitive, AssignVariableOp | Unavailable)
        if is_write or _TRAINING.search(op.name) or not effects.isdisjoint(sources):
            effects.add(op)
        elif not driven.isdisjoint(sources):
            driven.add(op)
    ends = [op for op in ops if op.outputs and op not in effects and (op in driven or not fed)]
    ends = [op for op in ends if not op.outputs[0].dtype.is_host_only]
    used = {x.op for op in order_ops(ends, ()) for x in op.inputs}
    outputs = [y for op in ends if op not in used for y in op.outputs]
    if not outputs:
        raise DataLossError(None, None, f"{path} is empty, or its graph computes nothing")
    needed = order_ops(outputs, ())
    sides = [op.results[0] for op in ops if op in fed and op in needed], outputs
    return Signature(
        *[{x.name.removeprefix(prefix).removesuffix(":0"): x for x in side} for side in sides]
    )


class Model:
    """A loaded model: ordinary ops of `graph`, with `inputs` and `outputs` by name.

    The initializers of its `variables` give them their stored values.
    """

    def __init__(
        self,
        graph: Graph,
        signatures: Mapping[str, Signature],
        variables: Sequence[Variable],
        setup: Sequence[Operation] = (),
    ) -> None:
        self._setup = list(setup)  # what fills its tables
        self.graph, self.signatures, self.variables = graph, dict(signatures), list(variables)
        self.inputs, self.outputs = signatures[DEFAULT_SIGNATURE]
        self._session: Session | None = None

    def session(self, **options: Any) -> Session:
        """A new session in which the model's variables are initialised. `options` are `Session`'s."""
        session = Session(graph=self.graph, **options)
        if self.variables:
            session.run([variable.initializer for variable in self.variables])
        if self._setup:
            session.run(self._setup)
        return session

    def run(self, inputs: Mapping[str, Any], session: Session | None = None) -> dict[str, Array]:
        """The outputs for these inputs, both by name. Without `session`, the model keeps its own."""
        if not isinstance(inputs, Mapping):
            raise TypeError(f"expected a dict of the inputs {list(self.inputs)}")
        if unknown := inputs.keys() - self.inputs.keys():
            raise ValueError(
                f"the model has the inputs {list(self.inputs)}, and no {unknown.pop()!r}"
            )
        if session is None:
            session = self._session = self._session or self.session()
        feeds = {self.inputs[name]: value for name, value in inputs.items()}
        results: dict[str, Array] = session.run(dict(self.outputs), feeds)
        return results

    # What `lite.Interpreter` asks, since a format may know better.

    def _listed(self) -> Mapping[str, Signature]:
        return self.signatures

    def _details(self, tensor: Tensor) -> dict[str, Any]:
        return {}

    def _resets(self, variable: str) -> bool:
        return True

    def _repr_svg_(self) -> str | None:
        return self.graph._repr_svg_()

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {x.spec}" for name, x in self.inputs.items())
        return f"<Model ({inputs}) -> {', '.join(self.outputs)}>"
