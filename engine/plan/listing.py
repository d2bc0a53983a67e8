"""Programs and their instructions as text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...graph.primitive import Primitive
from ...graph.tensor import Tensor
from ...shape.spec import Spec
from .control_flow import ControlFlow
from .program import Instruction, Program

_SHOWN_ELEMENTS = 8


def indented(lines: Iterable[str]) -> list[str]:
    return ["  " + line for line in lines]


def _attribute(value: Any) -> str:
    if isinstance(value, Primitive):
        return _primitive(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, str):
        return repr(value)
    return value.name if isinstance(value, Tensor) else str(getattr(value, "__name__", value))


def _primitive(primitive: Primitive) -> str:
    """Attributes that are off or empty are left out."""
    shown = [
        f"{name}={_attribute(value)}"
        for name, value in primitive.attrs().items()
        if name != "bodies" and _attribute(value) not in ("None", "False", "[]", "''")
    ]
    return f"{primitive.type}{{{', '.join(shown)}}}" if shown else primitive.type


def value_text(number: int, spec: Spec) -> str:
    """A small constant is shown in place of its number."""
    known = spec.constant
    if known is None or known.size > _SHOWN_ELEMENTS:
        return f"%{number}"
    return f"[{', '.join(map(str, known.flat))}]" if known.ndim else str(known[()])


def instruction_lines(
    instructions: Sequence[Instruction], outputs: Sequence[int], spec_of: Callable[[int], Spec]
) -> list[str]:
    def listed(values: Sequence[int]) -> str:
        return ", ".join(value_text(value, spec_of(value)) for value in values)

    lines = []
    for primitive, inputs, results, op, _ in instructions:
        targets = ", ".join(f"%{y}: {spec_of(y)}" for y in results)
        call = f"{_primitive(primitive)}({listed(inputs)})  # {op.name}"
        lines.append(f"{targets} = {call}" if targets else call)
        for body in primitive.bodies if isinstance(primitive, ControlFlow) else ():
            lines += indented(["body:", *indented(body_lines(body))])
    return [*lines, f"return {listed(outputs)}".rstrip()]


def body_lines(body: Any) -> list[str]:
    """Of a program, or of one of the compiler's regions."""
    if isinstance(body, Program):
        return program_lines(body)
    head = [f"input %{x}: {body.spec(x)}" for x in body.inputs]
    return head + instruction_lines(body.instructions, body.outputs, body.spec)


def program_lines(program: Program) -> list[str]:
    infos = program.tensors
    used = {*program.outputs, *[x for step in program.instructions for x in step.inputs]}
    lines = [f"input %{x}: {infos[x].spec}  # {infos[x].name}" for x in program.inputs]
    lines += [f"variable %{x}: {cell.spec}  # {cell}" for x, cell in program.cells.items()]
    lines += [
        f"constant %{x}: {infos[x].spec}  # {infos[x].name}"
        for x in sorted(used)
        if infos[x].is_constant and value_text(x, infos[x].spec) == f"%{x}"
    ]
    return lines + instruction_lines(program.instructions, program.outputs, lambda x: infos[x].spec)
