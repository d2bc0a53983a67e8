"""`contrib.training`: a training op, and a loop that runs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import headrace as hr

from .._monitored import MonitoredTrainingSession
from .optimizing import Pairs, after, changed, multiplied

__all__ = [
    "add_gradients_summaries",
    "clip_gradient_norms",
    "clip_gradient_norms_fn",
    "create_train_op",
    "multiply_gradients",
    "train",
]

DEFAULT = 0  # as None means "none" for these arguments


def clip_gradient_norms(gradients_to_variables: Pairs, max_norm: Any) -> Pairs:
    return [
        (changed(g, lambda values: hr.clip_by_norm(values, max_norm)), x)
        for g, x in gradients_to_variables
    ]


def clip_gradient_norms_fn(max_norm: Any) -> Callable[[Pairs], Pairs]:
    return functools.partial(clip_gradient_norms, max_norm=max_norm)


def multiply_gradients(grads_and_vars: Pairs, gradient_multipliers: Mapping[Any, Any]) -> Pairs:
    if not gradient_multipliers:
        raise ValueError("gradient_multipliers is empty")
    return multiplied(grads_and_vars, gradient_multipliers)


def add_gradients_summaries(grads_and_vars: Pairs) -> list[Any]:
    summaries = []
    for gradient, variable in grads_and_vars:
        if gradient is not None:
            values = getattr(gradient, "values", gradient)
            summaries.append(hr.summary.histogram(f"{variable.op.name}_gradient", values))
            summaries.append(
                hr.summary.scalar(f"{variable.op.name}_gradient_norm", hr.global_norm([values]))
            )
    return summaries


def create_train_op(
    total_loss: Any,
    optimizer: Any,
    global_step: Any = DEFAULT,
    update_ops: Any = None,
    variables_to_train: Any = None,
    transform_grads_fn: Any = None,
    summarize_gradients: bool = False,
    gate_gradients: Any = 1,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    check_numerics: bool = True,
) -> hr.Tensor:
    """The loss, which takes a training step when it is fetched."""
    global_step = hr.train.get_or_create_global_step() if global_step is DEFAULT else global_step
    loss = after(
        hr.get_collection(hr.GraphKeys.UPDATE_OPS) if update_ops is None else update_ops, total_loss
    )
    pairs = optimizer.compute_gradients(loss, variables_to_train)
    pairs = transform_grads_fn(pairs) if transform_grads_fn else pairs
    if summarize_gradients:
        with hr.name_scope("summarize_grads"):
            add_gradients_summaries(pairs)
    step = optimizer.apply_gradients(pairs, global_step)
    with hr.name_scope("train_op"):
        result = after(
            [step], hr.check_numerics(loss, "the loss is inf or nan") if check_numerics else loss
        )
    hr.add_to_collection(hr.GraphKeys.TRAIN_OP, result)
    return result


def train(
    train_op: Any,
    logdir: Any,
    master: str = "",
    is_chief: bool = True,
    scaffold: Any = None,
    hooks: Any = None,
    chief_only_hooks: Any = None,
    save_checkpoint_secs: Any = 600,
    save_summaries_steps: Any = 100,
    config: Any = None,
) -> Any:
    """Run `train_op` until a hook says to stop. Returns its last value."""
    loss = None
    with MonitoredTrainingSession(
        master,
        is_chief,
        logdir,
        scaffold,
        hooks,
        chief_only_hooks,
        save_checkpoint_secs=save_checkpoint_secs,
        save_summaries_steps=save_summaries_steps,
        config=config,
    ) as session:
        while not session.should_stop():
            loss = session.run(train_op)
    return loss
