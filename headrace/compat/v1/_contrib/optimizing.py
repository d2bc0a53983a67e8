"""Making a training op from a loss, as `contrib.layers`, `slim` and `contrib.training` do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import headrace as hr

__all__ = [
    "OPTIMIZER_CLS_NAMES",
    "OPTIMIZER_SUMMARIES",
    "optimize_loss",
    "summarize_activation",
    "summarize_activations",
    "summarize_collection",
    "summarize_tensor",
    "summarize_tensors",
]

Pairs = list[tuple[Any, Any]]
OPTIMIZER_CLS_NAMES: dict[str, Any] = {
    "Adagrad": hr.train.AdagradOptimizer,
    "Adam": hr.train.AdamOptimizer,
    "Momentum": functools.partial(hr.train.MomentumOptimizer, momentum=0.9),
    "RMSProp": hr.train.RMSPropOptimizer,
    "SGD": hr.train.GradientDescentOptimizer,
}
OPTIMIZER_SUMMARIES = [
    "learning_rate",
    "loss",
    "gradients",
    "gradient_norm",
    "global_gradient_norm",
]


def summarize_tensor(tensor: Any, tag: str | None = None) -> Any:
    summary = hr.summary.scalar if tensor.shape.rank == 0 else hr.summary.histogram
    return summary(tag or f"{tensor.op.name}_summary", tensor)


def summarize_tensors(tensors: Iterable[Any], summarizer: Any = summarize_tensor) -> list[Any]:
    return list(map(summarizer, tensors))


def summarize_activation(op: Any) -> Any:
    if op.op.type in ("Relu", "Softplus", "Relu6"):
        hr.summary.scalar(f"{op.op.name}/zeros", hr.nn.zero_fraction(op))
    return hr.summary.histogram(f"{op.op.name}/activation", op)


def summarize_collection(
    collection: Any, name_filter: str | None = None, summarizer: Any = summarize_tensor
) -> list[Any]:
    return summarize_tensors(hr.get_collection(collection, name_filter), summarizer)


def summarize_activations(
    name_filter: str | None = None, summarizer: Any = summarize_activation
) -> list[Any]:
    return summarize_collection(hr.GraphKeys.ACTIVATIONS, name_filter, summarizer)


def changed(gradient: Any, function: Callable[[Any], Any]) -> Any:
    """`function` of a gradient's values, which stay sparse if they were."""
    if isinstance(gradient, hr.IndexedSlices):
        return hr.IndexedSlices(function(gradient.values), gradient.indices, gradient.dense_shape)
    return None if gradient is None else function(gradient)


def multiplied(pairs: Pairs, multipliers: Mapping[Any, Any]) -> Pairs:
    """Multipliers go by variables or their names."""

    def scaled(gradient: Any, variable: Any) -> Any:
        for key in (variable, variable.name, variable.op.name):
            if key in multipliers:
                return changed(gradient, functools.partial(hr.multiply, y=multipliers[key]))
        return gradient

    return [(scaled(gradient, variable), variable) for gradient, variable in pairs]


def after(updates: Iterable[Any], value: Any, name: str | None = None) -> hr.Tensor:
    with hr.control_dependencies(list(updates)):
        return hr.identity(value, name)


def _optimizer(optimizer: Any, rate: Any) -> Any:
    if isinstance(optimizer, hr.train.Optimizer):
        return optimizer
    if isinstance(optimizer, str):
        if optimizer not in OPTIMIZER_CLS_NAMES or rate is None:
            raise ValueError(
                f"expected a rate and one of {list(OPTIMIZER_CLS_NAMES)}, not {rate} and {optimizer!r}"
            )
        optimizer = OPTIMIZER_CLS_NAMES[optimizer]
    return optimizer() if rate is None else optimizer(rate)


def _summarize(pairs: Pairs, summaries: Sequence[str]) -> None:
    for gradient, variable in pairs:
        if gradient is not None:
            values, name = getattr(gradient, "values", gradient), variable.name.replace(":", "_")
            if "gradients" in summaries:
                hr.summary.histogram(f"gradients/{name}", values)
            if "gradient_norm" in summaries:
                hr.summary.scalar(f"gradient_norm/{name}", hr.global_norm([values]))


def optimize_loss(
    loss: Any,
    global_step: Any,
    learning_rate: Any,
    optimizer: Any,
    gradient_noise_scale: Any = None,
    gradient_multipliers: Any = None,
    clip_gradients: Any = None,
    learning_rate_decay_fn: Any = None,
    update_ops: Any = None,
    variables: Any = None,
    name: str | None = None,
    summaries: Sequence[str] | None = None,
    colocate_gradients_with_ops: bool = False,
    increment_global_step: bool = True,
) -> hr.Tensor:
    """The loss, which takes a training step when it is fetched."""
    global_step = hr.train.get_global_step() if global_step is None else global_step
    summaries = (
        ["loss", "learning_rate", "global_gradient_norm"] if summaries is None else summaries
    )
    if unknown := set(summaries) - set(OPTIMIZER_SUMMARIES):
        raise ValueError(f"summaries are among {OPTIMIZER_SUMMARIES}, but got {sorted(unknown)}")
    with hr.variable_scope(name, "OptimizeLoss", [loss]):
        loss = after(
            hr.get_collection(hr.GraphKeys.UPDATE_OPS) if update_ops is None else update_ops, loss
        )
        rate = learning_rate
        if isinstance(rate, float):
            rate = hr.get_variable(
                "learning_rate", [], initializer=hr.constant_initializer(rate), trainable=False
            )
        if rate is not None and learning_rate_decay_fn:
            if global_step is None:
                raise ValueError("learning_rate_decay_fn needs a global step")
            rate = learning_rate_decay_fn(rate, global_step)
            if "learning_rate" in summaries:
                hr.summary.scalar("learning_rate", rate)
        optimizer = _optimizer(optimizer, rate)
        pairs = optimizer.compute_gradients(loss, variables)
        if gradient_noise_scale is not None:
            pairs = [
                (
                    g
                    if g is None
                    else hr.convert_to_tensor(g)
                    + hr.truncated_normal(x.shape) * gradient_noise_scale,
                    x,
                )
                for g, x in pairs
            ]
        pairs = multiplied(pairs, gradient_multipliers or {})
        shows_norm = "global_gradient_norm" in summaries or "gradient_norm" in summaries
        if shows_norm:
            hr.summary.scalar("global_norm/gradient_norm", hr.global_norm([g for g, _ in pairs]))
        if callable(clip_gradients):
            pairs = clip_gradients(pairs)
        elif clip_gradients is not None:
            clipped, _ = hr.clip_by_global_norm([g for g, _ in pairs], clip_gradients)
            pairs = list(zip(clipped, [x for _, x in pairs], strict=True))
        if "loss" in summaries:
            hr.summary.scalar("loss", loss)
        _summarize(pairs, summaries)
        if shows_norm and clip_gradients is not None:
            hr.summary.scalar(
                "global_norm/clipped_gradient_norm", hr.global_norm([g for g, _ in pairs])
            )
        step = optimizer.apply_gradients(
            pairs, global_step if increment_global_step else None, name="train"
        )
        return after([step], loss)
