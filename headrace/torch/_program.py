"""An exported program as plain data, from its JSON.

Expressions for sizes, and guards, are never evaluated: the graph's own nodes compute every size.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._importing.refusals import check_count, check_depth
from .._src.shape import dtypes
from .._src.shape.dtypes import DType

_DTYPES = {
    1: dtypes.uint8, 2: dtypes.int8, 3: dtypes.int16, 4: dtypes.int32, 5: dtypes.int64,
    6: dtypes.float16, 7: dtypes.float32, 8: dtypes.float64, 12: dtypes.bool_, 13: dtypes.bfloat16,
    28: dtypes.uint16, 34: dtypes.uint32, 35: dtypes.uint64,
}  # fmt: skip
_STRIDED, _KEYWORD, _MOST_AXES = 7, 2, 32
_SYMBOL = re.compile(r"Symbol\('(\w+)'[\w=, ]*\)")
_LITERALS = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}
_WRAPPERS = ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor")


@dataclasses.dataclass(frozen=True)
class Name:
    """An argument that is another node's result."""

    text: str


class Meta(NamedTuple):
    """What PyTorch knew of a tensor. `example` and `strides` are those of the example inputs."""

    dtype: DType | None  # None if headrace has no such tensors
    dims: tuple[int | None, ...]
    symbols: tuple[str | None, ...]
    example: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Node(NamedTuple):
    op: str  # such as "add_" for ATen's, and with its namespace for others
    overload: str
    name: str
    arguments: list[Any]
    keywords: dict[str, Any]
    outputs: list[Any]


@dataclasses.dataclass(frozen=True)
class Body:
    inputs: list[Any]
    nodes: list[Node]
    outputs: list[Any]
    metas: dict[str, Meta]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for argument in node.arguments:
                if isinstance(argument, Body):
                    yield from argument.walk()


class Port(NamedTuple):
    """An input or an output of the program."""

    kind: str
    value: Any
    target: str = ""  # the name of the parameter, buffer or constant
    is_saved: bool = False  # in a `state_dict`


class Program(NamedTuple):
    body: Body
    inputs: list[Port]
    outputs: list[Port]
    output_names: list[str]  # of the user's outputs
    ranges: dict[str, tuple[int | None, int | None]]


def _int(value: Any) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise ValueError(f"{value!r:.40} is not a 64-bit integer")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.40} is not a name")
    return value


def _example(size: Any) -> int:
    """2 stands for a size that depends on data."""
    return _int((size if "as_int" in size else size["as_expr"]["hint"] or {}).get("as_int", 2))


def _symbol(size: Any) -> str | None:
    match = "as_expr" in size and _SYMBOL.fullmatch(size["as_expr"]["expr_str"])
    return match[1] if match else None


def meta_of(description: Any) -> Meta:
    sizes, strides = description["sizes"], description["strides"]
    if len(sizes) > _MOST_AXES:
        raise ValueError(f"a tensor is past the limit of {_MOST_AXES} axes")
    return Meta(
        _DTYPES.get(description["dtype"]) if description["layout"] == _STRIDED else None,
        tuple(_int(size["as_int"]) if "as_int" in size else None for size in sizes),
        tuple(map(_symbol, sizes)),
        tuple(map(_example, sizes)),
        tuple(map(_example, strides)),
        _example(description["storage_offset"]),
    )


def _argument(union: Any, depth: int) -> Any:
    ((kind, value),) = union.items()
    if kind in _LITERALS:
        return _int(value) if kind == "as_int" else _LITERALS[kind](value)
    if kind in _WRAPPERS:
        return _argument(value, depth)
    match kind:
        case "as_none":
            return None
        case "as_tensor":
            return Name(_text(value["name"]))
        case "as_name":
            return Name(_text(value))
        case "as_graph":
            return _body(value["graph"], depth + 1)
    if kind[:-1] in (*_LITERALS, *_WRAPPERS, "as_tensor"):
        return [_argument({kind[:-1]: item}, depth) for item in value]
    # Dtypes are also in the results' descriptions, and devices and layouts change no value.
    return kind


def _node(description: Any, depth: int) -> Node:
    op, overload = _text(description["target"]).removeprefix("torch.ops."), ""
    if op.startswith("aten."):
        op, _, overload = op.removeprefix("aten.").partition(".")
    arguments, keywords = [], {}
    for given in description["inputs"]:
        if given["kind"] == _KEYWORD:
            keywords[_text(given["name"])] = _argument(given["arg"], depth)
        else:
            arguments.append(_argument(given["arg"], depth))
    outputs = [_argument(x, depth) for x in description["outputs"]]
    return Node(op, overload, _text(description.get("name") or op), arguments, keywords, outputs)


def _body(graph: Any, depth: int) -> Body:
    check_depth(depth)
    check_count(len(graph["nodes"]))
    return Body(
        [_argument(x, depth) for x in graph["inputs"]],
        [_node(x, depth) for x in graph["nodes"]],
        [_argument(x, depth) for x in graph["outputs"]],
        {name: meta_of(x) for name, x in graph["tensor_values"].items()},
    )


def _ports(specs: Sequence[Any], values: Sequence[Any]) -> list[Port]:
    ports = []
    for spec, value in zip(specs, values, strict=True):
        ((kind, fields),) = spec.items()
        target = next((_text(x) for key, x in fields.items() if key.endswith("_name")), "")
        ports.append(
            Port(kind, value, target, kind == "parameter" or bool(fields.get("persistent")))
        )
    return ports


def _paths(tree: Any) -> list[list[str]]:
    """The keys that lead to each leaf of what `forward` returns."""
    if tree["type"] is None:
        return [[]]
    children, context = tree["children_spec"], tree["context"]
    keys = json.loads(context) if isinstance(context, str) and context[:1] == "[" else None
    if keys is None or len(keys) != len(children):
        keys = range(len(children))
    return [[str(key), *path] for key, x in zip(keys, children, strict=True) for path in _paths(x)]


def _output_names(module: Any, count: int) -> list[str]:
    tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]
    names = [
        "_".join(path if path and not path[0].isdigit() else ["output", *path])
        for path in _paths(tree)
    ]
    return (
        names if len(set(names)) == len(names) == count else [f"output_{n}" for n in range(count)]
    )


def program_of(description: Any) -> Program:
    module = description["graph_module"]
    body, signature = _body(module["graph"], 0), module["signature"]
    check_count(sum(1 for _ in body.walk()))
    outputs = _ports(signature["output_specs"], body.outputs)
    ranges = {
        symbol: (x["min_val"] and _int(x["min_val"]), x["max_val"] and _int(x["max_val"]))
        for symbol, x in description["range_constraints"].items()
    }
    names = _output_names(module, sum(port.kind == "user_output" for port in outputs))
    return Program(body, _ports(signature["input_specs"], body.inputs), outputs, names, ranges)
