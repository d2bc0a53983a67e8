"""The benchmark's training steps: the package's six at two sizes, and two large ones for a GPU."""

import functools

import numpy as np

from .shared.models import SIX, Random, cnn, dense, lstm, mlp, pinn, transformer


def gpt2(batch=8, length=1024, width=768, layers=12, heads=12, vocabulary=50304):
    """With each framework's own attention and norm. The vocabulary is padded to a multiple of 64."""
    random = Random()
    random.weights["tokens"] = random.normal(vocabulary, width) * np.float32(0.02)
    random.weights["places"] = random.normal(length, width) * np.float32(0.02)
    for n in range(layers):
        for name, inputs, outputs in (("qkv", 1, 3), ("mix", 1, 1), ("up", 1, 4), ("down", 4, 1)):
            random.layer(f"{name}{n}", inputs * width, outputs * width)
    for n in range(2 * layers + 1):
        random.norm(f"norm{n}", width)

    def loss(F, w, tokens, labels):
        def norm(n, x):
            return F.layer_norm(x, w[f"norm{n}"], w[f"norm{n}_bias"])

        x = F.embed(w["tokens"], tokens) + w["places"]
        for n in range(layers):
            parts = F.split(dense(F, w, f"qkv{n}", norm(2 * n, x)), 3)
            mixed = F.attention(
                *[F.reshape(part, [-1, length, heads, width // heads]) for part in parts]
            )
            x = x + dense(F, w, f"mix{n}", F.reshape(mixed, [-1, length, width]))
            x = x + dense(F, w, f"down{n}", F.gelu(dense(F, w, f"up{n}", norm(2 * n + 1, x))))
        logits = F.unembed(F.reshape(norm(2 * layers, x), [-1, width]), w["tokens"])
        return F.cross_entropy(logits, F.reshape(labels, [-1]))

    model = random.model(lambda: tuple(random.labels(vocabulary, 2, batch, length)), loss)
    return model._replace(is_mixed=True)


def resnet18(batch=128, side=224, width=64, classes=1000):
    """Its norms use the batch's statistics, and keep no running ones."""
    random = Random()
    blocks = [(n, width << max(n - 1, 0) // 2, width << n // 2) for n in range(8)]
    shapes = {"stem": (7, 7, 3, width)}
    for n, inputs, outputs in blocks:
        shapes |= {f"first{n}": (3, 3, inputs, outputs), f"second{n}": (3, 3, outputs, outputs)}
        shapes |= {f"skip{n}": (1, 1, inputs, outputs)} if inputs != outputs else {}
    for name, shape in shapes.items():
        random.weights[name] = random.normal(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5)
        random.norm(name + "_norm", shape[-1])
    random.layer("head", 8 * width, classes)

    def loss(F, w, x, labels):
        def layer(name, x, stride=1):
            x = F.strided_conv(x, w[name], stride, shapes[name][0] // 2)
            return F.batch_norm(x, w[name + "_norm"], w[name + "_norm_bias"])

        x = F.overlapping_pool(F.relu(layer("stem", x, 2)))
        for n, inputs, outputs in blocks:
            stride = outputs // inputs
            inner = layer(f"second{n}", F.relu(layer(f"first{n}", x, stride)))
            x = F.relu(inner + (x if stride == 1 else layer(f"skip{n}", x, stride)))
        return F.cross_entropy(dense(F, w, "head", F.mean_pixel(x)), labels)

    model = random.model(
        lambda: (random.normal(batch, side, side, 3), random.labels(classes, batch)), loss
    )
    return model._replace(is_mixed=True)


_LARGER = {
    "small-mlp": functools.partial(mlp, 96, 100, 128, 128, 10),
    "wide-mlp": functools.partial(mlp, 384, 1024, 1024, 512, 10),
    "cnn": functools.partial(cnn, 64, 32, 3, 48, 96),
    "transformer": functools.partial(transformer, 8, 128, 256, 2),
    "lstm": functools.partial(lstm, 48, 16, 192),
    "pinn": functools.partial(pinn, 4000, 50, 4),
}
CASES = {
    name + suffix: size[name] for name in SIX for suffix, size in (("", SIX), ("-large", _LARGER))
}
TINY = {"tiny-run": "`Session.run`", "tiny-call": "`make_callable`"}
GPU_CASES = {"gpt2": gpt2, "resnet18": resnet18}
