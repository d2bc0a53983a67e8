"""From our ops to the nodes of a `GraphDef`. Each op's last node has its name and its outputs."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._models.rewrites import REWRITES
from .._src.engine.plan.dependencies import order_ops
from .._src.function.function import Function
from .._src.graph import ops
from .._src.graph.graph import Graph
from .._src.graph.names import NameTable
from .._src.graph.operation import Operation
from .._src.graph.primitive import Primitive, as_tuple
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.dtypes import DType
from .messages import CODES, RESOURCE, VARIANT, message, set_dims, set_tensor
from .signatures import SIGNATURES
from .translated_control import GRADIENT
from .translations import KEEPS_HANDLES, TRANSLATIONS, Callee, Shape

PRODUCER = 134  # the version of TensorFlow 1.15's graphs


@dataclasses.dataclass(frozen=True)
class Ref:
    """A node's result. Its dtype is that of the variable if it is a handle."""

    node: Any  # a `NodeDef`, or the name of a function's argument
    number: int
    dtype: DType
    is_handle: bool = False

    def at(self, node: Any, number: int = 0) -> Ref:
        """Another of the same type."""
        return Ref(node, number, self.dtype, self.is_handle)

    @property
    def code(self) -> int:
        return RESOURCE if self.is_handle else CODES.get(self.dtype, VARIANT)


Value = Any  # a `Ref`, or for a scan's tape, a dict of them by slot


def set_attr(attr: Any, value: Any) -> None:
    """A list's kind is that of its first entry, and an empty one has none."""
    items, is_list = (value, True) if isinstance(value, list) else ([value], False)
    if is_list:
        attr.list.SetInParent()
    for item in items:
        if isinstance(item, Shape):
            (shape := attr.list.shape.add() if is_list else attr.shape).SetInParent()
            set_dims(shape, item.dims)
        elif isinstance(item, Callee):
            attr.func.name = item.name
        elif isinstance(item, np.ndarray):
            set_tensor(attr.tensor, item)
        else:
            field = {Ref: "type", DType: "type", bool: "b", str: "s", float: "f"}.get(
                type(item), "i"
            )
            if field == "type":
                item = item.code if isinstance(item, Ref) else CODES[item]
            item = item.encode() if isinstance(item, str) else item
            getattr(attr.list, field).append(item) if is_list else setattr(attr, field, item)


class Writer:
    """Writes the nodes of a graph, or with `outer`, of one of its functions."""

    def __init__(self, reserved: Iterable[str] = (), outer: Writer | None = None) -> None:
        self.outer = outer
        self.nodes: list[Any] = []
        self.library: list[Any] = outer.library if outer else []
        self.shared_names: dict[Primitive, str] = outer.shared_names if outer else {}
        self.values: dict[Tensor, Value] = {}
        self.finished: dict[Operation, Any] = {}  # the node that a control input names
        self.effects: list[Any] = []  # the nodes that a function must run
        self.refusals: dict[Operation, str] = {}
        self._inputs: dict[int, tuple[list[Ref], list[Any]]] = {}  # by the node's identity
        self._names, self._label = NameTable(), "value"
        self._waits: list[Any] = []
        for name in reserved:
            self._names.take(name)

    def fresh(self, name: str) -> str:
        return self._names.take(self._names.propose(name))

    def constant(self, value: Any, dtype: DType = dtypes.int32) -> Ref:
        array = np.asarray(value, getattr(value, "dtype", dtype.numpy))
        return self("Const", dtype=dtypes.as_dtype(array.dtype), value=array)

    def node(self, kind: str, *operands: Any, **attrs: Any) -> Any:
        """An operand that is no `Ref` is a constant. The operands' types are filled in."""
        inputs = [x if isinstance(x, Ref) else self.constant(x) for x in operands]
        node = message("NodeDef")(name=self.fresh(f"{self._label}/{kind}"), op=kind)
        typed = dict(zip(SIGNATURES[kind].types, inputs, strict=False))
        for name, value in (typed | attrs).items():
            if name != "_":
                set_attr(node.attr[name], value)
        self.nodes.append(node)
        self._inputs[id(node)] = inputs, self._waits
        return node

    def __call__(self, kind: str, *operands: Any, to: DType | None = None, **attrs: Any) -> Ref:
        """A node's first result. Its dtype is `to`, the attribute `dtype`, or the first operand's."""
        node = self.node(kind, *operands, **attrs)
        return Ref(node, 0, to or attrs.get("dtype") or self._inputs[id(node)][0][0].dtype)

    def results(self, node: Any, op: Operation) -> list[Ref]:
        return [Ref(node, number, y.dtype) for number, y in enumerate(op.results)]

    def cast(self, x: Ref, dtype: DType) -> Ref:
        return x if x.dtype is dtype else self("Cast", x, to=dtype, DstT=dtype)

    def read(self, x: Value) -> Value:
        is_handle = isinstance(x, Ref) and x.is_handle
        return self("ReadVariableOp", x, dtype=x.dtype) if is_handle else x

    def write(self, order: Iterable[Operation], keeps_names: bool = False) -> None:
        """What cannot be written is noted in `refusals`, and what follows from it is skipped."""
        outer = self._label, self._waits
        for op in order:
            sources = [x for x in op.inputs if x not in self.values]
            if sources or not all(x in self.finished for x in op.control_inputs):
                if any(x.op in self.finished for x in sources):
                    self.refusals[op] = GRADIENT
                continue
            self._label = op.name
            self._waits = [*outer[1], *[self.finished[x] for x in op.control_inputs]]
            first = len(self.nodes)
            try:
                self._write(op, first, op.name if keeps_names else None)
            except NotImplementedError as error:
                del self.nodes[first:]
                self.refusals[op] = str(error)
        self._label, self._waits = outer

    def _write(self, op: Operation, first: int, name: str | None) -> None:
        kind, inputs = op.primitive.saved_name, [self.values[x] for x in op.inputs]
        if kind not in KEEPS_HANDLES:
            inputs = list(map(self.read, inputs))
        if kind in TRANSLATIONS:
            made = TRANSLATIONS[kind](self, op, *inputs)
        elif kind in REWRITES:
            made = self.rewritten(lambda *xs: REWRITES[kind](op.primitive, *xs), op.inputs, inputs)
        else:
            raise NotImplementedError(op.type)
        values: list[Value] = [made] if isinstance(made, Ref | dict) else []
        values = made if isinstance(made, list) else values
        results = list(itertools.takewhile(lambda x: isinstance(x, Ref), values))
        node = results[0].node if results else self.node("NoOp") if values else made
        is_own = any(node is x for x in self.nodes[first:]) and all(
            x.node is node and x.number == n for n, x in enumerate(results)
        )
        if results and not is_own:
            kind, types = ("IdentityN", {"T": results}) if results[1:] else ("Identity", {})
            node = self.node(kind, *results, **types)
            values[: len(results)] = [x.at(node, n) for n, x in enumerate(results)]
        node.name = name or node.name
        self.finished[op] = node
        self.values |= {
            y: x for y, x in zip(op.results, values, strict=False) if y not in self.values
        }

    def rewritten(
        self, build: Callable[..., Any], likes: Sequence[Tensor], inputs: Sequence[Ref]
    ) -> list[Ref]:
        """What `build` makes of ordinary ops, in a graph of their own."""
        with Graph().as_default() as graph:
            holders = [ops.placeholder(x.dtype, x.dims) for x in likes]
            with graph.name_scope(self._label):
                results = as_tuple(build(*holders))
        self.values.update(zip(holders, inputs, strict=True))
        self._write_whole(order_ops(results, set(holders)))
        return [self.values[y] for y in results]

    def _write_whole(self, order: Mapping[Operation, Any]) -> None:
        self.write(order)
        if problems := [self.refusals.pop(op) for op in order if op in self.refusals]:
            raise NotImplementedError("; ".join(dict.fromkeys(problems)))

    def inline(
        self, function: Function, arguments: Sequence[Value], effects: Sequence[Operation] = ()
    ) -> list[Value]:
        """Its outputs. What it must also run joins `effects`."""
        outer = self.values, self.finished
        self.values = dict(zip(function.inputs, arguments, strict=True))
        self.finished = dict.fromkeys([x.op for x in function.inputs], self.node("NoOp"))
        try:
            effects = [*function.control_outputs, *effects]
            self._write_whole(order_ops([*function.outputs, *effects], set(function.inputs)))
            if not all(y in self.values for y in function.outputs):
                raise NotImplementedError(GRADIENT)
            self.effects += [self.finished[op] for op in effects]
            return [self.read(self.values[y]) for y in function.outputs]
        finally:
            self.values, self.finished = outer

    def function(
        self,
        name: str,
        inputs: Sequence[Ref],
        build: Callable[[Writer, list[Ref]], Sequence[Value]],
    ) -> Callee:
        """`build` gets the function's writer and arguments, and returns its results."""
        if not all(isinstance(x, Ref) for x in inputs):
            raise NotImplementedError(GRADIENT)
        inner = Writer([f"arg{n}" for n in range(len(inputs))], self)
        arguments = [x.at(f"arg{n}") for n, x in enumerate(inputs)]
        results = list(build(inner, arguments))
        if not all(isinstance(y, Ref) for y in results):
            raise NotImplementedError(GRADIENT)
        results = [y if y.is_handle else inner("Identity", y) for y in results]
        proto = message("FunctionDef")(node_def=inner.linked())
        proto.signature.name, proto.signature.is_stateful = f"{name}_{len(self.library)}", True
        for x in arguments:
            proto.signature.input_arg.add(name=x.node, type=x.code)
        for number, y in enumerate(results):
            proto.signature.output_arg.add(name=f"result{number}", type=y.code)
            proto.ret[f"result{number}"] = inner.text(y)
        for effect in dict.fromkeys(node.name for node in inner.effects):
            proto.signature.control_output.append(effect)
            proto.control_ret[effect] = effect
        self.library.append(proto)
        return Callee(proto.signature.name)

    def text(self, x: Ref) -> str:
        """In a function, a result goes by the name that its op gives it."""
        if isinstance(x.node, str):
            return x.node
        if not self.outer:
            return f"{x.node.name}:{x.number}".removesuffix(":0")
        names = SIGNATURES[x.node.op].results
        return f"{x.node.name}:" + (
            f"{names[x.number]}:0" if names[1:] else f"{names[0]}:{x.number}"
        )

    def linked(self) -> list[Any]:
        """The nodes with their inputs, now that all have their last names."""
        for node in self.nodes:
            inputs, waits = self._inputs[id(node)]
            node.input[:] = [*map(self.text, inputs), *dict.fromkeys(f"^{x.name}" for x in waits)]
        return self.nodes

    def graph_def(self) -> Any:
        proto = message("GraphDef")(node=self.linked(), versions={"producer": PRODUCER})
        proto.library.function.extend(self.library)
        return proto
