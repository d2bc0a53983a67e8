"""What a monitored session calls around each run."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import headrace as hr

from ..._src.shape.paths import as_path
from ._legacy import get_logger

__all__ = [
    "CheckpointSaverHook", "CheckpointSaverListener", "FeedFnHook", "FinalOpsHook",
    "LoggingTensorHook", "NanLossDuringTrainingError", "NanTensorHook", "SecondOrStepTimer",
    "SessionRunArgs", "SessionRunContext", "SessionRunHook", "SessionRunValues", "StepCounterHook",
    "StopAtStepHook", "SummarySaverHook",
]  # fmt: skip


class FileWriterCache:
    """One writer for each folder, since TensorBoard follows only a folder's newest file."""

    _writers: dict[str, Any] = {}  # noqa: RUF012

    @classmethod
    def get(cls, logdir: Any) -> Any:
        if (key := str(as_path(logdir).resolve())) not in cls._writers:
            cls._writers[key] = hr.summary.FileWriter(logdir, hr.get_default_graph())
        return cls._writers[key]

    @classmethod
    def clear(cls) -> None:
        while cls._writers:
            cls._writers.popitem()[1].close()


class SessionRunArgs(NamedTuple):
    fetches: Any
    feed_dict: Any = None
    options: Any = None


class SessionRunValues(NamedTuple):
    results: Any
    options: Any
    run_metadata: Any


class SessionRunContext:
    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self.original_args, self.session, self.stop_requested = original_args, session, False

    def request_stop(self) -> None:
        self.stop_requested = True


class SessionRunHook:
    def begin(self) -> None:
        """The last chance to add ops."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """The variables have their values."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """What else the run is to fetch and be fed."""
        return None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """The results are those of what `before_run` asked for."""

    def end(self, session: Any) -> None:
        """Not called after an error, other than the end of the data."""


def _one_of(**given: Any) -> None:
    if sum(value is not None for value in given.values()) != 1:
        raise ValueError(f"give exactly one of {' and '.join(given)}")


class SecondOrStepTimer:
    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        _one_of(every_secs=every_secs, every_steps=every_steps)
        self._periods = every_secs, every_steps
        self.reset()

    def reset(self) -> None:
        self._last: tuple[float, int] | None = None

    def should_trigger_for_step(self, step: int) -> bool:
        if self._last is None:
            return True
        passed = time.time() - self._last[0], step - self._last[1]
        return passed[1] != 0 and any(
            y is not None and x >= y for x, y in zip(passed, self._periods, strict=True)
        )

    def update_last_triggered_step(self, step: int) -> tuple[Any, Any]:
        """The seconds and the steps since the last time."""
        last, self._last = self._last, (time.time(), step)
        return (self._last[0] - last[0], step - last[1]) if last else (None, None)

    def last_triggered_step(self) -> int | None:
        return self._last[1] if self._last else None


class _StepHook(SessionRunHook):
    def begin(self) -> None:
        self._global_step = hr.train.get_global_step()
        if self._global_step is None:
            raise RuntimeError(
                f"{type(self).__name__} needs a global step; see train.get_or_create_global_step"
            )

    def _step(self, session: Any) -> int:
        return int(session.run(self._global_step))


class StopAtStepHook(_StepHook):
    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        _one_of(num_steps=num_steps, last_step=last_step)
        self._count, self._last_step = num_steps or 0, last_step

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._last_step is None:
            self._last_step = self._step(session) + self._count

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= (self._last_step or 0):
            run_context.request_stop()


class CheckpointSaverListener:
    def begin(self) -> None:
        """As a hook's."""

    def before_save(self, session: Any, global_step_value: int) -> None:
        """A checkpoint is about to be written."""

    def after_save(self, session: Any, global_step_value: int) -> bool | None:
        """True stops the training."""
        return None

    def end(self, session: Any, global_step_value: int) -> None:
        """As a hook's."""


class CheckpointSaverHook(_StepHook):
    def __init__(
        self,
        checkpoint_dir: Any,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Any = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Sequence[CheckpointSaverListener] | None = None,
    ) -> None:
        self._path, self._timer = (
            os.path.join(checkpoint_dir, checkpoint_basename),
            SecondOrStepTimer(save_secs, save_steps),
        )
        self._saver, self._scaffold, self._listeners = saver, scaffold, listeners or ()

    def begin(self) -> None:
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        with session.graph.as_default():
            self._saver = (
                self._saver or (self._scaffold and self._scaffold.saver) or hr.train.Saver()
            )
        if state := hr.train.get_checkpoint_state(os.path.dirname(self._path)):
            self._saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
        self._save(session, self._step(session))

    def _save(self, session: Any, step: int) -> bool:
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        get_logger().info("Saving checkpoints for %d into %s.", step, self._path)
        self._saver.save(session, self._path, step)
        stops = [listener.after_save(session, step) for listener in self._listeners]
        return any(stops)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        if (step := self._step(session)) != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)


class _WritingHook(_StepHook):
    def __init__(self, timer: SecondOrStepTimer, output_dir: Any, writer: Any) -> None:
        self._timer, self._output_dir, self._writer = timer, output_dir, writer

    def begin(self) -> None:
        super().begin()
        if self._output_dir and not self._writer:
            self._writer = FileWriterCache.get(self._output_dir)


class StepCounterHook(_WritingHook):
    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
    ) -> None:
        super().__init__(SecondOrStepTimer(every_n_secs, every_n_steps), output_dir, summary_writer)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._timer.should_trigger_for_step(step := self._step(run_context.session)):
            seconds, steps = self._timer.update_last_triggered_step(step)
            if seconds:
                get_logger().info("global_step/sec: %g", steps / seconds)
            if seconds and self._writer:
                rate = hr.Summary.Value(tag="global_step/sec", simple_value=steps / seconds)
                self._writer.add_summary(hr.Summary(value=[rate]), step)


class SummarySaverHook(_WritingHook):
    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: Any = None,
    ) -> None:
        _one_of(scaffold=scaffold, summary_op=summary_op)
        super().__init__(SecondOrStepTimer(save_secs, save_steps), output_dir, summary_writer)
        self._scaffold, self._summary_op = scaffold, summary_op

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        summary = self._scaffold.summary_op if self._scaffold else self._summary_op
        if (
            summary
            and self._writer
            and self._timer.should_trigger_for_step(self._step(run_context.session) + 1)
        ):
            return SessionRunArgs(summary if isinstance(summary, list) else [summary])
        return None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if run_values.results:
            self._timer.update_last_triggered_step(step := self._step(run_context.session))
            for summary in run_values.results:
                self._writer.add_summary(summary, step)


class LoggingTensorHook(SessionRunHook):
    def __init__(
        self,
        tensors: Any,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[Any], str] | None = None,
    ) -> None:
        is_only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if is_only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        self._tensors = (
            dict(tensors)
            if isinstance(tensors, Mapping)
            else {getattr(x, "name", x): x for x in tensors}
        )
        self._at_end, self._formatter, self._runs = at_end, formatter, 0

    def begin(self) -> None:
        for key, x in self._tensors.items():
            self._tensors[key] = f"{x}:0" if isinstance(x, str) and ":" not in x else x

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        is_due = self._timer and self._timer.should_trigger_for_step(self._runs)
        return SessionRunArgs(self._tensors) if is_due else None

    def _log(self, values: Mapping[str, Any]) -> None:
        plain = ", ".join(f"{key} = {value}" for key, value in values.items())
        get_logger().info("%s", self._formatter(values) if self._formatter else plain)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._timer and run_values.results is not None:
            self._timer.update_last_triggered_step(self._runs)
            self._log(run_values.results)
        self._runs += 1

    def end(self, session: Any) -> None:
        if self._at_end:
            self._log(session.run(self._tensors))


class NanLossDuringTrainingError(RuntimeError):
    pass


class NanTensorHook(SessionRunHook):
    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss, self._fails = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fails:
                raise NanLossDuringTrainingError("the loss has become NaN")
            get_logger().warning("Stopping, since the loss has become NaN.")
            run_context.request_stop()


class FeedFnHook(SessionRunHook):
    def __init__(self, feed_fn: Callable[[], Any]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())


class FinalOpsHook(SessionRunHook):
    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._fetches, self._feeds, self.final_ops_values = final_ops, final_ops_feed_dict, None

    def end(self, session: Any) -> None:
        if self._fetches is not None:
            self.final_ops_values = session.run(self._fetches, self._feeds)
