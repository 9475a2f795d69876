"""Tables of which every worker keeps all rows. The topic is their changelog, so they stay outside transactions."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

import msgspec

from thalweg.broker.errors import OutOfRangeError
from thalweg.broker.interface import Broker, Fetched, Partition, partitions_in
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.operators.plan import GlobalSource
from thalweg.runtime.deployment.growth import SWITCHING_TIME
from thalweg.runtime.deployment.stale_rows import refuse_stale_rows
from thalweg.runtime.deployment.topics import FOR_EVER, Layout
from thalweg.runtime.formats.topic_io import LogReader, Offsets, Reading, read_lowest_first
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.slot.decoding import Decoder, raw_batch
from thalweg.runtime.slot.error_handler import ErrorHandler
from thalweg.state.disk import Disk, DiskDamagedError
from thalweg.state.open_disks import OpenDisks
from thalweg.state.store import KeyValueStore
from thalweg.state.stores import ChangelogPosition, Stores

log = logging.getLogger("thalweg")

_SHORT_ROUND: Final = 1.0
_LONGEST_REST: Final = 0.1


class GlobalTables:
    """Follows every partition of the global tables' topics, each table onto a disk of its own."""

    def __init__(
        self,
        broker: Broker,
        disks: OpenDisks,
        layout: Layout,
        registry: Registry | None,
        clock: Clock,
        errors: ErrorHandler,
        metrics: WorkerMetrics,
        buffer_bytes: int,
    ) -> None:
        self._broker = broker
        self._disks = disks
        self._topics = layout.topics
        self._first_counts = layout.first_counts
        self._switching_until = 0
        """The time until which producers may still be moving keys to new partitions."""
        self._tombstone_lives = layout.tombstone_lives
        self._overdue: dict[Partition, int] = {}
        """The partitions that may have lost a tombstone unread, each with the offset that must come next if not."""
        self._clock = clock
        self._errors = errors
        self._metrics = metrics
        self._buffer_bytes = buffer_bytes
        self._tables = {table.source.topic: _Replica(table, layout, registry) for table in layout.plan.global_sources}
        self._following: tuple[LogReader, Reading[Fetched]] | None = None
        self.loaded = not self._tables
        """Whether all have been read as far as they reached at the start. No slot works before that."""

    def store(self, name: str) -> KeyValueStore[Any] | None:
        return next((table.rows for table in self._tables.values() if table.name == name), None)

    def disk(self, name: str) -> Disk:
        return next(table.stores.disk for table in self._tables.values() if table.name == name)

    def stores(self) -> Iterator[KeyValueStore[Any]]:
        return (table.rows for table in self._tables.values() if self._following)

    def traffic(self) -> int:
        return sum(table.stores.traffic() for table in self._tables.values() if self._following)

    def follow(self, wait: float) -> bool:
        """Applies what is new, and returns whether there was anything."""
        if not self._tables:
            return False
        was_loaded, (logs, reading) = self.loaded, self._following or self._open()
        try:
            logs.fetch(0 if self.loaded else wait)
        except OutOfRangeError as error:
            raise DiskDamagedError(str(error), self._tables[error.topic].disk_name) from None
        return self._apply_fetched(reading) or self.loaded != was_loaded

    def note_growth(self) -> None:
        """Takes up the partitions that the layout has gained."""
        self._switching_until = self._clock.now() + SWITCHING_TIME
        self.close()

    def close(self) -> None:
        """Closes the tables. The next `follow` opens them again, from their disks."""
        if self._following is not None:
            self._following[0].close()
        for table in self._tables.values():
            self._disks.close(table.disk_name)
        self._following, self.loaded, self._overdue = None, not self._tables, {}

    def _open(self) -> tuple[LogReader, Reading[Fetched]]:
        partitions = partitions_in({name: self._topics[name] for name in self._tables})
        starts, ends = self._broker.start_offsets(partitions), self._broker.end_offsets(partitions, stable=True)
        for name, table in self._tables.items():
            try:
                stores, own = (
                    table.open(self._disks),
                    [partition for partition in partitions if partition.topic == name],
                )
                self._refuse_stale_rows(table, own)
                for partition in own:
                    held, now = range(starts[partition], ends[partition]), self._clock.now()
                    position = stores.resume(str(partition.number), table.identity, held, FOR_EVER, now)
                    life = self._tombstone_lives.get(partition.topic, FOR_EVER)
                    # Half the tombstones' life, so that they also outlast the catching up.
                    if str(partition.number) in stores.positions and now - position.synced_at >= life // 2:
                        self._overdue[partition] = position.offset
                    starts[partition] = position.offset
            except DiskDamagedError as error:
                raise DiskDamagedError(str(error), table.disk_name) from None
        logs = LogReader(self._broker, self._buffer_bytes)
        self._following = logs, (reading := self._read(logs, starts))
        self._apply_fetched(reading)  # Nothing is fetched yet, so this only assigns the partitions.
        return self._following

    def _refuse_stale_rows(self, table: "_Replica", partitions: list[Partition]) -> None:
        name, now = partitions[0].topic, self._clock.now()
        # Partitions that were added a moment ago have lost nothing yet.
        if (life := self._tombstone_lives.get(name)) is not None and now >= self._switching_until:
            added = partitions[self._first_counts.get(name, len(partitions)) :]
            unread = [partition for partition in added if str(partition.number) not in table.stores.positions]
            refuse_stale_rows(self._broker, f"the global table {table.name!r}", partitions, unread, now - life)

    def _read(self, logs: LogReader, positions: dict[Partition, int]) -> Reading[Fetched]:
        """Yields all records for ever. They come in rounds while a key may have unread rows in two partitions."""
        while True:
            began = self._clock.elapsed()
            switching = self._clock.now() < self._switching_until
            yield from read_lowest_first(self._broker, logs, positions, stable=not switching)
            if not self.loaded:
                self._note_loaded(positions)
            took = self._clock.elapsed() - began
            # What was written during a long round is a backlog too.
            if not switching and took < _SHORT_ROUND:
                break
            yield None
            while self._clock.elapsed() < began + took + min(20 * took, _LONGEST_REST):
                yield None
        yield from logs.read(positions, None)

    def _note_loaded(self, ends: Offsets) -> None:
        for partition, expected in self._overdue.items():
            if expected < ends[partition]:
                raise self._missed_deletions(partition)
        self._overdue.clear()
        log.info("loaded the global tables")
        self.loaded = True

    def _missed_deletions(self, partition: Partition) -> DiskDamagedError:
        reason = f"it has been away for so long that {partition.topic!r} may have dropped tombstones unread"
        return DiskDamagedError(reason, self._tables[partition.topic].disk_name)

    def _apply_fetched(self, reading: Reading[Fetched]) -> bool:
        worked = False
        try:
            while fetched := next(reading):
                self._apply(fetched)
                worked = True
        except Exception:
            self.close()  # The read has ended with the error, or has moved past records that the disk has not seen.
            raise
        return worked

    def _apply(self, fetched: Fetched) -> None:
        table, now = self._tables[fetched.partition.topic], self._clock.now()
        raw, synced_at = raw_batch(fetched, 0, len(fetched.offsets)), now
        if fetched.partition in self._overdue:
            self._overdue[fetched.partition] += len(fetched.offsets)
            if self._overdue[fetched.partition] != fetched.offsets[-1] + 1:
                raise self._missed_deletions(fetched.partition)
            synced_at = table.stores.positions[str(fetched.partition.number)].synced_at  # A crash must not hide it.

        def reject(row: int, error: Exception) -> bool:
            self._errors.reject(table.step, raw, row, error, raw)
            return True

        batch = table.decoder.decode(raw, now, reject)
        if keyless := batch.keys.count(None):
            self._metrics.count_for_good(table.step, "dropped", keyless, "null-key")
        for key, value in zip(batch.keys, batch.values, strict=True):
            if key is not None and value is not None:
                table.rows.put(key, value)
            elif key is not None:
                table.rows.delete(key)
        position = ChangelogPosition(table.identity, fetched.offsets[-1] + 1, synced_at)
        table.stores.write(table.stores.take_changes(), {str(fetched.partition.number): position})


class _Replica:
    """This worker's copy of one global table."""

    stores: Stores
    rows: KeyValueStore[Any]

    def __init__(self, table: GlobalSource, layout: Layout, registry: Registry | None) -> None:
        source = table.source
        self.name = table.name
        self.disk_name = f"global-{table.name}"
        self.step = table.step
        # Rows have no event time, so no timestamp can make one bad.
        self.decoder = Decoder(replace(source, processing_time=True), registry)
        # Rows are kept as this code's type, so another type has to read the topic afresh.
        types = msgspec.json.encode([source.key.describe(), source.value.describe()], order="sorted")
        self.identity = f"{layout.identity(source.topic)}/{hashlib.sha256(types).hexdigest()[:16]}"
        self._codec = source.value

    def open(self, disks: OpenDisks) -> Stores:
        self.stores = Stores(disks.open(self.disk_name))
        self.rows = self.stores.open(self.name, 0, self._codec.encode, self._codec.decode)
        return self.stores
