"""Reads an app's inputs to their present end, closes every window, and seals the app."""

import logging
from typing import Final

from thalweg.broker.interface import Partition
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.manifest import set_phase
from thalweg.runtime.worker.worker import Worker

log = logging.getLogger("thalweg")

_ALONE_WITHIN: Final = 15.0


def refuse_loops(plan: Plan) -> None:
    if loops := sorted(plan.outputs.keys() & {source.topic for source in plan.sources.values()}):
        raise RefusedError(
            f"the app reads {loops[0]!r}, which it also writes, so a drain would end that input before the last "
            "results were in it. Pass them on directly or through group_by, or make two apps"
        )


class Solitude:
    """Watches that a worker has all the slots, for a job that no other instance may share."""

    def __init__(self, worker: Worker, job: str) -> None:
        self._worker = worker
        self._job = job
        self._alone_at = worker.clock.elapsed()

    def runs_every_slot(self) -> bool:
        """Raises once some slots have been elsewhere for long."""
        worker = self._worker
        if len(worker.slots.states) == worker.layout.slots:
            self._alone_at = worker.clock.elapsed()
        elif worker.slots.states and worker.clock.elapsed() - self._alone_at > _ALONE_WITHIN:
            raise ThalwegError(
                f"another instance of {worker.layout.plan.app!r} has started, and {self._job} must run alone. "
                "Stop it, and try again"
            )
        return len(worker.slots.running) == worker.layout.slots


class Drain:
    """Takes a lone worker through a drain. Call `advance` after each poll, until it returns that all is done."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        layout = worker.layout
        refuse_loops(layout.plan)
        self._ends: dict[Partition, int] = {}
        self._note_ends()
        self._starts: dict[Partition, int] = {}
        self._closing = layout.closing
        self._solitude = Solitude(worker, "a drain")
        worker.drain(inputs_ended=self._closing)

    def extent(self) -> tuple[int, int]:
        """Returns how many source offsets have been read, and how many there are in all."""
        read = 0
        for slot in self._worker.slots.running.values():
            for source in (source for source in slot.sources if source.partition in self._ends):
                start = self._starts.setdefault(source.partition, min(source.offset, self._ends[source.partition]))
                read += min(source.offset, self._ends[source.partition]) - start
        return read, sum(self._ends[partition] - start for partition, start in self._starts.items())

    def advance(self) -> bool:
        worker, app = self._worker, self._worker.layout.plan.app
        slots = worker.slots.running.values()
        if not self._solitude.runs_every_slot():
            return False
        if not self._closing:
            self._note_ends()
            read = all(source.offset >= self._ends[source.partition] for slot in slots for source in slot.sources)
            read = read and all(task.replayer.is_done and not task.is_mid_batch for task in worker.slots.tasks())
            # Sealed only once every record is committed, so that a bad one leaves the app as it was.
            if read and worker.commit():
                log.info("read the inputs to their end; closing every window")
                set_phase(worker.broker, app, "closing", worker.clock.now())
                self._closing = True
                worker.drain(inputs_ended=True)
            return False
        if not all(task.finished for task in worker.slots.tasks()) or worker.deliveries.are_under_way:
            return False
        if not (worker.commit() and worker.deliveries.are_done() and worker.commit()):
            return False
        set_phase(worker.broker, app, "sealed", worker.clock.now())
        self._sum_up()
        return True

    def _note_ends(self) -> None:
        """Asks at the start, and again if an input has gained partitions."""
        layout = self._worker.layout
        partitions = [partition for step in layout.plan.sources for partition in layout.partitions(step)]
        if len(partitions) > len(self._ends):
            self._ends = self._worker.broker.end_offsets(partitions, stable=True)

    def _sum_up(self) -> None:
        worker = self._worker
        worker.losses.tell(worker.clock.elapsed(), at_once=True)
        losses = worker.losses.totals()
        log.log(
            max((loss.cause.level for loss in losses), default=logging.INFO),
            "drained; %r is sealed until `thalweg reset`. In this run, %s",
            worker.layout.plan.app,
            "; ".join(loss.what for loss in losses) or "no record was left out",
        )
