"""Whole programs whose sizes change: `python -m bench.programs FRAMEWORK PROGRAM`.

Each prints its losses, and its seconds from the end of the framework's import.
"""

import json
import sys
import time

import numpy as np

from . import frameworks
from .models import CASES
from .shared.models import LEARNING_RATE, Random, dense

MINILM = {
    "headrace": "Xenova/all-MiniLM-L6-v2",
    "PyTorch": "sentence-transformers/all-MiniLM-L6-v2",
}


def ragged_transformer(batch=8, width=64, layers=2, heads=4, vocabulary=96, steps=200):
    """Each batch has a random length from 16 to 128."""
    random = Random()
    random.weights["tokens"] = random.normal(vocabulary, width)
    random.weights["places"] = random.normal(128, width)
    for n in range(layers):
        for name, inputs, outputs in (("qkv", 1, 3), ("mix", 1, 1), ("up", 1, 4), ("down", 4, 1)):
            random.layer(f"{name}{n}", inputs * width, outputs * width)
    for n in range(2 * layers + 1):
        random.norm(f"norm{n}", width)
    random.layer("head", width, vocabulary)

    def loss(F, w, tokens, labels, places, mask):
        def norm(n, x):
            return F.layer_norm(x, w[f"norm{n}"], w[f"norm{n}_bias"])

        x = F.embed(w["tokens"], tokens) + F.embed(w["places"], places)
        for n in range(layers):
            q, k, v = (
                F.permute(F.reshape(part, [batch, -1, heads, width // heads]), [0, 2, 1, 3])
                for part in F.split(dense(F, w, f"qkv{n}", norm(2 * n, x)), 3)
            )
            scores = q @ F.permute(k, [0, 1, 3, 2]) * (width // heads) ** -0.5 + mask
            mixed = F.reshape(F.permute(F.softmax(scores) @ v, [0, 2, 1, 3]), [batch, -1, width])
            x = x + dense(F, w, f"mix{n}", mixed)
            x = x + dense(F, w, f"down{n}", F.gelu(dense(F, w, f"up{n}", norm(2 * n + 1, x))))
        logits = dense(F, w, "head", norm(2 * layers, x))
        return F.cross_entropy(F.reshape(logits, [-1, vocabulary]), F.reshape(labels, [-1]))

    def new_batch():
        length = int(random.source.integers(16, 129))
        mask = np.triu(np.full((length, length), -1e9, np.float32), 1)
        return *random.labels(vocabulary, 2, batch, length), np.arange(length, dtype="i"), mask

    model = random.model(new_batch, loss)
    return model._replace(batches=[new_batch() for _ in range(steps)])


def sentences(steps=100, batch=16):
    """Tokens, a mask and labels. Lengths spread as in short reviews, and a batch is padded to its longest."""
    random = np.random.default_rng(0)
    for _ in range(steps):
        lengths = np.clip(random.lognormal(2.8, 0.5, batch), 4, 128).astype(int)
        mask = np.int64(np.arange(lengths.max()) < lengths[:, None])
        yield random.integers(1000, 30_000, mask.shape) * mask, mask, random.integers(2, size=batch)


def _head():
    return np.random.default_rng(1).normal(0, 0.05, (384, 2)).astype("f")


def fine_tune_headrace():
    from huggingface_hub import hf_hub_download

    import headrace as hr

    model = hr.onnx.load(hf_hub_download(MINILM["headrace"], "onnx/model.onnx"), trainable=True)
    ids, mask, kinds = (model.inputs[x] for x in ("input_ids", "attention_mask", "token_type_ids"))
    labels = hr.placeholder(hr.int64, [None])
    logits = model.outputs["last_hidden_state"][:, 0] @ hr.Variable(_head())
    loss = hr.reduce_mean(
        hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    )
    fetches = [loss, hr.train.AdamOptimizer(LEARNING_RATE / 5).minimize(loss)]
    session = hr.Session(device="cpu")
    session.run(hr.global_variables_initializer())
    feeds = ({ids: x, mask: seen, kinds: x * 0, labels: y} for x, seen, y in sentences())
    return [float(session.run(fetches, feed)[0]) for feed in feeds], session


def fine_tune_pytorch():
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(MINILM["PyTorch"], add_pooling_layer=False).eval()
    head = torch.tensor(_head(), requires_grad=True)
    optimizer = torch.optim.Adam([*model.parameters(), head], LEARNING_RATE / 5, fused=True)
    losses = []
    for x, seen, y in (map(torch.from_numpy, batch) for batch in sentences()):
        optimizer.zero_grad()
        logits = model(input_ids=x, attention_mask=seen).last_hidden_state[:, 0] @ head
        loss = torch.nn.functional.cross_entropy(logits, y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, None


def main(framework, program):
    build = frameworks.ALL[framework]("cpu")
    if program == "minilm":
        if framework == "PyTorch":
            from transformers import BertModel  # noqa: F401 (it is part of the framework's import)
        start = time.perf_counter()
        losses, session = fine_tune_headrace() if framework == "headrace" else fine_tune_pytorch()
    else:
        model = ragged_transformer() if program == "lengths" else CASES[program]()
        batches = model.batches if program == "lengths" else (model.batches * 2)[:10]
        start = time.perf_counter()
        step = build(model)
        losses, session = [step(*batch) for batch in batches], getattr(step, "session", None)
    facts = {"seconds": time.perf_counter() - start, "losses": losses}
    if framework == "headrace":
        facts["compilations"] = sum(plan.compilations for plan in session.stats())
    print(json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
