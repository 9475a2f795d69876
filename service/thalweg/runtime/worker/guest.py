"""A worker in a process that belongs to another program."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from thalweg.core.clock import SystemClock
from thalweg.runtime.worker.worker import Worker


class StartCancelled(BaseException):
    """The worker was asked to leave while it waited for something that it needs in order to start."""


class Guest(SystemClock):
    """Takes the place of signals. It is also the clock of the start, so that asking to leave ends any wait there."""

    def __init__(self, on_start: Callable[[], None]) -> None:
        self._on_start = on_start
        self.asked_to_leave = threading.Event()
        self._worker: Worker | None = None

    def leave(self) -> None:
        """Any thread may call it, at any time."""
        self.asked_to_leave.set()
        if worker := self._worker:
            worker.leave()

    def sleep(self, seconds: float) -> None:
        if self.asked_to_leave.wait(seconds):
            raise StartCancelled

    @contextmanager
    def running(self, worker: Worker) -> Iterator[None]:
        self._worker = worker
        if self.asked_to_leave.is_set():
            worker.leave()
        self._on_start()
        try:
            yield
        finally:
            self._worker = None
