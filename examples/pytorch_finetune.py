"""Fine-tunes a PyTorch model in headrace, and hands the weights back. It needs PyTorch.

The model learns in PyTorch to tell which way stripes run. Then the stripes become finer and fainter,
and the classes change places.
"""

import numpy as np
import torch
from torch import nn

import headrace as hr

STEPS, BATCH = 200, 32
random = np.random.default_rng(0)


def stripes(count, frequency, contrast, turn):
    labels = random.integers(4, size=count)
    angles = ((labels + turn) * np.pi / 4)[:, None, None, None]
    rows, columns = np.mgrid[:16, :16]
    phases = frequency * (rows * np.cos(angles) + columns * np.sin(angles))
    waves = np.sin(phases + random.uniform(0, 2 * np.pi, angles.shape))
    return np.float32(contrast * waves + random.normal(size=waves.shape)), labels


def old_task(count):
    return stripes(count, 0.8, 1.5, 0)


def new_task(count):
    return stripes(count, 1.3, 0.8, 1)


def accuracy(module):
    images, labels = new_task(1000)
    with torch.no_grad():
        return np.mean(module.eval()(torch.from_numpy(images)).argmax(1).numpy() == labels)


def pretrained():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(32, 4),
    )  # fmt: skip
    optimizer = torch.optim.AdamW(module.parameters(), 1e-2)
    for _ in range(50):
        images, labels = map(torch.from_numpy, old_task(BATCH))
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(images), labels).backward()
        optimizer.step()
    return module


def main():
    module = pretrained()
    print(f"accuracy in PyTorch before: {accuracy(module):.3f}")

    # The program keeps the mode that it is exported in.
    program = torch.export.export(module.train(), (torch.zeros(BATCH, 1, 16, 16),))
    model = hr.torch.load(program, trainable=True)
    (x,), (logits,) = model.inputs.values(), model.outputs.values()
    y = hr.placeholder(hr.int64, [BATCH])
    loss = hr.reduce_mean(hr.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
    step = hr.train.get_or_create_global_step()
    rate = hr.train.cosine_decay(0.0, step, STEPS - 20, warmup_target=1e-2, warmup_steps=20)
    train = hr.train.TorchAdamWOptimizer(rate).minimize(loss, step)
    with hr.Session() as session:
        session.run(hr.global_variables_initializer())
        for _ in range(STEPS):
            images, labels = new_task(BATCH)
            session.run(train, {x: images, y: labels})
        module.load_state_dict(model.state_dict(session))
    print(f"accuracy in PyTorch after: {accuracy(module):.3f}")


if __name__ == "__main__":
    main()
