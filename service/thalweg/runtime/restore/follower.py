"""Applies a slot's changelogs to its disk."""

import logging
from bisect import bisect_left
from collections.abc import Generator, Mapping
from typing import Final, Protocol

from thalweg.broker.interface import Partition
from thalweg.core.clock import Clock
from thalweg.runtime.deployment.topic_changes import shrunk_topic
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.restore.gathering import BULK_FROM, GatheredChanges, changelog_keys
from thalweg.state.disk import Changes, DiskDamagedError
from thalweg.state.memory import MemoryDisk
from thalweg.state.open_disks import OpenDisks
from thalweg.state.stores import ChangelogPosition, Stores

log = logging.getLogger("thalweg")

_GATHER_FOR: Final = 2.0
"""The most seconds of reading that are lost when a restore starts over."""


def disk_name(slot: int) -> str:
    return f"slot-{slot}"


class FollowerServices(Protocol):
    """The part of a worker's `Services` that a follower uses, so that a command can follow changelogs too."""

    @property
    def layout(self) -> Layout: ...
    @property
    def disks(self) -> OpenDisks: ...
    @property
    def clock(self) -> Clock: ...
    @property
    def metrics(self) -> WorkerMetrics: ...


class ChangelogFollower:
    """Brings one slot's disk forward along its changelogs. It writes nothing to Kafka, so it need not own the slot.

    Each call of `follow` goes on from where the disk stands, to the bounds that it is given. A restore is one such
    call, with the bounds that were taken after the last owner's commit had ended.
    """

    def __init__(
        self, slot: int, services: FollowerServices, logs: LogReader, only: Mapping[str, Partition] | None = None
    ) -> None:
        """With `only`, it follows just these changelogs, which are given by their stores' names."""
        self.done = self.total = 0
        """The changelog offsets that the latest call has passed, and those that it has to pass."""
        self._slot = slot
        self._services = services
        self._logs = logs
        self._changelogs = services.layout.changelogs(slot) if only is None else only

    def follow(
        self, bounds: LogBounds, committed_ends: Mapping[str, int] | None
    ) -> Generator[None, None, tuple[Stores, dict[str, Changes]]]:
        """Applies what is committed, pausing for each fetch. Returns the stores, and records that undo the rest.

        `committed_ends` comes from the slot's progress. Without transactions, records may lie beyond it.
        """
        if not self._changelogs:
            return Stores(MemoryDisk()), {}
        stores, positions = self.open(bounds)
        changelogs, ends = self._changelogs, bounds.ends
        store_of = {partition: store for store, partition in changelogs.items()}
        committed = {store: ends[partition] for store, partition in changelogs.items()} | dict(committed_ends or {})
        starts = {changelogs[store]: position.offset for store, position in positions.items()}
        self.done, self.total = 0, sum(ends[partition] - start for partition, start in starts.items())
        torn: dict[str, set[bytes]] = {}
        clock, gathered, bulk = self._services.clock, GatheredChanges(), self.total > BULK_FROM
        written_at = clock.elapsed()
        for fetched in self._logs.read(starts, ends, bare=True):
            if fetched is None:
                yield
                continue
            store, offsets = store_of[fetched.partition], fetched.offsets
            before, good = positions[store], bisect_left(offsets, committed[store])
            if good:
                positions[store] = before.at(offsets[good - 1] + 1, before.synced_at)
                gathered.add(store, fetched, good)
                if not bulk or gathered.size > self._room() or clock.elapsed() - written_at > _GATHER_FOR:
                    stores.write(gathered.take(), positions, bulk=bulk)
                    written_at = clock.elapsed()
                self.done += positions[store].offset - before.offset
                self._services.metrics.note_restored(good)
            if good < (stop := bisect_left(offsets, ends[fetched.partition])):
                torn.setdefault(store, set()).update(changelog_keys(fetched.part(good, stop)))
        if gathered.size:
            stores.write(gathered.take(), positions, bulk=bulk)
        now = clock.now()
        stores.write({}, {store: position.at(committed[store], now) for store, position in positions.items()})
        return stores, {store: stores.committed(store, sorted(keys)) for store, keys in torn.items()}

    def open(self, bounds: LogBounds) -> tuple[Stores, dict[str, ChangelogPosition]]:
        """Opens the disk, or an empty one if it cannot be trusted, and finds where it stands in each changelog."""
        disks, name = self._services.disks, disk_name(self._slot)
        try:
            return self._with_positions(disks.stores(name), bounds)
        except DiskDamagedError as error:
            log.warning("slot %d: rebuilding its disk from the changelogs, because %s", self._slot, error)
            disks.destroy(name)
            return self._with_positions(disks.stores(name), bounds)

    def _room(self) -> int:
        """Returns how much it may gather. The followers that share a reader also share twice the size of its buffer."""
        return 2 * self._logs.buffer_bytes // len({partition.number for partition in self._logs.positions})

    def _with_positions(self, stores: Stores, bounds: LogBounds) -> tuple[Stores, dict[str, ChangelogPosition]]:
        layout, now = self._services.layout, self._services.clock.now()
        positions = {}
        for store, partition in self._changelogs.items():
            topic_id, held = layout.identity(partition.topic), range(bounds.starts[partition], bounds.ends[partition])
            was = stores.positions.get(store)
            if (
                was
                and was.topic_id == topic_id
                and was.offset > held.stop
                and not layout.topics[partition.topic].has_id
            ):
                # Nothing else shows that this is another topic, and a rebuild from it would lose the state.
                raise shrunk_topic(partition.topic)
            positions[store] = stores.resume(store, topic_id, held, layout.tombstone_retention, now)
        return stores, positions
