"""Keeps the cost of a poll, a tick and a commit to the tasks that have something to do."""

from __future__ import annotations

from itertools import count
from math import inf
from typing import TYPE_CHECKING

from thalweg.core.clock import Clock, elapsed_millis

if TYPE_CHECKING:
    from thalweg.runtime.slot.inputs import Input
    from thalweg.runtime.slot.task import Task


class Agenda:
    """Knows which of a worker's tasks are awake, which of those are ready for work, and when to wake the rest.

    A task with no work is set aside at once, but goes to sleep only when what it has done is in a checkpoint. Whatever
    changes an input from outside, as a fetch does, must wake the task that reads it.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._serials = count()
        self._ranks: dict[Task, int] = {}
        self._readers: dict[Input, Task] = {}
        self._awake: set[Task] = set()
        self._ready: set[Task] = set()
        self._timers, self._moves = _Alarms(), _Alarms()

    def add(self, task: Task) -> None:
        self._ranks[task] = next(self._serials)
        self._readers.update(dict.fromkeys(task.inputs, task))
        self.note_ready(task)

    def remove(self, task: Task) -> None:
        self.let_sleep(task, None, None)
        del self._ranks[task]
        for input_ in task.inputs:
            del self._readers[input_]

    def awake(self) -> list[Task]:
        """Returns the tasks that may have work or uncommitted changes, in the order in which they were added."""
        return sorted(self._awake, key=self._ranks.__getitem__)

    def ready(self) -> list[Task]:
        """Returns the tasks that may have work, in the same order."""
        return sorted(self._ready, key=self._ranks.__getitem__)

    def note_ready(self, task: Task) -> None:
        self._awake.add(task)
        self._ready.add(task)

    def set_aside(self, task: Task, timer: int | None) -> None:
        """The task is ready again when the time of day reaches `timer`."""
        self._ready.discard(task)
        self._timers.set(task, timer)

    def let_sleep(self, task: Task, timer: int | None, moves_at: int | None) -> None:
        """The task is also woken when `elapsed_millis` reaches `moves_at`."""
        self.set_aside(task, timer)
        self._awake.discard(task)
        self._moves.set(task, moves_at)

    def wake_reader(self, input_: Input) -> None:
        self._wake(self._readers[input_])

    def wake_due(self) -> None:
        for task in (*self._timers.take_due(self._clock.now()), *self._moves.take_due(elapsed_millis(self._clock))):
            self._wake(task)

    def wake_all(self) -> None:
        for task in self._ranks:
            self._wake(task)

    def _wake(self, task: Task) -> None:
        task.note_outside_change()
        self.note_ready(task)


class _Alarms:
    """At most one time for each task."""

    def __init__(self) -> None:
        self._times: dict[Task, int] = {}
        self._none_before = inf

    def set(self, task: Task, time: int | None) -> None:
        if time is None:
            self._times.pop(task, None)
        else:
            self._times[task], self._none_before = time, min(time, self._none_before)

    def take_due(self, now: int) -> list[Task]:
        if now < self._none_before:
            return []
        due = [task for task, time in self._times.items() if time <= now]
        for task in due:
            del self._times[task]
        self._none_before = min(self._times.values(), default=inf)
        return due
