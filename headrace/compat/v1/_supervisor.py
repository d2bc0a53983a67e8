"""`Supervisor`, whose threads write checkpoints and summaries as time passes."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import headrace as hr

from ._hooks import FileWriterCache
from ._monitored import Scaffold
from ._queue_runners import start_queue_runners


class Supervisor:
    USE_DEFAULT = 0

    def __init__(
        self,
        graph: Any = None,
        ready_op: Any = USE_DEFAULT,
        ready_for_local_init_op: Any = USE_DEFAULT,
        is_chief: bool = True,
        init_op: Any = USE_DEFAULT,
        init_feed_dict: Any = None,
        local_init_op: Any = USE_DEFAULT,
        logdir: Any = None,
        summary_op: Any = USE_DEFAULT,
        saver: Any = USE_DEFAULT,
        global_step: Any = USE_DEFAULT,
        save_summaries_secs: float = 120,
        save_model_secs: float = 600,
        recovery_wait_secs: float = 30,
        stop_grace_secs: float = 120,
        checkpoint_basename: str = "model.ckpt",
        *,
        summary_writer: Any = USE_DEFAULT,
        init_fn: Callable[[Any], None] | None = None,
    ) -> None:
        if not is_chief:
            raise NotImplementedError(
                "there are no clusters, so every session is a chief; see headrace.distribute"
            )

        def chosen(given: Any, usual: Callable[[], Any] = lambda: None) -> Any:
            return usual() if type(given) is int else given

        self._graph, self._logdir, self._grace = (
            graph or hr.get_default_graph(),
            logdir,
            stop_grace_secs,
        )
        self.is_chief, self.coord = True, hr.train.Coordinator()
        self.save_summaries_secs, self.save_model_secs = save_summaries_secs, save_model_secs
        self.save_path = logdir and os.path.join(logdir, checkpoint_basename)
        with self._graph.as_default():
            self.init_op, self.init_feed_dict = (
                chosen(init_op, hr.global_variables_initializer),
                init_feed_dict,
            )
            self.saver = chosen(saver, lambda: hr.train.Saver() if hr.global_variables() else None)
            self.summary_op = chosen(summary_op, hr.summary.merge_all)
            self.global_step = chosen(global_step, hr.train.get_global_step)
            self.summary_writer = chosen(
                summary_writer, lambda: logdir and FileWriterCache.get(logdir)
            )
            self._scaffold = Scaffold(
                self.init_op,
                init_feed_dict,
                (lambda _, session: init_fn(session)) if init_fn else None,
                chosen(ready_op),
                chosen(ready_for_local_init_op),
                chosen(local_init_op, Scaffold.default_local_init_op),
                saver=self.saver,
            )
        self._graph.finalize()
        self.should_stop, self.request_stop = self.coord.should_stop, self.coord.request_stop
        self.stop_on_exception, self.wait_for_stop = (
            self.coord.stop_on_exception,
            self.coord.wait_for_stop,
        )

    def prepare_or_wait_for_session(
        self,
        master: str = "",
        config: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        start_standard_services: bool = True,
    ) -> Any:
        self.coord.clear_stop()
        session = hr.Session(master, self._graph, config)
        self._scaffold._prepare(session, self._logdir and hr.train.latest_checkpoint(self._logdir))
        if start_standard_services:
            self.start_standard_services(session)
        self.start_queue_runners(session)
        return session

    def _step(self, session: Any) -> int | None:
        return None if self.global_step is None else int(session.run(self.global_step))

    def start_standard_services(self, sess: Any) -> list[threading.Thread]:
        threads = []
        if self.save_summaries_secs and self.summary_writer and self.summary_op:
            threads.append(
                self.loop(
                    self.save_summaries_secs,
                    lambda: self.summary_computed(sess, sess.run(self.summary_op)),
                )
            )
        if self.save_path and self.save_model_secs and self.saver:
            threads.append(
                self.loop(
                    self.save_model_secs,
                    lambda: self.saver.save(sess, self.save_path, self._step(sess)),
                )
            )
        return threads

    def start_queue_runners(
        self, sess: Any, queue_runners: Sequence[Any] | None = None
    ) -> list[threading.Thread]:
        if queue_runners is None:
            return start_queue_runners(sess, self.coord)
        return [
            x
            for runner in queue_runners
            for x in runner.create_threads(sess, self.coord, True, True)
        ]

    def loop(
        self,
        timer_interval_secs: float | None,
        target: Callable[..., Any],
        args: Any = None,
        kwargs: Any = None,
    ) -> threading.Thread:
        """Call `target` now and then after each interval, in a thread."""
        call = functools.partial(target, *(args or ()), **(kwargs or {}))

        def repeat() -> None:
            with self.coord.stop_on_exception():
                call()
                while not self.coord.wait_for_stop(timer_interval_secs or 0):
                    call()

        thread = threading.Thread(target=repeat, daemon=True)
        self.coord.register_thread(thread)
        thread.start()
        return thread

    def summary_computed(self, sess: Any, summary: Any, global_step: Any = None) -> None:
        if not self.summary_writer:
            raise RuntimeError("writing a summary needs a `logdir` or a `summary_writer`")
        self.summary_writer.add_summary(
            summary, self._step(sess) if global_step is None else global_step
        )

    def stop(
        self,
        threads: Any = None,
        close_summary_writer: bool = True,
        ignore_live_threads: bool = False,
    ) -> None:
        self.coord.request_stop()
        try:
            self.coord.join(threads, self._grace, ignore_live_threads)
        finally:
            if close_summary_writer and self.summary_writer:
                self.summary_writer.close()

    @contextlib.contextmanager
    def managed_session(
        self,
        master: str = "",
        config: Any = None,
        start_standard_services: bool = True,
        close_summary_writer: bool = True,
    ) -> Iterator[Any]:
        """An error of the block or of a thread is raised at the end. The end of the data is none."""
        session = self.prepare_or_wait_for_session(
            master, config, start_standard_services=start_standard_services
        )
        try:
            yield session
        except Exception as error:
            self.request_stop(error)
        finally:
            try:
                self.stop(close_summary_writer=close_summary_writer)
            finally:
                session.close()

    PrepareSession, StartQueueRunners, SummaryComputed = (
        prepare_or_wait_for_session,
        start_queue_runners,
        summary_computed,
    )
    Loop, Stop = loop, stop
