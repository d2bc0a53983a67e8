"""Six small training steps, each written once. `F` is one framework's spelling of the ops."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LEARNING_RATE = 1e-4
Batch = tuple[NDArray[Any], ...]


class Model(NamedTuple):
    weights: dict[str, NDArray[Any]]
    batches: list[Batch]
    loss: Callable[..., Any]  # of F, the weights and one batch's arrays
    constants: dict[str, NDArray[Any]]  # defaults of `loss`, for which device copies may be passed
    is_mixed: bool = False  # products take bfloat16, and weights stay in float32


Step = Callable[..., float]  # takes one Adam step on a batch's arrays, and returns the loss
Builder = Callable[[Model], Step]


class Random:
    def __init__(self) -> None:
        self.source = np.random.default_rng(0)
        self.weights: dict[str, NDArray[Any]] = {}

    def normal(self, *shape: int) -> NDArray[Any]:
        return self.source.standard_normal(shape, np.float32)

    def labels(self, classes: int, *shape: int) -> NDArray[Any]:
        return self.source.integers(classes, size=shape, dtype=np.int32)

    def layer(self, name: str, *shape: int) -> None:
        self.weights[name] = self.normal(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5)
        self.weights[name + "_bias"] = np.zeros(shape[-1], np.float32)

    def norm(self, name: str, width: int) -> None:
        self.weights |= {name: np.ones(width, "f"), name + "_bias": np.zeros(width, "f")}

    def model(
        self, batch: Callable[[], Batch], loss: Callable[..., Any], **constants: NDArray[Any]
    ) -> Model:
        return Model(self.weights, [batch() for _ in range(8)], loss, constants)


def dense(F: Any, w: Any, name: str, x: Any) -> Any:
    return F.linear(x, w[name], w[name + "_bias"])


def mlp(batch: int, *widths: int) -> Model:
    random = Random()
    for n, shape in enumerate(itertools.pairwise(widths)):
        random.layer(f"layer{n}", *shape)

    def loss(F: Any, w: Any, x: Any, labels: Any) -> Any:
        for n in range(len(widths) - 2):
            x = F.relu(dense(F, w, f"layer{n}", x))
        return F.cross_entropy(dense(F, w, f"layer{len(widths) - 2}", x), labels)

    return random.model(
        lambda: (random.normal(batch, widths[0]), random.labels(widths[-1], batch)), loss
    )


def cnn(batch: int, side: int, *channels: int) -> Model:
    random, features = Random(), (side // 4) ** 2 * channels[-1]
    for n, pair in enumerate(itertools.pairwise(channels)):
        random.layer(f"conv{n}", 3, 3, *pair)
    random.layer("head", features, 10)

    def loss(F: Any, w: Any, x: Any, labels: Any) -> Any:
        for n in range(2):
            x = F.max_pool(F.relu(F.conv(x, w[f"conv{n}"], w[f"conv{n}_bias"])))
        return F.cross_entropy(dense(F, w, "head", F.reshape(x, [-1, features])), labels)

    return random.model(
        lambda: (random.normal(batch, side, side, channels[0]), random.labels(10, batch)), loss
    )


def transformer(
    batch: int, length: int, width: int, layers: int, heads: int = 4, vocabulary: int = 96
) -> Model:
    random = Random()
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

    def loss(F: Any, w: Any, tokens: Any, labels: Any, mask: Any = mask) -> Any:
        def norm(n: int, x: Any) -> Any:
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

    return random.model(lambda: tuple(random.labels(vocabulary, 2, batch, length)), loss, mask=mask)


def lstm(batch: int, steps: int, width: int, features: int = 32) -> Model:
    random = Random()
    random.layer("cell", features + width, 4 * width)
    random.layer("head", width, 10)
    start = np.zeros((batch, width), np.float32)

    def loss(F: Any, w: Any, x: Any, labels: Any, start: Any = start) -> Any:
        h = c = F.constant(start)
        for step in range(steps):
            i, f, g, o = F.split(dense(F, w, "cell", F.concat([x[:, step], h])), 4)
            c = F.sigmoid(f) * c + F.sigmoid(i) * F.tanh(g)
            h = F.sigmoid(o) * F.tanh(c)
        return F.cross_entropy(dense(F, w, "head", h), labels)

    return random.model(
        lambda: (random.normal(batch, steps, features), random.labels(10, batch)), loss, start=start
    )


def pinn(points: int, width: int, depth: int) -> Model:
    """The residual of Burgers' equation at points (x, t), and a fit to given values."""
    random = Random()
    for n, shape in enumerate(itertools.pairwise([2, *[width] * depth, 1])):
        random.layer(f"layer{n}", *shape)

    def loss(F: Any, w: Any, at: Any, wanted: Any) -> Any:
        def field(h: Any) -> Any:
            for n in range(depth):
                h = F.tanh(dense(F, w, f"layer{n}", h))
            u = dense(F, w, f"layer{depth}", h)
            return u, u

        def along_x(h: Any) -> Any:
            slopes, u = F.slope(field, h)
            return slopes[:, :1], (u, slopes)

        second, (u, first) = F.slope(along_x, at)
        residual = first[:, 1:] + u * first[:, :1] - 0.01 * second[:, :1]
        return F.mean(residual * residual) + F.mean((u - wanted) * (u - wanted))

    return random.model(lambda: (random.normal(points, 2), random.normal(points, 1)), loss)


SIX: dict[str, Callable[[], Model]] = {
    "small-mlp": functools.partial(mlp, 48, 64, 96, 96, 10),
    "wide-mlp": functools.partial(mlp, 200, 784, 480, 240, 10),
    "cnn": functools.partial(cnn, 48, 28, 1, 32, 64),
    "transformer": functools.partial(transformer, 12, 64, 144, 3),
    "lstm": functools.partial(lstm, 24, 24, 96),
    "pinn": functools.partial(pinn, 1500, 32, 3),
}
