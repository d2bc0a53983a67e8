"""The global step, and learning rates as functions of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._src.graph import ops
from .._src.graph.defaults import Runner
from .._src.graph.graph import Graph, GraphKeys
from .._src.graph.initializers import zeros_initializer
from .._src.graph.tensor import Tensor
from .._src.graph.variable_scopes import get_variable
from .._src.graph.variables import Variable
from .._src.shape import dtypes


def get_global_step(graph: Graph | None = None) -> Variable | None:
    """The graph's step counter, which is in its collection or is named "global_step", or None."""
    graph = graph or ops.graph_of([])
    found = graph.get_collection(GraphKeys.GLOBAL_STEP)
    found += graph.get_collection(GraphKeys.GLOBAL_VARIABLES, "global_step:0")
    return found[0] if found else None


def create_global_step(graph: Graph | None = None) -> Variable:
    """Make the graph's step counter, an int64 variable that starts at 0."""
    if get_global_step(graph) is not None:
        raise ValueError("the graph has a global step already")
    with (graph or ops.graph_of([])).as_default() as graph, graph.name_scope(None):
        collections = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
        return get_variable(
            "global_step", [], dtypes.int64, zeros_initializer, None, False, collections
        )


def get_or_create_global_step(graph: Graph | None = None) -> Variable:
    """`get_global_step`, or else `create_global_step`."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Runner, global_step_tensor: Any) -> int:
    """The counter's value in a session."""
    return int(sess.run(global_step_tensor))


def _progress(
    learning_rate: Any, step: Any, steps: Any, staircase: bool = False
) -> tuple[Tensor, Tensor]:
    """The rate as a tensor, and `step / steps` in its dtype."""
    if step is None:
        raise ValueError("a schedule needs a global_step")
    with ops.graph_of([step]).as_default():
        rate = ops.convert_to_tensor(learning_rate)
        ratio = ops.cast(step, rate.dtype) / ops.cast(steps, rate.dtype)
        return rate, ops.floor(ratio) if staircase else ratio


def _like(value: Any, rate: Tensor) -> Tensor:
    with rate.graph.as_default():
        is_tensor = hasattr(value, "as_tensor")
        return ops.cast(value, rate.dtype) if is_tensor else ops.constant(value, rate.dtype)


def _since(step: Any, start: Any) -> Tensor:
    if step is None:
        raise ValueError("a schedule needs a global_step")
    with ops.graph_of([step]).as_default():
        step = ops.convert_to_tensor(step)
        return ops.maximum(step - ops.cast(start, step.dtype), 0)


def linear_warmup(
    learning_rate: Any,
    global_step: Any,
    warmup_steps: Any,
    start_factor: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """The rate, after `warmup_steps` that rise to it in a line from `start_factor` times as much.

    `learning_rate` may be a function of the number of steps since the warm-up, such as a schedule.
    """
    if callable(learning_rate):
        learning_rate = learning_rate(_since(global_step, warmup_steps))
    rate, ratio = _progress(learning_rate, global_step, warmup_steps)
    start = _like(start_factor, rate)
    factor = ops.where_v2(ratio < 1, start + (1 - start) * ratio, 1)
    return ops.multiply(rate, factor, name or "LinearWarmup")


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """learning_rate * decay_rate ** (global_step / decay_steps). `staircase` rounds that ratio down."""
    rate, ratio = _progress(learning_rate, global_step, decay_steps, staircase)
    return ops.multiply(rate, ops.pow(decay_rate, ratio), name or "ExponentialDecay")


def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """learning_rate * exp(-decay_rate * global_step / decay_steps)."""
    rate, ratio = _progress(learning_rate, global_step, decay_steps, staircase)
    return ops.multiply(rate, ops.exp(-ratio * decay_rate), name or "NaturalExpDecay")


def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """learning_rate / (1 + decay_rate * global_step / decay_steps)."""
    rate, ratio = _progress(learning_rate, global_step, decay_steps, staircase)
    return ops.truediv(rate, 1 + ratio * decay_rate, name or "InverseTimeDecay")


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    """Down to `end_learning_rate` over `decay_steps`. With `cycle`, the span grows whenever it is passed."""
    rate, ratio = _progress(learning_rate, global_step, decay_steps)
    ratio = ratio / ops.maximum(ops.ceil(ratio), 1) if cycle else ops.minimum(ratio, 1)
    return ops.add(
        (rate - end_learning_rate) * (1 - ratio) ** power,
        end_learning_rate,
        name or "PolynomialDecay",
    )


def cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    alpha: Any = 0.0,
    name: str | None = None,
    *,
    warmup_target: Any = None,
    warmup_steps: Any = 0,
) -> Tensor:
    """Half a cosine wave over `decay_steps`, down to `alpha` times the rate.

    With `warmup_target`, as in Keras, the rate first goes in a line to that over `warmup_steps`.
    """
    if warmup_target is not None:
        rate, ratio = _progress(learning_rate, global_step, warmup_steps)
        target, since = _like(warmup_target, rate), _since(global_step, warmup_steps)
        later = cosine_decay(target, since, decay_steps, alpha)
        return ops.where_v2(ratio < 1, rate + (target - rate) * ratio, later, name or "CosineDecay")
    if not (isinstance(warmup_steps, int) and warmup_steps == 0):
        raise ValueError("warmup_steps needs a warmup_target")
    rate, ratio = _progress(learning_rate, global_step, decay_steps)
    wave = 0.5 * (1 + ops.cos(math.pi * ops.minimum(ratio, 1)))
    return ops.multiply(rate, (1 - alpha) * wave + alpha, name or "CosineDecay")


def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: float = 2.0,
    m_mul: Any = 1.0,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """`cosine_decay` again and again, each time `t_mul` times as long and `m_mul` times as high."""
    rate, ratio = _progress(learning_rate, global_step, first_decay_steps)
    if t_mul == 1:
        restarts, within = ops.floor(ratio), ratio % 1
    else:
        restarts = ops.floor(
            ops.log(1 - ratio * (1 - t_mul)) / ops.log(ops.ones_like(ratio) * t_mul)
        )
        within = (ratio - (1 - t_mul**restarts) / (1 - t_mul)) / t_mul**restarts
    wave = 0.5 * m_mul**restarts * (1 + ops.cos(math.pi * within))
    return ops.multiply(rate, (1 - alpha) * wave + alpha, name or "SGDRDecay")


def piecewise_constant(
    x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Tensor:
    """values[i] for the first i with x <= boundaries[i], and the last value after them all."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}"
        )
    with ops.graph_of([x]).as_default():
        x, (*earlier, result) = ops.convert_to_tensor(x), ops.tensors(*values)
        for boundary, value in reversed(list(zip(boundaries, earlier, strict=True))):
            result = ops.where_v2(x <= boundary, value, result)
        return ops.identity(result, name or "PiecewiseConstant")
