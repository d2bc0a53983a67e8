"""The commands that take a model."""

from __future__ import annotations

import statistics
import time
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np

from .._io.atomic import replacing
from .._io.checkpoint import SUFFIX, file_of
from .._io.checkpoint_folders import checkpoint_exists, latest_checkpoint, tensorflow_tables
from .._models.description import DESCRIPTION
from .._models.formats import format_of, load_any
from .._models.model import Model
from .._models.saving import needed_ops, save
from .._src.engine.runtime.tiering import HOT_STREAK
from .._src.graph.drawing import graph_picture, parameters
from .._src.graph.tensor import Tensor
from .._src.shape import algebra
from .._src.shape.paths import AnyPath, as_path, spelled_out
from .._src.shape.spec import Array
from ..train import NewCheckpointReader

_LISTED = 12


def _checkpoint(path: AnyPath) -> str | None:
    """The prefix, if the path is a checkpoint's, or its folder's, and no model's."""
    if path.is_dir():
        is_model = format_of(path) != "headrace" or (path / DESCRIPTION).exists()
        return None if is_model else latest_checkpoint(path)
    prefix = str(path).removesuffix(".index")
    is_model = (
        str(path) == prefix
        and path.is_file()
        and file_of(path) != path
        and not tensorflow_tables(path)
    )
    return prefix if checkpoint_exists(prefix) and not is_model else None


def _load(model: str, trainable: bool = False) -> Model:
    """A checkpoint stands for the graph beside it."""
    if prefix := _checkpoint(path := as_path(model)):
        path = as_path(f"{prefix.removesuffix(SUFFIX)}.meta")
        if not path.is_file():
            raise ValueError(f"{model} has variables but no graph, as there is no {path}")
    return load_any(path, None, trainable)


def inspect(options: Namespace) -> None:
    if prefix := _checkpoint(as_path(options.model)):
        print(NewCheckpointReader(prefix).debug_string().decode(), end="")
        return
    model = _load(options.model)
    for key, signature in model.signatures.items():
        print(f"signature {key}")
        for role, side in zip(("input", "output"), signature, strict=True):
            for name, x in side.items():
                print(f"  {role:7}{name}: {x.spec if isinstance(x, Tensor) else 'an op'}")
    ops = model.graph.get_operations()
    used = needed_ops(model.signatures["serving_default"])
    print(
        f"{len(ops):,} ops and {len(model.graph.functions):,} functions; the outputs need {len(used):,} ops"
    )
    for kind, count in Counter(op.type for op in used).most_common():
        print(f"  {count:7,} {kind}")
    weights = sorted(filter(parameters, used), key=parameters, reverse=True)
    nbytes = sum(op.results[0].spec.nbytes for op in weights)
    print(
        f"{sum(map(parameters, weights)):,} parameters in {len(weights):,} tensors, {nbytes / 1e6:,.2f} MB"
    )
    for op in weights[:_LISTED]:
        print(f"  {parameters(op):13,} {op.name}: {op.results[0].spec}")
    if len(weights) > _LISTED:
        print(f"  and {len(weights) - _LISTED:,} that are no larger")


def _feeds(model: Model, options: Namespace) -> dict[Tensor, Array]:
    """Floats are random. Integers are 0, which is a valid index, and bools are true."""
    shapes = {
        name: tuple(1 if n is None else n for n in x.dims)
        for name, x in model.inputs.items()
        if x.dims is not None
    }
    for name, shape in options.shape:
        fitting = [
            key
            for key, x in model.inputs.items()
            if name in ("", key) and algebra.compatible(x.dims, shape)
        ]
        if not fitting:
            inputs = ", ".join(f"{key}: {x.spec}" for key, x in model.inputs.items())
            raise ValueError(
                f"{name}{algebra.show(shape)} fits none of the inputs, which are {inputs}"
            )
        shapes.update(dict.fromkeys(fitting, shape))
    random, feeds = np.random.default_rng(0), {}
    for name, x in model.inputs.items():
        if name not in shapes:
            raise ValueError(f"the rank of '{name}' is unknown; give it with --shape {name}=2x3")
        value = (
            random.random(shapes[name])
            if x.dtype.is_floating
            else np.full(shapes[name], x.dtype.is_bool)
        )
        feeds[x] = np.asarray(value, x.dtype.numpy)
    return feeds


def draw(options: Namespace) -> None:
    model = _load(options.model)
    if options.plan:
        session = model.session(device=options.device)
        picture = session.explain(model.outputs, _feeds(model, options))._picture()
    else:
        ops = {x.op for x in model.inputs.values()}.union(
            needed_ops(model.signatures["serving_default"])
        )
        picture = graph_picture(sorted(ops, key=lambda op: op.id), model.outputs, options.depth)
    text = picture.svg()
    if options.output == "-":
        print(text, end="")
        return
    path = as_path(
        options.output
        or f"{Path(spelled_out(options.model)).absolute().stem}{'-plan' * options.plan}.svg"
    )
    if path.suffix.lower() != ".svg":
        raise ValueError(f"the picture is an SVG, so its name must end in .svg, not {path}")
    if isinstance(path, Path) and not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent}")
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
    print(f"wrote {path}")


def bench(options: Namespace) -> None:
    model = _load(options.model)
    feeds, session, times = _feeds(model, options), model.session(device=options.device), []
    warm_up = HOT_STREAK + 1
    for _ in range(warm_up + options.runs):
        start = time.perf_counter()
        session.run(model.outputs, feeds)
        times.append(time.perf_counter() - start)
    print(
        ", ".join(
            f"{name}: {x.dtype}{algebra.show(feeds[x].shape)}" for name, x in model.inputs.items()
        )
    )
    print(str(session.explain(model.outputs, feeds)).partition("\n")[0])
    print(f"the first {warm_up} runs, with compiling: {sum(times[:warm_up]):,.2f} s")
    median, best = statistics.median(times[warm_up:]), min(times[warm_up:])
    print(f"{options.runs} runs: median {median * 1e3:,.3f} ms, best {best * 1e3:,.3f} ms")
    if options.profile:
        print(session.profile(model.outputs, feeds))


def convert(options: Namespace) -> None:
    source, target = as_path(options.model), as_path(options.target)
    if source.resolve() == target.resolve():
        raise ValueError("the target is the model itself")
    model = _load(options.model, options.trainable)
    with model.session(device="cpu", compile="never") as session:
        if target.suffix.lower() == ".onnx":
            from .. import onnx

            tensors = {name: y for name, y in model.outputs.items() if isinstance(y, Tensor)}
            onnx.export(str(target), model.inputs, tensors or model.outputs, session)
            for name in model.outputs.keys() - tensors.keys():
                print(f"left out the output '{name}', which is an op")
        else:
            save(str(target), model.inputs, model.outputs, session, signatures=model.signatures)
    print(f"wrote {target}")
