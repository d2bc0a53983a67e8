"""slim's training loop."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Mapping
from typing import Any

import headrace as hr

from .._legacy import get_logger
from .._supervisor import Supervisor
from . import training
from .optimizing import Pairs, multiplied
from .training import DEFAULT, add_gradients_summaries, clip_gradient_norms, multiply_gradients

__all__ = [
    "add_gradients_summaries",
    "clip_gradient_norms",
    "create_train_op",
    "multiply_gradients",
    "train",
    "train_step",
]


def create_train_op(
    total_loss: Any,
    optimizer: Any,
    global_step: Any = DEFAULT,
    update_ops: Any = None,
    variables_to_train: Any = None,
    clip_gradient_norm: float = 0,
    summarize_gradients: bool = False,
    gate_gradients: Any = 1,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: Any = None,
    check_numerics: bool = True,
) -> hr.Tensor:
    def transform(pairs: Pairs) -> Pairs:
        pairs = multiplied(pairs, gradient_multipliers or {})
        return clip_gradient_norms(pairs, clip_gradient_norm) if clip_gradient_norm > 0 else pairs

    return training.create_train_op(
        total_loss,
        optimizer,
        global_step,
        update_ops,
        variables_to_train,
        transform,
        summarize_gradients,
        check_numerics=check_numerics,
    )


def train_step(
    sess: Any, train_op: Any, global_step: Any, train_step_kwargs: Mapping[str, Any]
) -> tuple[Any, bool]:
    """One step's loss, and whether to stop."""
    start = time.monotonic()
    loss = sess.run(train_op)
    seconds = time.monotonic() - start
    found = sess.run(
        {"step": global_step}
        | {k: v for k, v in train_step_kwargs.items() if k in ("should_log", "should_stop")}
    )
    if found.get("should_log"):
        get_logger().info(
            "global step %d: loss = %.4f (%.3f sec/step)", found["step"], loss, seconds
        )
    return loss, bool(found.get("should_stop"))


def train(
    train_op: Any,
    logdir: Any,
    train_step_fn: Any = train_step,
    train_step_kwargs: Any = DEFAULT,
    log_every_n_steps: int = 1,
    graph: Any = None,
    master: str = "",
    is_chief: bool = True,
    global_step: Any = None,
    number_of_steps: int | None = None,
    init_op: Any = DEFAULT,
    init_feed_dict: Any = None,
    local_init_op: Any = DEFAULT,
    init_fn: Any = None,
    ready_op: Any = DEFAULT,
    summary_op: Any = DEFAULT,
    save_summaries_secs: float = 600,
    summary_writer: Any = DEFAULT,
    startup_delay_steps: int = 0,
    saver: Any = None,
    save_interval_secs: float = 600,
    sync_optimizer: None = None,
    session_config: Any = None,
    session_wrapper: Any = None,
    trace_every_n_steps: int | None = None,
    ignore_live_threads: bool = False,
) -> Any:
    """Train under a `Supervisor` until the global step is `number_of_steps`. Returns the last loss."""
    if sync_optimizer is not None:
        raise NotImplementedError("headrace has no parameter servers; see headrace.distribute")
    if number_of_steps is not None and number_of_steps <= 0:
        raise ValueError(f"number_of_steps must be positive or None, not {number_of_steps}")
    if trace_every_n_steps:
        warnings.warn("headrace writes no traces; Session.profile times a step", stacklevel=2)
    graph = graph or hr.get_default_graph()
    with graph.as_default():
        global_step = hr.train.get_or_create_global_step() if global_step is None else global_step
        saver = saver or hr.train.Saver()
        if train_step_kwargs is DEFAULT:
            train_step_kwargs = {
                "should_stop": global_step >= number_of_steps
                if number_of_steps
                else hr.constant(False)
            }
            if log_every_n_steps > 0:
                train_step_kwargs["should_log"] = hr.equal(global_step % log_every_n_steps, 0)
        supervisor = Supervisor(
            graph,
            ready_op,
            is_chief=is_chief,
            init_op=init_op,
            init_feed_dict=init_feed_dict,
            local_init_op=local_init_op,
            logdir=logdir,
            summary_op=summary_op,
            saver=saver,
            global_step=global_step,
            save_summaries_secs=save_summaries_secs,
            save_model_secs=save_interval_secs,
            summary_writer=summary_writer,
            init_fn=init_fn,
        )
    loss = None
    with supervisor.managed_session(master, config=session_config) as session:
        stepping, is_done = session_wrapper(session) if session_wrapper else session, False
        with contextlib.suppress(hr.errors.OutOfRangeError):  # the data's end
            while not (is_done or supervisor.should_stop()):
                loss, is_done = train_step_fn(stepping, train_op, global_step, train_step_kwargs)
        if logdir and is_chief:
            saver.save(session, supervisor.save_path, global_step=global_step)
    return loss
