"""Reads logs up to a known end, and appends a few records, outside the worker's inputs and transactions."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from typing import Final, TypeAlias, TypeVar

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker, Fetched, Partition, Records
from thalweg.runtime.formats.reading import ReadSizer

T = TypeVar("T")

Offsets: TypeAlias = Mapping[Partition, int]
Reading: TypeAlias = Iterator[T | None]
"""A read that never blocks. It yields `None` whenever it needs its `LogReader` to fetch more."""

READ_AT_ONCE: Final = 4000
_BUFFER: Final = 2**20
_WAIT: Final = 0.1


class LogReader:
    """One consumer that serves any number of reads, each on partitions of its own.

    The worker calls `fetch` and advances each read between its other work. Other callers use `blocking`.
    """

    def __init__(self, broker: Broker, buffer_bytes: int = _BUFFER) -> None:
        self.positions: dict[Partition, int] = {}
        """For each partition that is being read, the offset below which everything has been yielded."""
        self.moves = 0
        """Rises whenever a read begins or gets further."""
        self.buffer_bytes = buffer_bytes
        self._reader = broker.reader(buffer_bytes)
        self._sizer = ReadSizer(self._reader, READ_AT_ONCE, max(buffer_bytes // 2, _BUFFER))
        self._fetched: dict[Partition, list[Fetched]] = {}

    def fetch(self, wait: float) -> None:
        """Fetches more, once the reads have taken all that was fetched before."""
        if self.positions and not self._fetched:
            for fetched in self._sizer.read(wait):
                self._fetched.setdefault(fetched.partition, []).append(fetched)

    def read(self, starts: Offsets, ends: Offsets | None, *, bare: bool = False) -> Reading[Fetched]:
        """Yields the committed records from `starts` up to at least `ends`, or for ever if there are none.

        It ends by position, since markers, aborted records and compacted ones are never delivered.
        With `bare`, the records come without their timestamps and headers.
        """
        unread = {partition: at for partition, at in starts.items() if ends is None or at < ends[partition]}
        if unread:
            self._reader.assign(unread, bare=bare)
            self.positions.update(unread)
            self.moves += 1
        while unread:
            yield None
            for partition in unread:
                yield from self._fetched.pop(partition, ())
            positions = self._reader.positions(unread)
            self.positions.update(positions)
            self.moves += positions != unread
            unread = {partition: at for partition, at in positions.items() if ends is None or at < ends[partition]}
            self.cancel(positions.keys() - unread.keys())

    def blocking(
        self, reading: Reading[T], patience: float = 30.0, on_stall: Callable[[], bool] | None = None
    ) -> Iterator[T]:
        """Runs a read to its end. Raises `UnavailableError` if it gets no further for `patience` seconds.

        With `on_stall`, that is called instead, and returns whether to go on waiting.
        """
        moves, waits = self.moves, 0
        for item in reading:
            if item is not None:
                yield item
                continue
            moves, waits = self.moves, waits + 1 if self.moves == moves else 0
            if waits * _WAIT > patience:
                if on_stall is None:
                    topic = next(iter(self.positions)).topic
                    raise UnavailableError(f"could not read {topic!r} to its end. Check the brokers, and try again")
                if not on_stall():
                    return
                waits = 0
            self.fetch(_WAIT)

    def cancel(self, partitions: Collection[Partition]) -> None:
        """Stops reading these partitions. A read that still has them must not be advanced again."""
        for partition in partitions:
            del self.positions[partition]
            self._fetched.pop(partition, None)
        if partitions:
            self._reader.unassign(partitions)

    def close(self) -> None:
        self._reader.close()


def read_range(broker: Broker, starts: Offsets, ends: Offsets) -> Iterator[Fetched]:
    """Yields the committed records from `starts` up to at least `ends`, waiting for them as need be."""
    with closing(LogReader(broker)) as logs:
        yield from logs.blocking(logs.read(starts, ends))


def read_lowest_first(
    broker: Broker, logs: LogReader, positions: dict[Partition, int], *, stable: bool
) -> Reading[Fetched]:
    """Yields the records from `positions` to the present ends, which then become the positions.

    Each key's records come in order even if its topic's partition count has been multiplied, however often. That moves
    a key to a partition whose number is more than twice as high, so partitions are read by the length of their number.
    """
    groups: dict[int, list[Partition]] = {}
    for partition in sorted(positions, key=lambda partition: -partition.number):
        groups.setdefault(partition.number.bit_length(), []).append(partition)
    # From the highest down, so that all that was written before a record that is read, is read too.
    for ends in reversed([broker.end_offsets(group, stable=stable) for group in groups.values()]):
        for fetched in logs.read({partition: positions[partition] for partition in ends}, ends):
            if fetched is None or fetched.offsets[-1] < ends[fetched.partition]:
                yield fetched
            elif count := bisect_left(fetched.offsets, ends[fetched.partition]):
                yield fetched.part(0, count)
        positions.update({partition: max(end, positions[partition]) for partition, end in ends.items()})


def append(broker: Broker, records: Mapping[Partition, Records]) -> None:
    """Writes records outside any transaction, and waits until they are stored."""
    with closing(broker.writer(16 * _BUFFER)) as writer:
        for partition, batch in records.items():
            writer.send(partition.topic, batch, partition.number)
        writer.flush()
