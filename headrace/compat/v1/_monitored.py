"""Sessions that restore or initialize themselves, start their queues, and call hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import headrace as hr

from . import _hooks
from ._hooks import SessionRunArgs, SessionRunContext, SessionRunHook, SessionRunValues
from ._queue_runners import start_queue_runners

__all__ = [
    "ChiefSessionCreator",
    "MonitoredSession",
    "MonitoredTrainingSession",
    "Scaffold",
    "SingularMonitoredSession",
]

_UNSET: Any = object()
_ENDINGS = (hr.errors.OutOfRangeError, StopIteration)


class Scaffold:
    """The ops that prepare a session. `finalize` makes the usual ones for those that were not given."""

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Callable[[Scaffold, Any], None] | None = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Any = None,
    ) -> None:
        self.init_op, self.init_feed_dict, self.local_init_op = (
            init_op,
            init_feed_dict,
            local_init_op,
        )
        self.init_fn = functools.partial(init_fn, self) if init_fn else None
        self.ready_op, self.ready_for_local_init_op = ready_op, ready_for_local_init_op
        self.summary_op, self.saver = summary_op, saver

    @staticmethod
    def default_local_init_op() -> Any:
        tables = hr.get_collection(hr.GraphKeys.TABLE_INITIALIZERS)
        return hr.group(hr.local_variables_initializer(), *tables)

    def finalize(self) -> Self:
        if self.init_op is None:
            self.init_op = hr.global_variables_initializer()
        if self.local_init_op is None:
            self.local_init_op = self.default_local_init_op()
        self.summary_op = self.summary_op or hr.summary.merge_all()
        self.saver = self.saver or hr.train.Saver(allow_empty=True)
        hr.get_default_graph().finalize()
        return self

    def _prepare(self, session: Any, checkpoint: Any) -> None:
        if checkpoint and self.saver:
            self.saver.restore(session, checkpoint)
        else:
            if self.init_op is not None:
                session.run(self.init_op, self.init_feed_dict)
            if self.init_fn:
                self.init_fn(session)
        _check_ready(session, self.ready_for_local_init_op)
        if self.local_init_op is not None:
            session.run(self.local_init_op)
        _check_ready(session, self.ready_op)


def _check_ready(session: Any, report: Any) -> None:
    if report is not None and (unready := session.run(report)) is not None and len(unready):
        raise RuntimeError(f"the model is not ready: {list(unready)}")


class ChiefSessionCreator:
    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config
        self._folder, self._checkpoint = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Any:
        self._scaffold.finalize()
        session = hr.Session(self._master, config=self._config)
        checkpoint = self._checkpoint or (self._folder and hr.train.latest_checkpoint(self._folder))
        self._scaffold._prepare(session, checkpoint)
        return session


class MonitoredSession:
    """Leaving its `with` block by the end of the data is no error."""

    def __init__(
        self,
        session_creator: Any = None,
        hooks: Sequence[SessionRunHook] | None = None,
        stop_grace_period_secs: float = 120,
    ) -> None:
        self._hooks, self._grace, self._is_stopping = (
            list(hooks or ()),
            stop_grace_period_secs,
            False,
        )
        for hook in self._hooks:
            hook.begin()
        self._session = (session_creator or ChiefSessionCreator()).create_session()
        self._coord = hr.train.Coordinator()
        start_queue_runners(self._session, self._coord)
        for hook in self._hooks:
            hook.after_create_session(self._session, self._coord)

    @property
    def graph(self) -> Any:
        return self._session.graph

    def _tf_sess(self) -> Any:
        return self._session

    @property
    def _sess(self) -> Any:
        """Scripts peel wrappers off by this name until they have a session that a `Saver` takes."""
        return self._session

    def should_stop(self) -> bool:
        return self._is_stopping or self._coord.should_stop() or self._session._is_closed

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        if self._is_stopping:
            raise RuntimeError("a hook has asked this session to stop; check should_stop()")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), self._session)
        feeds, wanted = dict(feed_dict or {}), {}
        for number, hook in enumerate(self._hooks):
            if (request := hook.before_run(context)) is None:
                continue
            if request.fetches is not None:
                wanted[number] = request.fetches
            if twice := feeds.keys() & (request.feed_dict or {}).keys():
                raise RuntimeError(f"{type(hook).__name__} feeds {twice}, which is fed already")
            feeds.update(request.feed_dict or {})
        try:
            results, more = self._session.run((fetches, wanted), feeds)
        except hr.errors.OpError:
            self._coord.raise_requested_exception()  # a queue may have closed because of that
            raise
        for number, hook in enumerate(self._hooks):
            hook.after_run(context, SessionRunValues(more.get(number), options, run_metadata))
        self._is_stopping = context.stop_requested
        return results

    def _close(self, has_failed: bool) -> None:
        if self._session._is_closed:
            return
        try:
            for hook in () if has_failed else self._hooks:
                hook.end(self._session)
        finally:
            try:
                self._coord.request_stop()
                self._coord.join(stop_grace_period_secs=self._grace, ignore_live_threads=True)
            finally:
                self._session.close()

    def close(self) -> None:
        self._close(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *rest: object) -> bool:
        has_failed = kind is not None and not issubclass(kind, _ENDINGS)
        self._close(has_failed)
        return not has_failed


class SingularMonitoredSession(MonitoredSession):
    def __init__(
        self,
        hooks: Any = None,
        scaffold: Any = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        creator = ChiefSessionCreator(
            scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path
        )
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Any:
        return self._session


def _period(steps: Any, seconds: Any, usual: dict[str, Any]) -> dict[str, Any] | None:
    if steps is _UNSET and seconds is _UNSET:
        return usual
    given = {"save_steps": steps, "save_secs": seconds}
    return {key: x for key, x in given.items() if x is not _UNSET and x and x > 0} or None


def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: Any = None,
    scaffold: Scaffold | None = None,
    hooks: Sequence[SessionRunHook] | None = None,
    chief_only_hooks: Sequence[SessionRunHook] | None = None,
    save_checkpoint_secs: Any = _UNSET,
    save_summaries_steps: Any = _UNSET,
    save_summaries_secs: Any = _UNSET,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: Any = _UNSET,
    summary_dir: Any = None,
) -> MonitoredSession:
    if not is_chief:
        raise NotImplementedError(
            "there are no clusters, so every session is a chief; see headrace.distribute"
        )
    scaffold, summary_dir, usual = (
        scaffold or Scaffold(),
        summary_dir or checkpoint_dir,
        list(chief_only_hooks or ()),
    )
    if summary_dir and log_step_count_steps:
        usual.append(_hooks.StepCounterHook(log_step_count_steps, output_dir=summary_dir))
    if summary_dir and (
        period := _period(save_summaries_steps, save_summaries_secs, {"save_steps": 100})
    ):
        usual.append(_hooks.SummarySaverHook(output_dir=summary_dir, scaffold=scaffold, **period))
    if checkpoint_dir and (
        period := _period(save_checkpoint_steps, save_checkpoint_secs, {"save_secs": 600})
    ):
        usual.append(_hooks.CheckpointSaverHook(checkpoint_dir, scaffold=scaffold, **period))
    creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(creator, [*usual, *(hooks or ())], stop_grace_period_secs)
