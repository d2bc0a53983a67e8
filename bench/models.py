"""The training steps, each written once. `F` is one framework's spelling of the ops."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LEARNING_RATE = 1e-4


class Model(NamedTuple):
    weights: dict
    batches: list  # each a tuple of arrays
    loss: Callable  # of F, the weights and one batch's arrays
    is_mixed: bool = False  # products take bfloat16, and weights stay in float32


class _Random:
    def __init__(self):
        self.source, self.weights = np.random.default_rng(0), {}

    def normal(self, *shape):
        return self.source.standard_normal(shape, np.float32)

    def labels(self, classes, *shape):
        return self.source.integers(classes, size=shape, dtype=np.int32)

    def layer(self, name, *shape):
        self.weights[name] = self.normal(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5)
        self.weights[name + "_bias"] = np.zeros(shape[-1], np.float32)

    def norm(self, name, width):
        self.weights |= {name: np.ones(width, "f"), name + "_bias": np.zeros(width, "f")}

    def model(self, batch, loss, is_mixed=False):
        return Model(self.weights, [batch() for _ in range(8)], loss, is_mixed)


def dense(F, w, name, x):
    return F.linear(x, w[name], w[name + "_bias"])


def mlp(batch, *widths):
    random = _Random()
    for n, shape in enumerate(itertools.pairwise(widths)):
        random.layer(f"layer{n}", *shape)

    def loss(F, w, x, labels):
        for n in range(len(widths) - 2):
            x = F.relu(dense(F, w, f"layer{n}", x))
        return F.cross_entropy(dense(F, w, f"layer{len(widths) - 2}", x), labels)

    return random.model(
        lambda: (random.normal(batch, widths[0]), random.labels(widths[-1], batch)), loss
    )


def cnn(batch, side, *channels):
    random, features = _Random(), (side // 4) ** 2 * channels[-1]
    for n, pair in enumerate(itertools.pairwise(channels)):
        random.layer(f"conv{n}", 3, 3, *pair)
    random.layer("head", features, 10)

    def loss(F, w, x, labels):
        for n in range(2):
            x = F.max_pool(F.relu(F.conv(x, w[f"conv{n}"], w[f"conv{n}_bias"])))
        return F.cross_entropy(dense(F, w, "head", F.reshape(x, [-1, features])), labels)

    return random.model(
        lambda: (random.normal(batch, side, side, channels[0]), random.labels(10, batch)), loss
    )


def transformer(batch, length, width, layers, heads=4, vocabulary=96):
    random = _Random()
    random.weights |= {
        "tokens": random.normal(vocabulary, width),
        "places": random.normal(length, width),
    }
    for n in range(layers):
        for name, inputs, outputs in (("qkv", 1, 3), ("mix", 1, 1), ("up", 1, 4), ("down", 4, 1)):
            random.layer(f"{name}{n}", inputs * width, outputs * width)
    for n in range(2 * layers + 1):
        random.weights |= {f"scale{n}": np.ones(width, "f"), f"shift{n}": np.zeros(width, "f")}
    random.layer("head", width, vocabulary)
    mask = np.triu(np.full((length, length), -1e9, np.float32), 1)

    def loss(F, w, tokens, labels):
        def norm(n, x):
            centred = x - F.mean_last(x)
            return (
                centred * F.rsqrt(F.mean_last(centred * centred) + 1e-5) * w[f"scale{n}"]
                + w[f"shift{n}"]
            )

        x = F.embed(w["tokens"], tokens) + w["places"]
        for n in range(layers):
            q, k, v = (
                F.permute(F.reshape(part, [-1, length, heads, width // heads]), [0, 2, 1, 3])
                for part in F.split(dense(F, w, f"qkv{n}", norm(2 * n, x)), 3)
            )
            scores = q @ F.permute(k, [0, 1, 3, 2]) * (width // heads) ** -0.5 + F.constant(mask)
            mixed = F.reshape(F.permute(F.softmax(scores) @ v, [0, 2, 1, 3]), [-1, length, width])
            x = x + dense(F, w, f"mix{n}", mixed)
            h = dense(F, w, f"up{n}", norm(2 * n + 1, x))
            x = x + dense(
                F, w, f"down{n}", 0.5 * h * (1 + F.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))
            )
        logits = dense(F, w, "head", norm(2 * layers, x))
        return F.cross_entropy(F.reshape(logits, [-1, vocabulary]), F.reshape(labels, [-1]))

    return random.model(lambda: tuple(random.labels(vocabulary, 2, batch, length)), loss)


def lstm(batch, steps, width, features=32):
    random = _Random()
    random.layer("cell", features + width, 4 * width)
    random.layer("head", width, 10)
    start = np.zeros((batch, width), np.float32)

    def loss(F, w, x, labels):
        h = c = F.constant(start)
        for step in range(steps):
            i, f, g, o = F.split(dense(F, w, "cell", F.concat([x[:, step], h])), 4)
            c = F.sigmoid(f) * c + F.sigmoid(i) * F.tanh(g)
            h = F.sigmoid(o) * F.tanh(c)
        return F.cross_entropy(dense(F, w, "head", h), labels)

    return random.model(
        lambda: (random.normal(batch, steps, features), random.labels(10, batch)), loss
    )


def pinn(points, width, depth):
    """The residual of Burgers' equation at points (x, t), and a fit to given values."""
    random = _Random()
    for n, shape in enumerate(itertools.pairwise([2, *[width] * depth, 1])):
        random.layer(f"layer{n}", *shape)

    def loss(F, w, at, wanted):
        def field(h):
            for n in range(depth):
                h = F.tanh(dense(F, w, f"layer{n}", h))
            u = dense(F, w, f"layer{depth}", h)
            return u, u

        def along_x(h):
            slopes, u = F.slope(field, h)
            return slopes[:, :1], (u, slopes)

        second, (u, first) = F.slope(along_x, at)
        residual = first[:, 1:] + u * first[:, :1] - 0.01 * second[:, :1]
        return F.mean(residual * residual) + F.mean((u - wanted) * (u - wanted))

    return random.model(lambda: (random.normal(points, 2), random.normal(points, 1)), loss)


def gpt2(batch=8, length=1024, width=768, layers=12, heads=12, vocabulary=50304):
    """With each framework's own attention and norm. The vocabulary is padded to a multiple of 64."""
    random = _Random()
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

    return random.model(lambda: tuple(random.labels(vocabulary, 2, batch, length)), loss, True)


def resnet18(batch=128, side=224, width=64, classes=1000):
    """Its norms use the batch's statistics, and keep no running ones."""
    random = _Random()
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

    return random.model(
        lambda: (random.normal(batch, side, side, 3), random.labels(classes, batch)), loss, True
    )


_SIZES = {
    "small-mlp": (mlp, (48, 64, 96, 96, 10), (96, 100, 128, 128, 10)),
    "wide-mlp": (mlp, (200, 784, 480, 240, 10), (384, 1024, 1024, 512, 10)),
    "cnn": (cnn, (48, 28, 1, 32, 64), (64, 32, 3, 48, 96)),
    "transformer": (transformer, (12, 64, 144, 3), (8, 128, 256, 2)),
    "lstm": (lstm, (24, 24, 96), (48, 16, 192)),
    "pinn": (pinn, (1500, 32, 3), (4000, 50, 4)),
}
CASES = {
    name + suffix: functools.partial(build, *size)
    for name, (build, *sizes) in _SIZES.items()
    for suffix, size in zip(("", "-large"), sizes, strict=True)
}
GPU_CASES = {"gpt2": gpt2, "resnet18": resnet18}
