"""From a program's nodes to ordinary ops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._importing.building import valid_name
from .._importing.refusals import MALFORMED, REFUSED, Refusals, invalid, unsupported
from .._importing.sizes import scalar
from .._src.function.branch import cond
from .._src.graph import ops
from .._src.graph.operation import Operation
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.dtypes import DType
from .._src.shape.errors import UnimplementedError
from ._aliases import Cell, View, flat, shares_memory
from ._operators import VIEWS, converter_of, is_in_place
from ._operators.common import Call, as_type
from ._operators.views import untracked
from ._program import Body, Meta, Name, Node

_signature = functools.cache(inspect.signature)
# These change no value, but for `dtype`, which the description of the result repeats.
_PLACEMENT = ("device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory")
# These change how one tensor sees its memory, and no values.
_VIEWING_IN_PLACE = (
    "as_strided_",
    "detach_",
    "squeeze_",
    "swapaxes_",
    "swapdims_",
    "t_",
    "transpose_",
    "unsqueeze_",
)
_WITH_BODIES = tuple(
    f"higher_order.{op}" for op in ("cond", "wrap_with_autocast", "wrap_with_set_grad_enabled")
)


def _label(node: Node) -> str:
    return f"aten.{node.op}.{node.overload}" if node.overload else node.op


def unsupported_ops(body: Body) -> list[str]:
    return [_label(x) for x in body.walk() if x.op not in _WITH_BODIES and not converter_of(x)]


def _cell(argument: Any, cells: Mapping[str, Cell]) -> Cell:
    if not isinstance(argument, Name):
        return Cell(_value(argument, cells))
    if argument.text not in cells:
        raise ValueError(f"'{argument.text}' is used before it is made")
    return cells[argument.text]


def _value(argument: Any, cells: Mapping[str, Cell]) -> Any:
    if isinstance(argument, list):
        return [_value(item, cells) for item in argument]
    return _cell(argument, cells).read() if isinstance(argument, Name) else argument


def _as_declared(y: Any, meta: Meta | None) -> Any:
    """With the dtype that PyTorch gave it, and any sizes that only PyTorch knew."""
    y = y() if callable(y) else y
    if meta is None:
        return y
    assert meta.dtype
    y = as_type(y, meta.dtype)
    is_known = y.dims is not None and len(y.dims) == len(meta.dims)
    if is_known and all(n in (None, own) for n, own in zip(meta.dims, y.dims, strict=True)):
        return y
    return ops.ensure_shape(y, meta.dims)


class Translator:
    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals
        self.checks: list[Operation] = []  # which the outputs must wait for

    def body(self, body: Body, inputs: Sequence[Cell], has_gradient: bool = True) -> list[Cell]:
        pairs = zip(body.inputs, inputs, strict=True)
        cells = {name.text: cell for name, cell in pairs if isinstance(name, Name)}
        used = [x for node in body.nodes for x in flat([*node.arguments, *node.keywords.values()])]
        wanted = {x for x in (*used, *body.outputs) if isinstance(x, Name)}
        for node in body.nodes:
            outputs = flat(node.outputs)
            try:
                with name_scope(valid_name(node.name)):
                    results = self._node(node, body, cells, wanted, has_gradient)
            except UnimplementedError as error:
                self._refusals.note(error, _label(node))
                results = [Cell(REFUSED)] * len(outputs)
            except MALFORMED as error:
                raise invalid(f"the {_label(node)} node '{node.name}'", error) from None
            for name, cell in zip(outputs, results, strict=False):
                if isinstance(name, Name):
                    cells[name.text] = cell
        return [_cell(y, cells) for y in body.outputs]

    def _node(
        self, node: Node, body: Body, cells: dict[str, Cell], wanted: set[Name], has_gradient: bool
    ) -> list[Cell]:
        outputs = flat(node.outputs)
        metas = [body.metas.get(y.text) if isinstance(y, Name) else None for y in outputs]
        operands = [_cell(x, cells) for x in node.arguments]
        arguments = [cell.read() for cell in operands]
        keywords = {k: _value(x, cells) for k, x in node.keywords.items() if k not in _PLACEMENT}
        out = _cell(node.keywords["out"], cells) if keywords.pop("out", None) is not None else None
        if any(x is REFUSED for x in flat([*arguments, *keywords.values()])):
            unsupported("")
        if node.op in _WITH_BODIES:
            return self._with_body(node.op, operands, has_gradient)
        if not (convert := converter_of(node)):
            unsupported("")
        if any(meta and meta.dtype is None for meta in metas):
            unsupported("complex, sparse or 8-bit float tensors")
        first = node.arguments[0] if node.arguments else None
        source = body.metas.get(first.text) if isinstance(first, Name) else None
        call = Call(
            metas[0] if metas else None,
            source,
            len(outputs),
            lambda position, value: operands[position].write(ops.stop_gradient(value)),
            self.checks.append,
        )
        try:
            _signature(convert).bind(call, *arguments, **keywords)
        except TypeError:
            unsupported("these arguments")

        def results_for(first: list[Any], dtype: DType | None = None) -> list[Any]:
            found = convert(call, *first, *arguments[1:], **keywords)
            found = list(found) if isinstance(found, list | tuple) else [found]
            results: list[Any] = []
            for n, (name, meta) in enumerate(zip(outputs, metas, strict=True)):
                if n and not (isinstance(name, Name) and name in wanted):
                    results.append(None)
                elif n >= len(found):
                    unsupported(f"more than {len(found)} results")
                else:
                    y = _as_declared(
                        found[n], meta._replace(dtype=dtype) if meta and dtype else meta
                    )
                    results.append(y if has_gradient or meta is None else ops.stop_gradient(y))
            return results

        results = results_for(arguments[:1])
        is_view = node.op in VIEWS and results
        if is_view and source and call.result and shares_memory(node, source, call.result):
            return [
                View(y, operands[0], _picking(results_for, n), VIEWS[node.op])
                for n, y in enumerate(results)
            ]
        if out:
            out.write(results[0])
            return [out]
        if is_in_place(node):
            if node.op in _VIEWING_IN_PLACE:
                return [
                    View(results[0], operands[0], _picking(results_for, 0), VIEWS[node.op[:-1]])
                ]
            operands[0].write(results[0] if has_gradient else untracked(arguments[0], results[0]))
            return operands[:1]
        return [Cell(y) for y in results]

    def _with_body(self, op: str, operands: list[Cell], has_gradient: bool) -> list[Cell]:
        values = [cell.read() for cell in operands]
        if op.endswith("set_grad_enabled"):
            return self.body(values[1], operands[2:], bool(values[0]))
        if op.endswith("autocast"):
            if values[2]:
                unsupported("autocast enabled")
            return self.body(values[4], operands[5:], has_gradient)
        predicate, if_true, if_false, inputs = values

        def branch(body: Body) -> list[Tensor]:
            inner = Translator(self._refusals)
            results = [y.read() for y in inner.body(body, [Cell(x) for x in inputs], has_gradient)]
            if any(y is REFUSED for y in results):
                unsupported("")
            with ops.graph_of([]).control_dependencies(inner.checks):
                return [ops.identity(y) for y in results]

        flag = scalar(as_type(predicate, dtypes.bool_))
        return [
            Cell(y) for y in cond(flag, lambda: branch(if_true), lambda: branch(if_false), True)
        ]


def _picking(results_for: Callable[..., list[Any]], n: int) -> Callable[[Tensor], Tensor]:
    """The same view of another tensor, of any dtype."""
    return lambda base: results_for([base], base.dtype)[n]
