"""What PyTorch's two exporters did to a module's weights, as far as the file shows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping

import onnx

from .._importing.building import Trainable

_ANONYMOUS = re.compile(r"(onnx::[A-Za-z]+|val)_\d+")
_PARAMETER = re.compile(r"^\w+: PARAMETER target='([^'\n]*)'", re.MULTILINE)
_ROLES = {
    (op, position): role
    for op in ("MatMul", "Gemm", "Conv", "ConvTranspose")
    for position, role in ((1, "weight"), (2, "bias"))
}


def _note(item: onnx.GraphProto | onnx.NodeProto, key: str) -> str:
    """protobuf gives bytes for damaged text, so names and notes go through `str`."""
    return next((str(x.value) for x in item.metadata_props if x.key == key), "")


def _parameters(graph: onnx.GraphProto) -> list[str]:
    """Only the default exporter lists them."""
    return _PARAMETER.findall(_note(graph, "pkg.torch.export.ExportedProgram.graph_signature"))


def _module_of(node: onnx.NodeProto) -> str:
    if scopes := re.findall(r"'([^']*)'", _note(node, "pkg.torch.onnx.name_scopes")):
        return str(scopes[-2]) if scopes[1:] else ""
    # The older exporter has "/body/body.0/MatMul" for the module "body.0".
    parts = str(node.name).split("/")[1:-1] if str(node.name).startswith("/") else []
    following = [*parts[1:], ""]
    return ".".join(a for a, b in zip(parts, following, strict=False) if not b.startswith(f"{a}."))


def module_names(graph: onnx.GraphProto) -> dict[str, str]:
    """For weights that an exporter named by a number, a name from the module that uses them."""
    taken, names = {x.name for x in graph.initializer}, dict[str, str]()
    anonymous = {name for name in taken if _ANONYMOUS.fullmatch(str(name))}
    lost: dict[tuple[str, bool], list[str]] = {}
    for name in reversed(_parameters(graph)):
        if name not in taken:
            lost.setdefault((name.rpartition(".")[0], name.endswith("bias")), []).append(name)
    repeats = Counter[str]()
    for node in graph.node:
        for position, old in enumerate(node.input):
            role = _ROLES.get((node.op_type, position))
            if not role or old not in anonymous or old in names:
                continue
            module = _module_of(node)
            if own := lost.get((module, role == "bias")):
                new = stem = own.pop()
            elif module:
                new = stem = f"{module}.{role}"
            else:
                continue
            while new in taken:
                repeats[stem] += 1
                new = f"{stem}_{repeats[stem]}"
            taken.add(names.setdefault(old, new))
    return names


def by_either_name(trainable: Trainable, names: Mapping[str, str]) -> Trainable:
    """`trainable` in terms of the file's names, whichever of the two it goes by."""
    if isinstance(trainable, bool):
        return trainable
    if not callable(trainable):
        old = {new: old for old, new in names.items()}
        return [old.get(x, x) for x in ([trainable] if isinstance(trainable, str) else trainable)]
    picks: Callable[[str], bool] = trainable

    def picks_either(name: str) -> bool:
        answer = bool(picks(name))
        if name not in names:
            return answer
        try:  # a function that tells the file's name from a meaningless one goes by the file's
            return answer if answer != bool(picks("_")) else bool(picks(names[name]))
        except (LookupError, ValueError):  # as does one that knows no others
            return answer

    return picks_either


def _some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + (", ..." if names[3:] else "")


def doubts(
    model: onnx.ModelProto, trained: Collection[object], names: Mapping[str, str]
) -> list[str]:
    """Why training these initializers may differ from training the module."""
    graph, found = model.graph, []
    if copies := [x for x in graph.node if x.op_type == "Identity" and x.input[0] in trained]:
        found.append(
            f"{len(copies)} of the model's weights are copies of others, and will be trained as one "
            f"with them: '{copies[0].output[0]}' is '{copies[0].input[0]}'. If they are only equal, "
            "make them differ before exporting"
        )
    if not trained or model.producer_name != "pytorch":
        return found
    parameters, present = (
        _parameters(graph),
        {x.name for x in graph.initializer}.union(names.values()),
    )
    if lost := [name for name in parameters if name not in present]:
        found.append(
            f"{len(lost)} of the module's {len(parameters)} parameters are not in the file, so were "
            f"tied, merged with equal ones or folded into others: {_some(lost)}"
        )
    extra = [x for x in map(str, trained) if _ANONYMOUS.fullmatch(x) and x not in names]
    if parameters and extra:
        found.append(f"these will be trained, but may be constants of the module: {_some(extra)}")
    uses = Counter(x for node in graph.node if node.op_type != "Shape" for x in set(node.input))
    if not (parameters or copies) and (shared := [x for x in uses if x in trained and uses[x] > 1]):
        found.append(f"weights that several ops use may have been merged as equal: {_some(shared)}")
    convolutions = [x for x in graph.node if x.op_type in ("Conv", "ConvTranspose")]
    if folded := [x.name for x in convolutions if _ANONYMOUS.fullmatch(str(x.input[1]))]:
        found.append(f"batch normalisation may have been folded into {_some(folded)}")
    if fixed := [x.name for x in graph.node if x.op_type == "BatchNormalization"]:
        found.append(f"the running statistics of {_some(fixed)} are constants")
    return [*found, "headrace.torch.load keeps a module's weights as they are"] if found else []
