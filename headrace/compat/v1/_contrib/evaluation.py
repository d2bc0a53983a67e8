"""slim's evaluation of a checkpoint."""

from __future__ import annotations

import itertools
from typing import Any

import headrace as hr

from .._hooks import FinalOpsHook
from .._monitored import ChiefSessionCreator, MonitoredSession, Scaffold
from .training import DEFAULT

__all__ = ["evaluate_once"]


def evaluate_once(
    master: str,
    checkpoint_path: Any,
    logdir: Any,
    num_evals: int | None = 1,
    initial_op: Any = None,
    initial_op_feed_dict: Any = None,
    eval_op: Any = None,
    eval_op_feed_dict: Any = None,
    final_op: Any = None,
    final_op_feed_dict: Any = None,
    summary_op: Any = DEFAULT,
    summary_op_feed_dict: Any = None,
    variables_to_restore: Any = None,
    session_config: Any = None,
    hooks: Any = None,
) -> Any:
    """Restore, run `eval_op` so many times or to the data's end, and return `final_op`'s value."""
    summary_op = hr.summary.merge_all() if summary_op is DEFAULT else summary_op
    step = hr.train.get_global_step()
    final = FinalOpsHook(final_op, final_op_feed_dict)
    summary = FinalOpsHook(
        None if summary_op is None else [summary_op, [] if step is None else step],
        summary_op_feed_dict,
    )
    saver = None if variables_to_restore is None else hr.train.Saver(variables_to_restore)
    scaffold = Scaffold(initial_op, initial_op_feed_dict, saver=saver)
    creator = ChiefSessionCreator(scaffold, master, session_config, None, checkpoint_path)
    with MonitoredSession(creator, [summary, *(hooks or ()), final]) as session:
        for _ in itertools.islice(itertools.count(), 0 if eval_op is None else num_evals):
            if session.should_stop():
                break
            session.run(eval_op, eval_op_feed_dict)
    if summary.final_ops_values:
        text, number = summary.final_ops_values
        with hr.summary.FileWriter(logdir) as writer:
            writer.add_summary(text, None if step is None else number)
    return final.final_ops_values
