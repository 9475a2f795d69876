"""Runs tasks, and deals with a batch that takes long."""

from collections.abc import Callable
from typing import Final

from thalweg.core.clock import Clock
from thalweg.operators.plan import Step
from thalweg.runtime.slot.agenda import Agenda
from thalweg.runtime.slot.task import Task
from thalweg.runtime.worker.health import BatchAbandonedError

WAIT_FOR_CALLS: Final = 0.01


class TaskRunner:
    """Has one task work at a time, and returns only when a commit would be possible.

    Whenever it gives a batch up, it raises `BatchAbandonedError`, and the worker must abort.
    """

    def __init__(self, agenda: Agenda, clock: Clock, between_slices: Callable[[], None]) -> None:
        """`between_slices` is called several times a second while a batch holds the commit up."""
        self._agenda = agenda
        self._clock = clock
        self._between_slices = between_slices
        self._running: Task | None = None

    def run(self, task: Task, work: Callable[[], object]) -> bool:
        """Calls one of the task's methods, and returns whether it did any work."""
        self._running = task
        try:
            worked = bool(work())
            while not task.give_up_if_overlong():
                if not task.holds_up_commit:
                    return worked
                self._between_slices()
                if task.holds_up_commit:  # A rebalance may have ended the batch, or the task.
                    task.process()
            step = self.running_step() or task.steps[0]
            raise BatchAbandonedError(f"{step.label} has turned slow, and smaller batches will be committed sooner")
        finally:
            self._running = None

    def finish_batches(self, patience: float) -> None:
        """Gives the batches under way some seconds to end. Those that only wait for calls may then be left."""
        deadline = self._clock.elapsed() + patience
        while (tasks := self.mid_batch()) and self._clock.elapsed() < deadline:
            if not sum(task.process() for task in tasks):
                self._clock.sleep(WAIT_FOR_CALLS)
        if any(task.holds_up_commit for task in tasks):
            raise BatchAbandonedError("a commit could not wait for a long batch")

    def mid_batch(self) -> list[Task]:
        return [task for task in self._agenda.ready() if task.is_mid_batch]

    def running_step(self) -> Step | None:
        """Returns the step whose call the worker is in, if any. Any thread may call it."""
        return next(reversed(task.dataflow.steps_running[:]), None) if (task := self._running) else None
