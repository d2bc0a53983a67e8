"""Writes programs and PyTorch's answers. It runs in the peers' environment.

`python -m tests.torch_files.write` rewrites the stored ones. With `FOLDER [CASE...]` it writes every
case there, also in core ATen, and `--full` takes the benchmark's models.
"""

import argparse
import copy
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from torch import nn
from torch.utils._pytree import tree_leaves

from bench.torch_models import MODELS

from .answers import DECAY, EPSILON, RATE, STEPS, STORED, objective
from .modules import CASES, Of, weight

KEPT = "resnet bert llama mobilenet encoder recurrent in_place promotion activations arrays"
KEPT += " reductions images norms losses branches tied untracked helpers resnet-core in_place-core"
STATIC = ("recurrent", "swin", "helpers")  # PyTorch fixes their batch size
NO_CORE = (
    "gpt2",
    "untracked",
)  # `run_decompositions` fails on one, and forgets the other's no_grad


def save(program, path):
    """Without stack traces or example inputs, and compressed."""

    def lean(fields):
        return fields | {"metadata": {}} if "metadata" in fields else fields

    torch.export.save(program, whole := io.BytesIO())
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("model.json"):
                data = json.dumps(json.loads(data, object_hook=lean))
            if "sample_inputs" not in name and "serialization_id" not in name:
                target.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def pack(arrays, path):
    """An entry for each array would take more room than its values."""
    layout = {name: (x.dtype.name, x.shape) for name, x in arrays.items()}
    data = np.frombuffer(b"".join(x.tobytes() for x in arrays.values()), np.uint8)
    np.savez_compressed(path, layout=json.dumps(layout).encode(), data=data)


def answers(module, inputs, is_dynamic):
    """Training is on a smaller batch than the program was exported with, if it allows one."""
    inputs = [x[:-1] for x in inputs] if is_dynamic else inputs
    optimizer = torch.optim.AdamW(module.parameters(), RATE, eps=EPSILON, weight_decay=DECAY)
    found, losses = {f"input/{n}": x for n, x in enumerate(inputs)}, []
    for step in range(STEPS):
        outputs = tree_leaves(module(*inputs))
        loss = objective(
            [y.flatten() for y in outputs if y.dtype == torch.get_default_dtype()], torch
        )
        optimizer.zero_grad()
        loss.backward()
        if not step:
            found |= {f"output/{n}": y.clone() for n, y in enumerate(outputs)}
            slopes = {name: x.grad for name, x in module.named_parameters() if x.grad is not None}
            found |= {f"gradient/{name}": x.clone() for name, x in slopes.items()}
        optimizer.step()
        losses.append(loss.item())
    found |= {f"state/{name}": x for name, x in module.state_dict().items()}
    return {"losses": np.array(losses)} | {name: x.detach().numpy() for name, x in found.items()}


def write(name, folder, cases):
    case, _, core = name.partition("-")
    torch.manual_seed(0)
    module, inputs = cases[case]()
    is_dynamic = case not in STATIC
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(inputs) if is_dynamic else None
    program = torch.export.export(copy.deepcopy(module), inputs, dynamic_shapes=shapes)
    save(program.run_decompositions() if core else program, folder / f"{name}.pt2")
    pack(answers(module, inputs, is_dynamic), folder / f"{name}.npz")


def write_unanswered(folder):
    """Programs whose tests need no values from PyTorch."""

    def dropping(m, x):
        heads = x[:, None, :, None].expand(-1, -1, -1, 2)
        attend = nn.functional.scaled_dot_product_attention
        return (
            m.plain(x * m.w),
            m.maps(heads.transpose(1, 2)),
            attend(heads, heads, heads, None, 0.5),
        )

    def refused(m, x):
        return torch.linalg.det(x).relu() + torch.special.i1(x), torch.cummax(x, 0)[0]

    modules = {
        "dropout": Of(dropping, plain=nn.Dropout(0.25), maps=nn.Dropout2d(0.5), w=weight(8)),
        "refused": Of(refused),
        "bounded": Of(lambda m, x: x * m.w, w=weight(8)),
    }
    for name, module in modules.items():
        batch = torch.export.Dim("batch", min=4, max=9) if name == "bounded" else None
        shapes = [{0: batch or torch.export.Dim.AUTO}]
        program = torch.export.export(module, (torch.ones(8, 8),), dynamic_shapes=shapes)
        save(program, folder / f"{name}.pt2")


def write_onnx(folder):
    """By both exporters: two equal layers, and a batch norm after a convolution."""
    same = nn.Linear(4, 4)
    body = nn.Sequential(
        nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), same, nn.ReLU(), copy.deepcopy(same)
    )
    module = Of(lambda m, x: m.head(m.body(x)), body=body, head=nn.Linear(4, 3)).eval()
    for name, is_default in (("default", True), ("older", False)):
        path = folder / f"{name}.onnx"
        torch.onnx.export(
            module, (torch.ones(3, 2, 4),), path, dynamo=is_default, external_data=False
        )
        model = onnx.load(path)
        for node in model.graph.node:
            kept = [x for x in node.metadata_props if "stack_trace" not in x.key]
            del node.metadata_props[:]
            node.metadata_props.extend(kept)
        onnx.save(model, path)


def write_schedules(folder):
    schedulers = torch.optim.lr_scheduler

    def sequential(x):
        parts = [
            schedulers.LinearLR(x, 0.25, total_iters=4),
            schedulers.CosineAnnealingLR(x, 8, 0.01),
        ]
        return schedulers.SequentialLR(x, parts, [4])

    makers = {
        "linear": lambda x: transformers.get_linear_schedule_with_warmup(x, 4, 12),
        "cosine": lambda x: transformers.get_cosine_schedule_with_warmup(x, 4, 12),
        "constant": lambda x: transformers.get_constant_schedule_with_warmup(x, 4),
        "sequential": sequential,
    }
    rates = {name: [] for name in makers}
    for name, make in makers.items():
        scheduler = make(optimizer := torch.optim.SGD([weight(1)], 0.1))
        for _ in range(13):
            rates[name] += scheduler.get_last_lr()
            optimizer.step()
            scheduler.step()
    (folder / "schedules.json").write_text(json.dumps(rates) + "\n")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    torch.set_default_dtype(getattr(torch, options.dtype))
    if options.folder is None:
        write_unanswered(STORED)
        write_schedules(STORED)
        write_onnx(STORED)
    every = [*CASES, *[f"{name}-core" for name in CASES if name not in NO_CORE]]
    every = every if options.folder else KEPT.split()
    for name in options.cases or every:
        write(name, options.folder or STORED, MODELS if options.full else CASES)


if __name__ == "__main__":
    main()
