"""The text of `model.json`, its checksum, and the limits that both its writer and its reader keep."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from .model import DEEPEST_NESTING, MOST_OPS

FORMAT, VERSION, DESCRIPTION = "headrace model", 1, "model.json"
WEIGHTS = re.compile(r"weights-[0-9a-f]{8}\.safetensors")
MOST_BYTES = 256 << 20  # of JSON


def entry(table: Sequence[Any], index: Any, what: str) -> Any:
    if type(index) is not int or not 0 <= index < len(table):
        raise ValueError(f"the {what} index {index!r} is out of range")
    return table[index]


def check_size(description: Mapping[str, Any]) -> None:
    """A few functions that each call the last twice would otherwise take for ever."""
    bodies: list[tuple[int, int]] = []  # the ops of each with its calls written out, and its depth
    for records in (*description["bodies"], description["ops"]):
        size, depth = len(records), 0
        for value in [x for record in records for x in record.get("attrs", {}).values()]:
            if isinstance(value, dict) and "function" in value:
                number = entry(description["functions"], value["function"], "function")["body"]
                inner = entry(bodies, number, "body")
                size, depth = size + inner[0], max(depth, inner[1] + 1)
        if size > MOST_OPS or depth > DEEPEST_NESTING:
            raise ValueError(
                f"the model is past the limit of {MOST_OPS:,} ops nested {DEEPEST_NESTING} deep"
            )
        bodies.append((size, depth))


def _text(value: Any, indent: str = "") -> str:
    """JSON with a line for each op, so that it can be read and compared."""
    inner = indent + " "
    if isinstance(value, dict) and not indent:
        lines, ends = [f'"{key}": {_text(item, inner)}' for key, item in value.items()], "{}"
    elif isinstance(value, list) and value and isinstance(value[0], dict | list):
        lines, ends = [_text(item, inner) for item in value], "[]"
    else:
        return json.dumps(value)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


def _number(text: str) -> float:
    """Some editors write 1.0 as 1."""
    return int(value) if (value := float(text)).is_integer() and repr(value) != "-0.0" else value


def checksum(text: str | bytes) -> int:
    """Of what the JSON says apart from its `checksum`, however it is laid out or encoded."""
    content = json.loads(text, parse_float=_number)
    content.pop("checksum", None)
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def text_of(description: Mapping[str, Any]) -> bytes:
    text = _text({"checksum": checksum(json.dumps(description)), **description}) + "\n"
    if len(text) > MOST_BYTES:
        raise ValueError(f"its description is past the limit of {MOST_BYTES >> 20} MiB")
    return text.encode()
