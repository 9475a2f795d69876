"""What a worker's time goes on: work, waiting for records, or waiting for Kafka."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import Enum, auto
from typing import Final, NamedTuple

_USUAL_WAIT: Final = 0.5
"""A worker that has caught up may wait this long for Kafka, as for a commit, and hold nothing up."""
_NEGLIGIBLE: Final = 0.0005


class Spent(NamedTuple):
    """Seconds, since the worker started. For the rest of the time it was idle."""

    busy: float = 0.0
    backpressure: float = 0.0


class _Doing(Enum):
    WORK = auto()
    WAITING = auto()
    KAFKA = auto()


class _Stretch(NamedTuple):
    """The time since the worker last turned to something else."""

    doing: _Doing
    began: float
    cpu_before: float
    spent_before: Spent


class Activity:
    """Times the thread that makes it. Any thread may call `spent`, also while that one is blocked.

    Inside `working` all time is busy, so a function that sleeps fills a worker as one that computes does. Elsewhere
    only the time on a core, or waiting for one, is. So a call to Kafka needs no mark, unless it is amid work.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._has_backlog = False
        self._queued = _seconds_queued()
        self._stretch = _Stretch(_Doing.KAFKA, time.monotonic(), time.thread_time(), Spent())

    def working(self) -> AbstractContextManager[None]:
        return self._doing(_Doing.WORK)

    def waiting(self) -> AbstractContextManager[None]:
        """Marks a wait for something to do."""
        return self._doing(_Doing.WAITING)

    def on_kafka(self) -> AbstractContextManager[None]:
        """Marks a call that may wait for the brokers. That is backpressure if records wait too, or if it lasts."""
        return self._doing(_Doing.KAFKA)

    def note_backlog(self, has_backlog: bool) -> None:
        self._has_backlog = has_backlog

    def spent(self) -> Spent:
        # Another thread's CPU time cannot be read on every system, so a stretch gets its own once it has ended.
        return self._spent_by(self._stretch, time.monotonic(), 0.0)

    @contextmanager
    def _doing(self, doing: _Doing) -> Iterator[None]:
        before = self._turn_to(doing)
        try:
            yield
        finally:
            self._turn_to(before)

    def _turn_to(self, doing: _Doing) -> _Doing:
        last = self._stretch
        if doing is not last.doing and threading.get_ident() == self._thread:
            now, cpu = time.monotonic(), time.thread_time()
            runnable = cpu - last.cpu_before
            if now - last.began - runnable > _NEGLIGIBLE:
                before, self._queued = self._queued, _seconds_queued()
                runnable = min(runnable + self._queued - before, now - last.began)
            self._stretch = _Stretch(doing, now, cpu, self._spent_by(last, now, runnable))
        return last.doing

    def _spent_by(self, stretch: _Stretch, now: float, runnable: float) -> Spent:
        (busy, backpressure), seconds = stretch.spent_before, now - stretch.began
        if stretch.doing is _Doing.WORK:
            return Spent(busy + seconds, backpressure)
        if stretch.doing is _Doing.KAFKA:
            backpressure += max(0.0, seconds - runnable - (0.0 if self._has_backlog else _USUAL_WAIT))
        return Spent(busy + runnable, backpressure)


def _seconds_queued() -> float:
    """Returns how long this thread has waited for a core, on Linux. A CPU limit must not pass for a slow broker."""
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", buffering=0) as figures:
        return int(figures.read(100).split()[1]) / 1e9
    return 0.0
