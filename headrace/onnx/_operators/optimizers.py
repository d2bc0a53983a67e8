"""The optimizers of ONNX's training domain, which return new values and change nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._importing.refusals import unsupported
from ..._importing.sizes import scalar
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from .common import Node, converts


def _for_each_weight(
    update: Callable[..., Sequence[Tensor]], slots: int, decay: float, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """After the rate and the step come all the weights, all the gradients, and so on for each slot."""
    rate, step, *tensors = inputs
    count, extra = divmod(len(tensors), 2 + slots)
    if extra or not count:
        raise ValueError(f"it needs {2 + slots} tensors for each weight, but has {len(tensors)}")
    results = []
    for n in range(count):
        x, gradient, *state = tensors[n::count]
        settings = [ops.cast(scalar(number), x.dtype) for number in (rate, step)]
        results.append(update(*settings, x, decay * x + gradient, *state))
    return [y for kind in zip(*results, strict=True) for y in kind]


@converts("ai.onnx.preview.training.Adagrad")
def _adagrad(
    node: Node, *inputs: Tensor, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Tensor]:
    def update(rate: Tensor, step: Tensor, x: Tensor, g: Tensor, squares: Tensor) -> list[Tensor]:
        squares += g * g
        return [x - rate / (1 + step * decay_factor) * g / (ops.sqrt(squares) + epsilon), squares]

    return _for_each_weight(update, 1, norm_coefficient, inputs)


@converts("ai.onnx.preview.training.Adam")
def _adam(
    node: Node,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    def update(
        rate: Tensor, step: Tensor, x: Tensor, g: Tensor, mean: Tensor, squares: Tensor
    ) -> list[Tensor]:
        mean, squares = alpha * mean + (1 - alpha) * g, beta * squares + (1 - beta) * g * g
        count = ops.maximum(step, 1)
        rate *= ops.where_v2(step > 0, ops.sqrt(1 - beta**count) / (1 - alpha**count), 1)
        x -= rate * mean / (ops.sqrt(squares) + epsilon)
        return [(1 - norm_coefficient_post) * x, mean, squares]

    return _for_each_weight(update, 2, norm_coefficient, inputs)


@converts("ai.onnx.preview.training.Momentum")
def _momentum(
    node: Node, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    if mode not in ("standard", "nesterov"):
        unsupported(f"the mode '{mode}'")

    def update(rate: Tensor, step: Tensor, x: Tensor, g: Tensor, velocity: Tensor) -> list[Tensor]:
        velocity = alpha * velocity + ops.where_v2(step > 0, beta * g, g)
        return [x - rate * (g + alpha * velocity if mode == "nesterov" else velocity), velocity]

    return _for_each_weight(update, 1, norm_coefficient, inputs)
