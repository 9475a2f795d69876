"""Brings an app to a cut at which no row is between two slots, so that its stores and offsets are all of its state."""

import logging
from contextlib import closing
from typing import Final

from thalweg.broker.interface import Broker
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.members import wait_until_stopped
from thalweg.runtime.deployment.replay_log import ReplayLog
from thalweg.runtime.deployment.startup import prepare
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.settings import Settings
from thalweg.runtime.slot.services import Tuning
from thalweg.runtime.slot.table_bootstrap import awaited_inputs
from thalweg.runtime.worker.drain import Solitude
from thalweg.runtime.worker.worker import Worker
from thalweg.state.disk import Disks

log = logging.getLogger("thalweg")

_OUTAGE_PATIENCE: Final = 30.0
_PATIENCE_FOR_MERGES: Final = 10.0


class CleanStop:
    """Has a lone worker pause its sources, empty the repartition topics and commit. Time neither ends nor moves on.

    Call `advance` after each poll. Once it returns True, close the worker without a commit or another poll.

    Some sources are read first, at least to their present ends: the tables that streams wait for, and any with more
    partitions than slots, since a key's older records must not be left unread in a partition that its slot gives up.
    """

    def __init__(self, worker: Worker, read_to: Offsets | None = None) -> None:
        """`read_to` gives more source partitions to read first, each at least to this offset."""
        self._worker, self._solitude = worker, Solitude(worker, "a clean stop")
        layout, plan = worker.layout, worker.layout.plan
        grown = {step for step in plan.sources if len(layout.partitions(step)) > layout.widths[step]}
        whole = grown | (awaited_inputs(plan) & plan.sources.keys())
        self._source_ends = dict(read_to or {})
        if partitions := [partition for step in whole for partition in layout.partitions(step)]:
            self._source_ends |= worker.broker.end_offsets(partitions, stable=True)
        read = {partition.topic for partition in self._source_ends}
        self._unread = {step for step, source in plan.sources.items() if source.topic not in read}
        worker.fetcher.stop_only(self._unread)
        worker.drain(inputs_ended=False)
        self._shuffled = [partition for step in plan.shuffles for partition in layout.partitions(step)]
        self._shuffled_ends: Offsets = {}
        # Such a watermark rises whenever it is looked at, so there is always a newer one to send.
        self._drifts = any(source.advance_when_idle for source in plan.sources.values())

    def advance(self) -> bool:
        worker = self._worker
        if not self._solitude.runs_every_slot():
            return False
        for task in (tasks := worker.slots.tasks()):
            task.ignore_clock()
        # Asked each time, because an abort takes the slots back.
        paused = self._has_reached(self._source_ends) and all(task.bootstrap.is_done for task in tasks)
        worker.fetcher.stop_only(worker.layout.plan.sources if paused else self._unread)
        if not (paused and self._is_at_rest() and worker.commit(finishing=not self._drifts)):
            return False
        # What that commit has sent to the repartition topics is read next, until a commit sends nothing.
        self._shuffled_ends = worker.broker.end_offsets(self._shuffled) if self._shuffled else {}
        # The delivery topics are left behind too, and a key's next rows must not overtake those that are in them.
        return self._is_at_rest() and worker.deliveries.are_done(_OUTAGE_PATIENCE) and worker.commit()

    def _is_at_rest(self) -> bool:
        working = any(
            task.busy or task.is_mid_batch or not task.replayer.is_done for task in self._worker.slots.tasks()
        )
        return not (working or self._worker.deliveries.are_under_way) and self._has_reached(self._shuffled_ends)

    def _has_reached(self, ends: Offsets) -> bool:
        inputs = self._worker.fetcher.inputs
        return all(partition in inputs and inputs[partition].offset >= end for partition, end in ends.items())


def merge_the_rest(worker: Worker) -> None:
    """Has the last worker, once it is stopping, read the combined rows that are left. Close it with a commit next.

    The code that starts after it may be an earlier release, or have other steps behind a shuffle.
    """
    gate, give_up_at = worker.ownership.combining, worker.clock.elapsed() + _PATIENCE_FOR_MERGES
    if not (gate.is_needed and worker.stopping and worker.ownership.is_last) or worker.broker.unreachable_for():
        return
    gate.shut()
    worker.fetcher.stop_only(worker.layout.plan.sources)
    worker.commit()
    while not (worker.ownership.is_last and gate.are_read(worker.fetcher.inputs.values())):
        if worker.clock.elapsed() > give_up_at or worker.broker.unreachable_for():
            log.info("combined rows may be left unread, which only matters if an earlier release of thalweg runs next")
            return
        worker.poll()


def stop_cleanly(
    broker: Broker,
    plan: Plan,
    settings: Settings,
    disks: Disks,
    clock: Clock,
    registry: Registry | None = None,
    *,
    tuning: Tuning | None = None,
    read_to: Offsets | None = None,
) -> Layout:
    """Runs a worker through a `CleanStop`, and returns the app's layout. It refuses an app that is running."""
    wait_until_stopped(broker, plan.app, clock)
    worker = Worker(prepare(broker, plan, settings, clock), settings, broker, disks, clock, "@stop", registry, tuning)
    try:
        stop = CleanStop(worker, read_to)
        while not stop.advance():
            worker.poll()
        if taken_below := min(task.replayer.lowest for task in worker.slots.tasks()):
            # Slots that start from this cut begin at the replay log's start, so it must hold nothing that was taken.
            with closing(ReplayLog(broker, plan.app, settings, clock)) as replays:
                replays.refresh()
                replays.purge(taken_below)
    finally:
        worker.close(commit=False)
    return worker.layout
