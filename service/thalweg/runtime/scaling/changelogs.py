"""Fills new changelogs, and reads them back to see that they hold exactly what was sent."""

from array import array
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Final, NamedTuple, cast
from zlib import crc32

from thalweg.broker.interface import Broker, Partition, Records
from thalweg.broker.limits import TopicLimits
from thalweg.core.clock import Clock
from thalweg.core.errors import ThalwegError
from thalweg.runtime.deployment.topics import LARGEST_INTERNAL_RECORD
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.memory import MemoryBudget

_PATIENCE: Final = 60.0
_Column = Sequence[bytes]


class Digest(NamedTuple):
    """Sums up a run of records, in their order, however it is cut into batches. No Python runs for a record."""

    records: int = 0
    keys: int = 0
    values: int = 0
    key_sizes: int = 0
    value_sizes: int = 0

    def plus(self, keys: _Column, values: _Column) -> "Digest":
        return Digest(
            self.records + len(keys),
            crc32(b"".join(keys), self.keys),
            crc32(b"".join(values), self.values),
            crc32(array("I", map(len, keys)), self.key_sizes),
            crc32(array("I", map(len, values)), self.value_sizes),
        )


class NewChangelogs:
    """Writes to partitions that nobody else knows of yet, so it needs no transaction."""

    def __init__(self, broker: Broker, partitions: Collection[Partition], clock: Clock, memory: int) -> None:
        self._broker = broker
        self._clock = clock
        self._budget = MemoryBudget.of(memory)
        self._sent = dict.fromkeys(partitions, Digest())
        limits = (TopicLimits.of(broker.topic_config(topic)) for topic in {each.topic for each in partitions})
        largest = min((limit.largest for limit in limits), default=None)
        # Half of the buffer is the limit on one record.
        self._writer = broker.writer(2 * LARGEST_INTERNAL_RECORD, None, _PATIENCE, largest, tracks=False)

    @property
    def entries(self) -> int:
        return sum(digest.records for digest in self._sent.values())

    def send(self, partition: Partition, keys: list[bytes], values: list[bytes]) -> None:
        self._sent[partition] = self._sent[partition].plus(keys, values)
        columns = cast("list[list[bytes | None]]", [keys, values])
        records = Records(columns[0], columns[1], [self._clock.now()] * len(keys))
        self._writer.send(partition.topic, records, partition.number)

    def verify(self, advance: Callable[[int], object]) -> None:
        """Waits until all is stored, and raises unless the partitions hold that and nothing else."""
        self._writer.flush()
        self.close()
        found = dict.fromkeys(self._sent, Digest())
        if not found:
            return
        with closing(LogReader(self._broker, self._budget.reader)) as logs:
            starts, ends = self._broker.start_offsets(found), self._broker.end_offsets(found)
            for fetched in logs.blocking(logs.read(starts, ends), _PATIENCE):
                records, partition = fetched.records, fetched.partition
                if None in records.keys or None in records.values:
                    raise _differs(partition)
                found[partition] = found[partition].plus(cast("_Column", records.keys), cast("_Column", records.values))
                advance(len(records.keys))
        for partition, digest in found.items():
            if digest != self._sent[partition]:
                raise _differs(partition)

    def close(self) -> None:
        self._writer.close()


def _differs(partition: Partition) -> ThalwegError:
    return ThalwegError(
        f"{partition.topic!r} partition {partition.number} does not hold what was just written to it, so it will not "
        "be used. Check the brokers and that nothing else writes there, and run the command again"
    )
