"""The thread that runs an embedded instance, and the calls that other threads make to it."""

import atexit
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import ExitStack, suppress
from functools import partial
from types import TracebackType
from typing import Any, TypeVar

from thalweg.cli.failures import printable, traceback_of
from thalweg.cli.run.instance import InstanceSetup
from thalweg.cli.run.supervisor import Supervisor
from thalweg.cli.run.working import work
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.runtime.worker.guest import Guest, StartCancelled
from thalweg.server.handles.local import LocalHandle
from thalweg.server.http.serving import Serving

log = logging.getLogger("thalweg")

T = TypeVar("T")


class NotReadyError(ThalwegError, TimeoutError):
    """The app, or a part of a store, was not ready within the time-out. A later call may succeed."""


class StoppedError(ThalwegError):
    """The call came after the instance had ended, or was still waiting then."""


def _event() -> Future[Any]:
    """Returns a future that many may wait for, and that none of them can cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


class Background:
    """Runs an instance until it fails, has drained, or is asked to leave. Any thread may use it."""

    def __init__(self, instance: InstanceSetup, stack: ExitStack) -> None:
        """It closes `stack` at its end."""
        self.instance = instance
        self.started: Future[None] = _event()
        """Done once nothing can refuse the start any more, or at the end."""
        self.ended: Future[None] = _event()
        self.failure: ThalwegError | None = None
        self.failure_was_raised = False
        self._traceback: TracebackType | None = None
        self._stack = stack
        self._guest = Guest(self._note_start)
        self._serving: Future[Serving] = _event()
        self._calls: set[Future[Any]] = set()
        # A daemon, or a program that forgets to stop it would never get as far as `atexit`.
        self._thread = threading.Thread(target=self._run, name=f"thalweg-{instance.plan.app}", daemon=True)
        atexit.register(self._stop_at_exit)
        self._thread.start()

    @property
    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def leave(self) -> None:
        self._guest.leave()

    def submit(self, call: Callable[[Serving], Coroutine[Any, Any, T]]) -> Future[T]:
        """Runs a call on the server's event loop, once there is one. At the end it fails with `StoppedError`."""
        outcome: Future[T] = Future()
        self._calls.add(outcome)
        outcome.add_done_callback(self._calls.discard)
        if self.ended.done():
            self._end_calls()
        else:
            self._serving.add_done_callback(partial(_begin, call, outcome))
        return outcome

    def refuse_own_thread(self) -> None:
        if self.is_current_thread:
            raise RefusedError("the app's own functions cannot wait for the app. To read a table in them, join it")

    def raise_failure(self) -> None:
        if self.failure:
            self.failure_was_raised = True
            raise self.failure.with_traceback(self._traceback)  # Or it would grow with every call.

    def _run(self) -> None:
        try:
            with self._stack as stack, suppress(StartCancelled):
                (self._work_alone if self.instance.workers == 1 else self._supervise)(stack)
        except ThalwegError as error:
            self._fail(error)
        except BaseException as error:
            unexpected = ThalwegError(f"the app failed with {error!r:.1000}")
            unexpected.__cause__ = error
            self._fail(unexpected)
        finally:
            atexit.unregister(self._stop_at_exit)
            self.ended.set_result(None)
            self._note_start()
            self._end_calls()

    def _work_alone(self, stack: ExitStack) -> None:
        plan, job, handle = self.instance.plan, self.instance.job, LocalHandle()
        broker = stack.enter_context(job.connection.broker(plan.app))
        self._serving.set_result(self.instance.serve([handle], stack))
        work(plan, job, broker, handle, show_progress=False, guest=self._guest)

    def _supervise(self, stack: ExitStack) -> None:
        supervisor = Supervisor(self.instance.worker_jobs())
        self._serving.set_result(self.instance.serve(supervisor.handles, stack))
        self._note_start()
        if code := supervisor.run_until(self._guest.asked_to_leave.is_set):
            kind = RefusedError if code == 2 else ThalwegError
            raise kind(supervisor.failure or f"a worker ended with code {code}; its standard error says why")

    def _note_start(self) -> None:
        if not self.started.done():
            self.started.set_result(None)

    def _fail(self, error: ThalwegError) -> None:
        self.failure, self._traceback = error, error.__traceback__
        # The host may not call again for a long time.
        cause = error.__cause__ if traceback_of(error) else None
        log.error("%r has failed: %s", self.instance.plan.app, printable(str(error)), exc_info=cause)

    def _end_calls(self) -> None:
        for outcome in self._calls.copy():
            with suppress(InvalidStateError):
                outcome.set_exception(StoppedError(f"the app {self.instance.plan.app!r} has stopped"))

    def _stop_at_exit(self) -> None:
        if self._thread.is_alive():  # It is not in a process that the host has forked.
            self.leave()
            wait([self.ended])


def _begin(call: Callable[[Serving], Coroutine[Any, Any, T]], outcome: Future[T], serving: Future[Serving]) -> None:
    def finish(running: Future[T]) -> None:
        # If the server's end has cancelled it, `_end_calls` follows.
        with suppress(InvalidStateError):
            if running.cancelled():
                return
            if error := running.exception():
                outcome.set_exception(error)
            else:
                outcome.set_result(running.result())

    if running := serving.result().submit(call):
        running.add_done_callback(finish)
        outcome.add_done_callback(lambda _: outcome.cancelled() and running.cancel())
