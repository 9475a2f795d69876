"""Copies what slots have committed onto local disks, for a command that is not one of the app's workers."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from thalweg.broker.interface import Broker, Partition
from thalweg.core.clock import Clock
from thalweg.runtime.deployment.stored_steps import PATIENCE, read_progress
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.progress import Progress
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.restore.follower import ChangelogFollower
from thalweg.state.open_disks import OpenDisks
from thalweg.state.stores import Stores

_RECORDS_AT_ONCE: Final = 200_000
"""Large slots take turns. Side by side they would share the memtables, and write many small files to be merged."""


class SlotCopy(NamedTuple):
    stores: Stores
    progress: Progress


@dataclass(frozen=True)
class Copier:
    """Brings each slot's disk up to a commit of that slot, and writes nothing to Kafka. The caller closes the disks."""

    broker: Broker
    layout: Layout
    disks: OpenDisks
    clock: Clock
    buffer: int
    metrics: WorkerMetrics = field(default_factory=WorkerMetrics)

    def copy_last(self, advance: Callable[[int], object]) -> list[SlotCopy]:
        """Waits out any commit that is under way. `advance` is told of the changelog records that are applied."""
        broker, layout = self.broker, self.layout
        bounds = LogBounds.fetch(broker, layout, range(layout.slots), PATIENCE)
        return self._follow(bounds, read_progress(broker, layout.names, layout.slots), {}, advance)

    def copy_recent(self, stores: Collection[str]) -> list[SlotCopy]:
        """Copies only these stores. The app may be running, and the plan's other steps need not be deployed."""
        broker, layout = self.broker, self.layout
        saved = read_progress(broker, layout.names, layout.slots, stable=True)
        only = {slot: {store: Partition(layout.names.changelog(store), slot) for store in stores} for slot in saved}
        logs = [log for changelogs in only.values() for log in changelogs.values()]
        # Stable offsets lie between two commits, and need no open transaction to end.
        bounds = LogBounds(layout.plan.app, {}, broker.start_offsets(logs), broker.end_offsets(logs, stable=True))
        return self._follow(bounds, saved, only, bool)

    def _follow(
        self,
        bounds: LogBounds,
        saved: dict[int, Progress],
        only: Mapping[int, Mapping[str, Partition]],
        advance: Callable[[int], object],
    ) -> list[SlotCopy]:
        copies: dict[int, SlotCopy] = {}

        def copy(slot: int, follower: ChangelogFollower) -> Iterator[None]:
            stores, _ = yield from follower.follow(bounds, saved[slot].changelog_ends)
            copies[slot] = SlotCopy(stores, saved[slot])

        def side_by_side(waiting: list[int]) -> Iterator[None]:
            unfinished: dict[ChangelogFollower, Iterator[None]] = {}
            while unfinished or waiting:
                before = self.metrics.restored_records
                unfinished = {follower: each for follower, each in unfinished.items() if next(each, True) is None}
                while waiting and sum(each.total - each.done for each in unfinished) < _RECORDS_AT_ONCE:
                    follower = ChangelogFollower(slot := waiting.pop(), self, logs, only.get(slot))
                    if next(begun := copy(slot, follower), True) is None:
                        unfinished[follower] = begun
                advance(self.metrics.restored_records - before)
                yield None

        with closing(LogReader(self.broker, self.buffer)) as logs:
            list(logs.blocking(side_by_side(list(saved)), PATIENCE))
        return [copies[slot] for slot in saved]
