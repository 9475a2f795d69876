"""Copies what slots have committed onto local disks, for a command that is not one of the app's workers."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from thalweg.broker.interface import Broker, Partition
from thalweg.core.clock import Clock
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.progress import Progress, last_progress
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.restore.follower import ChangelogFollower
from thalweg.state.open_disks import OpenDisks
from thalweg.state.stores import Stores

PATIENCE: Final = 70.0
"""Long enough for the open transaction of an instance that was killed to time out."""


class SlotCopy(NamedTuple):
    stores: Stores
    progress: Progress


@dataclass(frozen=True)
class _Copier:
    layout: Layout
    disks: OpenDisks
    clock: Clock
    metrics: WorkerMetrics = field(default_factory=WorkerMetrics)


def copy_slots(
    broker: Broker,
    layout: Layout,
    disks: OpenDisks,
    clock: Clock,
    memory: int,
    slots: Collection[int] | None = None,
    advance: Callable[[int], object] = bool,
) -> dict[int, SlotCopy]:
    """Brings each slot's disk up to its last commit, and writes nothing to Kafka. The caller closes the disks.

    `advance` is told of the changelog records that are applied.
    """
    numbers = range(layout.slots) if slots is None else slots
    bounds, copier = LogBounds.fetch(broker, layout, numbers, PATIENCE), _Copier(layout, disks, clock)
    copies: dict[int, SlotCopy] = {}

    def copy(slot: int, progress: Progress) -> Generator[None, None, None]:
        stores, _ = yield from ChangelogFollower(slot, copier, logs).follow(bounds, progress.changelog_ends)
        copies[slot] = SlotCopy(stores, progress)

    def side_by_side(unfinished: list[Iterator[None]]) -> Iterator[None]:
        while unfinished:
            before = copier.metrics.restored_records
            unfinished = [each for each in unfinished if next(each, True) is None]
            advance(copier.metrics.restored_records - before)
            yield None

    with closing(LogReader(broker, MemoryBudget.of(memory).reader)) as logs:
        ends = {log: bounds.ends[log] for log in (Partition(layout.names.progress, slot) for slot in numbers)}
        saved = dict(logs.blocking(last_progress(logs, bounds.starts, ends), PATIENCE))
        list(logs.blocking(side_by_side([copy(slot, saved.get(slot, Progress())) for slot in numbers]), PATIENCE))
    return dict(sorted(copies.items()))
