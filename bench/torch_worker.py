"""A training step of `torch_models`: `python -m bench.torch_worker FRAMEWORK CASE FOLDER`.

It replies with its first five losses, and then to each line with a time. "eager" also leaves in the
folder the program and the batch that "headrace" trains on.
"""

import json
import sys
from pathlib import Path

import numpy as np

from .loop_worker import median_seconds

RATE = 1e-4


def pytorch(case, folder, is_compiled):
    import torch

    from .torch_models import MODELS

    torch.manual_seed(0)
    module, batch = MODELS[case]()
    if not is_compiled:
        torch.export.save(torch.export.export(module, batch), folder / "model.pt2")
        np.savez(folder / "batch.npz", *[x.numpy() for x in batch])
    if case == "resnet":  # PyTorch's faster layout for convolutions
        module = module.to(memory_format=torch.channels_last)
        batch = batch[0].to(memory_format=torch.channels_last), batch[1]
    optimizer = torch.optim.AdamW(module.parameters(), RATE, fused=True)
    forward = torch.compile(module) if is_compiled else module

    def step():
        optimizer.zero_grad()
        loss = forward(*batch)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def headrace(folder):
    import headrace as hr

    model = hr.torch.load(folder / "model.pt2", trainable=True)
    loss = model.outputs["output"]
    train = hr.train.TorchAdamWOptimizer(RATE).minimize(loss)
    with np.load(folder / "batch.npz") as batch:
        feeds = dict(zip(model.inputs.values(), batch.values(), strict=True))
    session = hr.Session(device="cpu", compile="always")
    session.run(hr.global_variables_initializer())
    return lambda: float(session.run([loss, train], feeds)[0])


def main(framework, case, folder):
    if framework == "headrace":
        step = headrace(Path(folder))
    else:
        step = pytorch(case, Path(folder), {"eager": False, "torch.compile": True}[framework])
    print(json.dumps([step() for _ in range(5)]), flush=True)
    for _ in sys.stdin:
        print(json.dumps(median_seconds(step)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
