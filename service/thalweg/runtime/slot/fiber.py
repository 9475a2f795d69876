"""Runs one batch of a task's work so that it can be suspended half-way."""

from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, Final, TypeVar

from greenlet import greenlet

from thalweg.core.pausing import PAUSE
from thalweg.operators.plan import Step
from thalweg.runtime.slot.services import Services
from thalweg.runtime.staging import STAGED

T = TypeVar("T")

_TIME_SLICE: Final = 0.25


class Fiber:
    """A call stack on the worker's own thread, which hands control back while it waits for async calls or runs long.

    Steps call each other directly, and the order in which rows reach them is part of what an app computes. To suspend
    the whole stack keeps that order, and the user's code never runs on two threads.
    """

    def __init__(self, services: Services, staged: list[Callable[[], None]] | None) -> None:
        self.calls_made = self.pauses = 0
        """Of the latest job: how many rows went to async steps, and how often it was suspended for running long."""
        self._services = services
        self._staged = staged
        self._job: greenlet | None = None
        self._resumed_at = self._ran_for = 0.0
        self._calls: Future[Any] | None = None
        self._polls_left = 0

    @property
    def is_suspended(self) -> bool:
        return self._job is not None

    def run_time(self) -> float:
        """Returns the seconds for which the present job has run, without the time that it was suspended."""
        return self._ran_for + self._services.clock.elapsed() - self._resumed_at

    def start(self, job: Callable[[], None]) -> None:
        """Runs `job` until it ends or is suspended. What it raises comes out of this call, or of a later `resume`."""
        context = copy_context()
        context.run(PAUSE.set, self.pause)
        context.run(STAGED.set, self._staged)
        self._job = greenlet(partial(context.run, job))
        self._ran_for, self.calls_made, self.pauses = 0.0, 0, 0
        self.resume()

    def resume(self) -> bool:
        """Goes on with the suspended job, unless its calls are still under way. Returns whether it got further."""
        if self._job is None or (self._calls and not self._calls.done()):
            return False
        if self._polls_left:
            self._polls_left -= 1
            return True
        self._resumed_at = self._services.clock.elapsed()
        try:
            self._job.switch()
        finally:
            self._ran_for = self.run_time()
            self._resumed_at = self._services.clock.elapsed()
            if self._job.dead:
                self._job = None
        return True

    def cancel(self) -> None:
        """Unwinds the suspended job, and cancels its calls."""
        job, self._job = self._job, None
        if job:
            job.throw()

    def pause(self) -> bool:
        """Suspends the job if it has used up its time slice, and returns whether it did."""
        if self._job is None or self._services.clock.elapsed() - self._resumed_at < _TIME_SLICE:
            return False
        self.pauses += 1
        self._suspend()
        return True

    def wait_for(self, step: Step, calls: Coroutine[Any, Any, T], rows: int) -> T:
        """Runs a step's calls on the event loop, and suspends the job until they have ended."""
        loop = self._services.event_loop
        self._calls = future = loop.submit(step, calls)
        self.calls_made += rows
        try:
            if call_polls := self._services.tuning.call_polls:
                loop.wait_until(future.done)
                self._polls_left = call_polls()
            if self._polls_left or not future.done():
                self._suspend()
            if future.cancelled():
                loop.wait_until(bool)  # Only a loop that is failing cancels calls. This raises its error.
            return future.result()
        finally:
            future.cancel()
            self._calls = None

    def _suspend(self) -> None:
        assert self._job is not None and self._job.parent is not None
        with self._services.metrics.interrupted():
            self._job.parent.switch()
